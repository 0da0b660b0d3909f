"""Galleries of clips, the kernels that they drive, and recognition."""
