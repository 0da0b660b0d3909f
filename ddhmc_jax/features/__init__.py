"""Clips and their features: pure JAX on arrays."""
