"""A pytree position as two flat vectors: its real leaves, and its integer leaves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ddhmc_jax._jax.compat import AnyArray
from ddhmc_jax._jax.program import Program

LogDensity = Callable[[PyTree], PyTree]
"""A log density, as a scalar or as any pytree of terms that add up to it."""

FlatTerms = Callable[[Float[Array, " dim"], Int[Array, " discrete"]], list[Array]]

MAX_VALUES = 2**20


def check_size(position: PyTree) -> None:
    if sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(position)) > MAX_VALUES:
        raise ValueError(f"A model or `position` may have at most {MAX_VALUES:,} unknowns.")


class Layout:
    """Vectors may carry leading axes. Pass ``xp=numpy`` to work without compiling anything."""

    def __init__(self, position: PyTree) -> None:
        leaves, self._structure = jax.tree.flatten(position)
        if not sum(math.prod(np.shape(leaf)) for leaf in leaves):
            raise ValueError("`position` holds no values.")
        check_size(position)
        self.leaves = [jax.ShapeDtypeStruct(np.shape(a), jnp.result_type(a)) for a in leaves]
        self.is_real = [jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in self.leaves]
        self.dtype = jnp.result_type(float, *(leaf.dtype for leaf in self.leaves))
        self.dim, self.num_discrete = (
            sum(leaf.size for leaf in self._of_kind(self.leaves, real)) for real in (True, False)
        )

    def zeros(self) -> tuple[Float[np.ndarray, " dim"], Int[np.ndarray, " discrete"]]:
        return np.zeros(self.dim, self.dtype), np.zeros(self.num_discrete, np.int32)

    def split(
        self, position: PyTree, xp: Any = jnp
    ) -> tuple[Float[AnyArray, "*batch dim"], Int[AnyArray, "*batch discrete"]]:
        leaves = self._structure.flatten_up_to(position)
        leaves = [xp.asarray(a, like.dtype) for a, like in zip(leaves, self.leaves, strict=True)]
        batch = leaves[0].shape[: leaves[0].ndim - self.leaves[0].ndim]
        flat = [a.reshape(*batch, like.size) for a, like in zip(leaves, self.leaves, strict=True)]
        x, d = (
            xp.concatenate(self._of_kind(flat, real) or [xp.zeros((*batch, 0))], axis=-1)
            for real in (True, False)
        )
        return x.astype(self.dtype), d.astype(np.int32)

    def merge(
        self, x: Float[AnyArray, "*batch dim"], d: Int[AnyArray, "*batch discrete"]
    ) -> PyTree:
        leaves, used = [], {True: 0, False: 0}
        for like, real in zip(self.leaves, self.is_real, strict=True):
            piece = (x if real else d)[..., used[real] : used[real] + like.size]
            leaves.append(piece.reshape(x.shape[:-1] + like.shape).astype(like.dtype))
            used[real] += like.size
        return self._structure.unflatten(leaves)

    def places(self, leaf: int) -> Int[np.ndarray, "..."]:
        """Where each entry of a leaf lies in its vector."""
        before = self._of_kind(
            self.leaves[:leaf] + [None] * (len(self.leaves) - leaf), self.is_real[leaf]
        )
        start, like = sum(other.size for other in before if other is not None), self.leaves[leaf]
        return np.arange(start, start + like.size).reshape(like.shape)

    def leaf_of_coordinate(self) -> Int[np.ndarray, " dim"]:
        sizes = [leaf.size * real for leaf, real in zip(self.leaves, self.is_real, strict=True)]
        return np.repeat(np.arange(len(sizes)), sizes)

    def discrete_ranges(self, ranges: PyTree) -> list[tuple[tuple[int, ...], Any]]:
        """The shape of each integer leaf, with what ``ranges`` holds in its place."""
        entries = (
            [None] * len(self.leaves) if ranges is None else self._structure.flatten_up_to(ranges)
        )
        if not all(isinstance(entry, range | None) for entry in entries):
            raise TypeError("`ranges` must hold a `range` or None for each leaf of `position`.")
        pairs = [
            (like.shape, range(2) if like.dtype == bool else entry)
            for like, entry in zip(self.leaves, entries, strict=True)
        ]
        return [pair for pair in self._of_kind(pairs, False) if math.prod(pair[0])]

    def flatten(self, logdensity_fn: LogDensity) -> "Target":
        def terms(x: Array, d: Array) -> list[Array]:
            leaves = jax.tree.leaves(logdensity_fn(self.merge(x, d)))
            return [jnp.asarray(leaf, self.dtype) for leaf in leaves]

        def logdensity(x: Array, d: Array) -> Array:
            return total(terms(x, d), self.dtype)

        return Target(terms, jax.value_and_grad(logdensity))

    def _of_kind(self, items: list, real: bool) -> list:
        return [item for item, kind in zip(items, self.is_real, strict=True) if kind == real]


class Point(NamedTuple):
    x: Float[AnyArray, " dim"]
    d: Int[AnyArray, " discrete"]
    logdensity: Float[AnyArray, ""]
    gradient: Float[AnyArray, " dim"]


class Target(NamedTuple):
    """The density on flat vectors."""

    term_arrays: FlatTerms
    value_and_gradient: Callable[[Array, Array], tuple[Array, Array]]

    def traced_once(self) -> "Target":
        """However often the kernel calls them, the functions are traced once."""
        return Target(jax.jit(self.term_arrays), jax.jit(self.value_and_gradient))

    def logdensity(self, x: Float[Array, " dim"], d: Int[Array, " discrete"]) -> Float[Array, ""]:
        return total(self.term_arrays(x, d), x.dtype)

    def terms(self, x: Float[Array, " dim"], d: Int[Array, " discrete"]) -> Float[Array, " terms"]:
        return jnp.concatenate([terms.ravel() for terms in self.term_arrays(x, d)])

    def point(self, x: Float[Array, " dim"], d: Int[Array, " discrete"]) -> Point:
        """A gradient that is not finite becomes zero: a leapfrog step is exact with any force."""
        value, gradient = self.value_and_gradient(x, d)
        return Point(x, d, value, jnp.where(jnp.isfinite(gradient), gradient, 0))


def total(terms: list[Array], dtype: Any) -> Float[Array, ""]:
    return sum((part.sum() for part in terms), jnp.zeros((), dtype))


def trace_density(layout: Layout, evaluate: Callable[[PyTree], dict[str, PyTree]]) -> Program:
    """Trace a function of a position that gives the log density's ``"terms"``, among others.

    The program takes ``(x, d)``. It has those outputs, the terms' sum as ``"logdensity"``, and
    that with its gradient as ``"gradient"``. The pair of ``"log_prior"`` and sum is ``"split"``.
    """

    def logdensity(x: Array, d: Array) -> tuple[Array, dict[str, Any]]:
        found = evaluate(layout.merge(x, d))
        terms = [jnp.asarray(leaf, layout.dtype) for leaf in jax.tree.leaves(found["terms"])]
        return total(terms, layout.dtype), found | {"terms": terms}

    def outputs(x: Array, d: Array) -> dict[str, Any]:
        (value, others), gradient = jax.value_and_grad(logdensity, has_aux=True)(x, d)
        if "log_prior" in others:
            others["split"] = jnp.asarray(others.pop("log_prior"), layout.dtype), value
        return others | {"logdensity": value, "gradient": (value, gradient)}

    return Program.trace(outputs, *layout.zeros())


def target_of(density: Program) -> Target:
    """For use while tracing."""
    return Target(density.bind("terms"), density.bind("gradient"))
