"""From a NumPyro model to a kernel and its results. Alone touches NumPyro's internals."""
