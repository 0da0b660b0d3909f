"""Tracers, and every use of JAX's core and extension APIs, which change between releases."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_context

__all__ = ["Tracer", "eval_context"]

# NumPy where the values are known, and JAX where they are traced.
AnyArray = Any


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def namespace(*arrays: object) -> Any:
    return jnp if is_traced(arrays) else np


def real_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)
