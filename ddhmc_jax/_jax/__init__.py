"""Plumbing around JAX. Any folder may import it."""
