"""A log density as the search sees it: NumPy rows in, values and gradients out."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.density import Layout, LogDensity


class Rows(NamedTuple):
    """A stack of positions, flat."""

    x: Float[np.ndarray, "rows dim"]
    d: Int[np.ndarray, "rows discrete"]

    @property
    def size(self) -> int:
        return len(self.x)

    def take(self, selection: np.ndarray | slice | int) -> "Rows":
        return Rows(self.x[selection], self.d[selection])


def joined(*stacks: Rows) -> Rows:
    return Rows(*(np.concatenate(column) for column in zip(*stacks, strict=True)))


class BatchedDensity:
    """Evaluates any number of points through one compiled program of fixed width.

    Attributes:
        cost: The arithmetic of one optimiser step, which sets every budget of the search.
            Unlike a timer, it gives the same search on every run.
        width: How many points are evaluated at once.
    """

    def __init__(self, logdensity_fn: LogDensity, position: PyTree, spread: bool = False) -> None:
        self.layout = Layout(position)
        self.target = self.layout.flatten(logdensity_fn)
        self.dim, self.dtype = self.layout.dim, self.layout.dtype
        self.example = self.layout.split(position, np)
        self.origin = Rows(self.example[0].astype(float), self.example[1])

        program = Program(self.target.logdensity, *self.example)
        self.fingerprint = program.fingerprint
        self.cost = program.flops + 200 * self.dim + 1000
        self.width = 128 if self.cost < 5e4 else 32 if self.cost < 5e5 else 8
        self.width = max(self.width, spread * jax.device_count())
        self._batch = program.batched(with_gradient=True, spread=spread)
        self.evaluations = 0

    def rows(self, positions: PyTree) -> Rows:
        x, d = self.layout.split(positions, np)
        return Rows(x.astype(float), d)

    def __call__(
        self, x: Float[np.ndarray, "rows dim"], d: Int[np.ndarray, "*rows discrete"]
    ) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows dim"]]:
        """Where the value or the gradient is not finite, they come back as -inf and 0."""
        self.evaluations += len(x)
        d = np.broadcast_to(d, (len(x), d.shape[-1]))
        values, gradients = (part.astype(float) for part in self.in_batches(self._batch, x, d))
        invalid = ~np.isfinite(values + gradients.sum(1) + x.sum(1))
        values[invalid], gradients[invalid] = -np.inf, 0
        return values, gradients

    def in_batches(self, batched: Callable[..., PyTree], *columns: np.ndarray) -> PyTree:
        """Apply a function of fixed width to any number of rows."""
        count, kinds = len(columns[0]), {"f": self.dtype, "i": np.int32}
        columns = tuple(a.astype(kinds.get(a.dtype.kind, a.dtype)) for a in columns)
        rows = np.resize(np.arange(count), (-(-count // self.width), self.width))
        pieces = [batched(*(column[piece] for column in columns)) for piece in rows]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)
