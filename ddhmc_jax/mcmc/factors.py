"""Cholesky factors ``P = L Lᵀ`` of block-diagonal, tridiagonal and dense matrices.

Each solves for a stack of right-hand sides, which run along the last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

_LARGEST_UNROLLED = 6


class BlockFactor(NamedTuple):
    upper: Float[Array, "blocks size size"]
    inverse: Float[Array, "blocks size size"]

    def solve_lower(self, right: Array) -> Array:
        return _times(self.inverse, right)

    def solve_upper(self, right: Array) -> Array:
        return _times(self.inverse.mT, right)

    def times_upper(self, right: Array) -> Array:
        return _times(self.upper, right)

    @property
    def log_det(self) -> Float[Array, ""]:
        return jnp.log(jnp.sum(self.upper * np.eye(self.upper.shape[-1], dtype=bool), -1)).sum()


class DenseFactor(NamedTuple):
    lower: Float[Array, "blocks size size"]

    def solve_lower(self, right: Array) -> Array:
        return solve_triangular(self.lower, right, lower=True)

    def solve_upper(self, right: Array) -> Array:
        return solve_triangular(self.lower, right, lower=True, trans=1)

    def times_upper(self, right: Array) -> Array:
        return _times(self.lower.mT, right)

    @property
    def log_det(self) -> Float[Array, ""]:
        return jnp.log(jnp.diagonal(self.lower, axis1=-2, axis2=-1)).sum()


class BidiagonalFactor(NamedTuple):
    """Of independent chains. ``below[t]`` joins step t to the one before, and is zero at first."""

    diagonal: Float[Array, "steps chains"]
    below: Float[Array, "steps chains"]

    def solve_lower(self, right: Array) -> Array:
        return self._substitute(self.below, right, reverse=False)

    def solve_upper(self, right: Array) -> Array:
        return self._substitute(jnp.roll(self.below, -1, 0), right, reverse=True)

    def times_upper(self, right: Array) -> Array:
        return self.diagonal[..., None] * right + jnp.roll(self.below[..., None] * right, -1, 0)

    @property
    def log_det(self) -> Float[Array, ""]:
        return jnp.log(self.diagonal).sum()

    def _substitute(self, links: Array, right: Array, reverse: bool) -> Array:
        def step(last: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            value = row[0] - row[1] * last
            return value, value

        rows = right / self.diagonal[..., None], (links / self.diagonal)[..., None]
        return jax.lax.scan(step, jnp.zeros_like(right[0]), rows, reverse=reverse)[1]


Factor = BlockFactor | DenseFactor | BidiagonalFactor


def factor_blocks(blocks: Float[Array, "blocks size size"]) -> Factor:
    """Small blocks are eliminated in plain arithmetic, which fuses and needs no library call."""
    size = blocks.shape[-1]
    if not size:
        return BlockFactor(blocks, blocks)
    if size > _LARGEST_UNROLLED:
        return DenseFactor(jnp.linalg.cholesky(blocks))
    identity = jnp.broadcast_to(jnp.eye(size, dtype=blocks.dtype), blocks.shape)
    rest, rows = jnp.concatenate([blocks, identity], axis=-1), []
    for column in range(size):
        rows.append(rest[:, 0] * jax.lax.rsqrt(rest[:, 0, column, None]))
        rest = rest[:, 1:] - rows[-1][:, column + 1 : size, None] * rows[-1][:, None]
    return BlockFactor(*jnp.split(jnp.stack(rows, axis=1), 2, axis=-1))


def factor_chains(
    diagonal: Float[Array, "steps chains"], below: Float[Array, "steps chains"]
) -> Factor:
    def step(last: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot = row[0] - row[1] / last
        return pivot, pivot

    pivots = jnp.sqrt(jax.lax.scan(step, jnp.ones_like(diagonal[0]), (diagonal, below**2))[1])
    return BidiagonalFactor(pivots, below / jnp.roll(pivots, 1, 0))


def _times(matrices: Array, right: Array) -> Array:
    return jnp.sum(matrices[..., None] * right[:, None], axis=2)
