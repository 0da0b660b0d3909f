"""Tracers, and every use of JAX's core and extension APIs, which change between releases."""

import gc
import operator
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, repeat
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.core import Tracer, eval_context, eval_jaxpr
from jax.extend.core import Jaxpr, Literal, Var, jaxprs_in_params
from jax.extend.random import define_prng_impl
from jax.interpreters.partial_eval import dce_jaxpr

__all__ = [
    "Jaxpr",
    "Literal",
    "Tracer",
    "Var",
    "dce_jaxpr",
    "define_prng_impl",
    "eval_context",
    "eval_jaxpr",
    "jaxprs_in_params",
]

# NumPy where the values are known, and JAX where they are traced.
AnyArray = Any

# For code that runs too briefly to repay the compiler's work. JAX 0.10 still has its old emitters.
_OLD_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
UNOPTIMISED = {"xla_backend_optimization_level": 0, **_OLD_EMITTERS}
LIGHTLY_OPTIMISED = {"xla_backend_optimization_level": 1, **_OLD_EMITTERS}


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def namespace(*arrays: object) -> Any:
    return jnp if is_traced(arrays) else np


def special(*arrays: object) -> Any:
    return jax.scipy.special if is_traced(arrays) else scipy.special


def real_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


@contextmanager
def eagerly() -> Iterator[None]:
    """Compute at once, even while ``pmap`` or ``shard_map`` is tracing the caller."""
    with eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


def callback_of(equation: Any) -> Any:
    """The Python function that an equation calls while it runs, if any."""
    callback = equation.params.get("callback")
    return getattr(callback, "callback_func", callback)


def current_values(constants: Sequence[Any]) -> list[Any]:
    """Copies of a trace's constants, as the user's arrays hold them now.

    JAX keeps its 32-bit copy of a 64-bit NumPy array for as long as any trace refers to the copy,
    and so misses a change in place. It finds the copy through a weak reference, as this does.
    """
    narrowed = {
        constant.shape
        for constant in constants
        if isinstance(constant, np.ndarray) and constant.itemsize == 4 and constant.ndim
    }
    sources = {}
    if narrowed and real_dtype() == np.float32:
        everything = gc.get_objects()
        is_link = map(operator.is_, map(type, everything), repeat(weakref.ref))
        targets = map(operator.call, compress(everything, is_link))
        wide = [a for a in targets if type(a) is np.ndarray and a.shape in narrowed]
        for array in (a for a in wide if a.itemsize == 8 and a.dtype.kind in "fiu"):
            copies = jax.make_jaxpr(lambda array=array: array)().consts
            sources |= {id(copy): (array, copy) for copy in copies}

    def current(constant: Any) -> Any:
        if not isinstance(constant, np.ndarray):
            return constant
        return np.array(sources.get(id(constant), [constant])[0], constant.dtype)

    return list(map(current, constants))
