"""A log density as the search sees it: NumPy rows in, values and gradients out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from ddhmc_jax.mcmc.algorithm import LogDensity
from ddhmc_jax.mcmc.search.program import Program


class Landscape:
    """Evaluates any number of points through one compiled program of fixed width.

    Attributes:
        cost: The arithmetic of one optimiser step, which sets every budget of the search.
            Unlike a timer, it gives the same search on every run.
        width: How many points are evaluated at once.
    """

    def __init__(self, logdensity_fn: LogDensity, position: PyTree) -> None:
        self.template = jax.tree.map(lambda leaf: np.asarray(leaf, jnp.result_type(leaf)), position)
        leaves = jax.tree.leaves(self.template)
        if not leaves or not all(np.issubdtype(leaf.dtype, np.floating) for leaf in leaves):
            raise TypeError("`position` must be a non-empty pytree of floating-point arrays.")
        self.dtype = np.result_type(*leaves)
        self.origin = self.flatten(jax.tree.map(lambda leaf: leaf[None], self.template))[0]
        self.dim = self.origin.size

        def density(x: jax.Array) -> jax.Array:
            value = jnp.asarray(logdensity_fn(ravel_pytree(self.template)[1](x)), x.dtype)
            if value.shape:
                raise ValueError(f"`logdensity_fn` must return a scalar, not shape {value.shape}.")
            return value

        program = Program(density, self.origin.astype(self.dtype))
        self.fingerprint = program.fingerprint
        self.cost = program.flops + 200 * self.dim + 1000
        self.width = 128 if self.cost < 5e4 else 32 if self.cost < 5e5 else 8
        self._batch = program.batched(with_gradient=True)
        self.evaluations = 0

    def flatten(self, positions: PyTree) -> Float[np.ndarray, "rows dim"]:
        """Stacked positions as rows."""
        leaves = [np.asarray(leaf, float) for leaf in jax.tree.leaves(positions)]
        return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)

    def unflatten(self, rows: Float[np.ndarray, "rows dim"]) -> PyTree:
        """Rows as stacked positions."""
        leaves, structure = jax.tree.flatten(self.template)
        pieces = np.split(rows, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
        return structure.unflatten(
            piece.reshape(len(rows), *leaf.shape).astype(leaf.dtype)
            for piece, leaf in zip(pieces, leaves, strict=True)
        )

    def __call__(
        self, points: Float[np.ndarray, "rows dim"]
    ) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows dim"]]:
        """Where the value or the gradient is not finite, they come back as -inf and 0."""
        count = len(points)
        self.evaluations += count
        padded = np.resize(points.astype(self.dtype), (-(-count // self.width), self.width, self.dim))
        pieces = [self._batch(piece) for piece in padded]
        values, gradients = (
            np.concatenate(part, dtype=float)[:count] for part in zip(*pieces, strict=True)
        )
        invalid = ~np.isfinite(values + gradients.sum(1) + points.sum(1))
        values[invalid], gradients[invalid] = -np.inf, 0
        return values, gradients
