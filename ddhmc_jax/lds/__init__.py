"""Linear systems driven by spikes: simulation, deconvolution and identification."""
