"""A log density as the search sees it: NumPy rows in, values and gradients out."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.devices import in_threads
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.search import config


class Rows(NamedTuple):
    """A stack of positions, flat."""

    x: Float[np.ndarray, "rows dim"]
    d: Int[np.ndarray, "rows discrete"]

    @property
    def size(self) -> int:
        return len(self.x)

    def take(self, selection: np.ndarray | slice | int | None) -> "Rows":
        return Rows(self.x[selection], self.d[selection])


def joined(*stacks: Rows) -> Rows:
    return Rows(*(np.concatenate(column) for column in zip(*stacks, strict=True)))


def as_rows(layout: Layout, positions: PyTree) -> Rows:
    x, d = layout.split(positions, np)
    return Rows(x.astype(float), d)


class Searchable(Protocol):
    """What the search needs of a ``Model``."""

    @property
    def layout(self) -> Layout: ...
    @property
    def position(self) -> PyTree: ...
    @property
    def ranges(self) -> PyTree: ...
    @property
    def density(self) -> Program: ...
    @property
    def prior(self) -> Program | None: ...


class BatchedDensity:
    """Evaluates any number of points through compiled programs of one width.

    Attributes:
        cost: The arithmetic of one optimiser step, in which every budget is counted.
        width: How many points it pays to evaluate at once.
        work: The arithmetic spent so far.
    """

    def __init__(self, model: Searchable, spread: bool = False) -> None:
        self.program, self.layout, self._spread = model.density, model.layout, spread
        self.dim, self.dtype = self.layout.dim, self.layout.dtype
        self.origin = as_rows(self.layout, model.position)
        self._own_cost = self.program.cost("logdensity")
        self.cost = self._own_cost + config.OVERHEAD_A_DIMENSION * self.dim + config.OVERHEAD
        self.width = next(width for most, width in config.WIDTHS if self.cost < most)
        self.width = max(self.width, spread * jax.device_count())
        self._is_threaded = self._own_cost > config.THREADED_COST and not spread
        self.work = 0.0

    def __call__(
        self, x: Float[np.ndarray, "rows dim"], d: Int[np.ndarray, "*rows discrete"]
    ) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows dim"]]:
        """Where the value or the gradient is not finite, they come back as -inf and 0."""
        self.work += len(x) * self.cost
        is_busy = self._is_threaded or self.work * self._own_cost / self.cost > config.QUICK_WORK
        batched = partial(self.program.mapped, "gradient", optimised=is_busy, spread=self._spread)
        d = np.broadcast_to(d, (len(x), d.shape[-1]))
        values, gradients = (part.astype(float) for part in self.in_batches(batched, x, d))
        invalid = ~np.isfinite(values + gradients.sum(1) + x.sum(1))
        values[invalid], gradients[invalid] = -np.inf, 0
        return values, gradients

    def in_batches(self, batched: Callable[[tuple], PyTree], *columns: np.ndarray) -> PyTree:
        """Apply a function of fixed width to any number of rows."""
        count, width = len(columns[0]), self.width // (1 + self._is_threaded)
        columns = tuple(a if a.dtype.kind == "u" else cast(a, self.dtype) for a in columns)

        def piece(start: int) -> PyTree:
            rows = np.arange(start, start + width).clip(max=count - 1)
            return jax.tree.map(np.asarray, batched(tuple(column[rows] for column in columns)))

        starts = range(0, count, width)
        pieces = in_threads(piece, starts) if self._is_threaded else list(map(piece, starts))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)
