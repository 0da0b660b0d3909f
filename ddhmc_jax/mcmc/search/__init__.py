"""The search for modes. NumPy steers; JAX evaluates the density in batches."""
