"""A log density as the search sees it: NumPy rows in, values and gradients out."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.devices import in_threads
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.hierarchy import Hierarchy
from ddhmc_jax.mcmc.reparameterisation import Map
from ddhmc_jax.search import config

# Closer together near the ends, where a narrow peak has its valley.
_SEGMENT = np.sin(np.linspace(0, np.pi / 2, 16)) ** 2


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
    @property
    def improper(self) -> tuple[str, ...]: ...
    @property
    def maps(self) -> tuple[Map, ...]: ...
    @property
    def outer(self) -> "Searchable": ...
    def gaussian_sites(self) -> tuple[np.ndarray, np.ndarray]: ...
    def under(self, maps: tuple[Map, ...]) -> "Searchable": ...


class BatchedDensity:
    """Evaluates any number of points through compiled programs of one width.

    Attributes:
        cost: The arithmetic of one optimiser step, in which every budget is counted.
        width: How many points it pays to evaluate at once.
        work: The arithmetic spent so far.
        is_proper: For each leaf, whether it is known to have a normalised prior.
    """

    def __init__(self, model: Searchable, spread: bool = False) -> None:
        self.program, self.layout, self._spread = model.density, model.layout, spread
        self.dim, self.dtype = self.layout.dim, self.layout.dtype
        self.origin = as_rows(self.layout, model.position)
        self.own_cost = self.program.cost("logdensity")
        self.cost = self.own_cost + config.OVERHEAD_A_DIMENSION * self.dim + config.OVERHEAD
        self.width = next(width for most, width in config.WIDTHS if self.cost < most)
        self.width = max(self.width, spread * jax.device_count())
        has_hierarchy = any(isinstance(step, Hierarchy) for step in model.maps)
        self._gradient_width = self.width
        if self.own_cost > config.THREADED_COST and not spread:
            # XLA sums a large hierarchy's short axes three times as slowly in a batch.
            self._gradient_width = 1 if has_hierarchy else self.width // 2
        self.work, self._compiled = 0.0, set()
        self.last_error: Exception | None = None
        self._is_split = "split" in self.program.code.shapes
        paths = [path for path, _ in jax.tree.leaves_with_path(model.position)]
        names = [jax.tree_util.keystr(path[-1:], simple=True) for path in paths]
        self.is_proper = self._is_split & ~np.isin(names, model.improper)
        # Under a hierarchy, starts are no draws from the prior.
        self.has_prior = self._is_split and not has_hierarchy and not model.improper

    def __call__(
        self, x: Float[np.ndarray, "rows dim"], d: Int[np.ndarray, "*rows discrete"]
    ) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows dim"]]:
        """Where the value or the gradient is not finite, they come back as -inf and 0."""
        self.work += len(x) * self.cost
        evaluations = max(self.work / self.cost, config.USUAL_EVALUATIONS)
        is_busy = evaluations * self.own_cost > config.QUICK_WORK
        found = self._evaluate("gradient", x, d, is_busy, self._gradient_width)
        values, gradients = (part.astype(float) for part in found)
        invalid = ~np.isfinite(values + gradients.sum(1) + x.sum(1))
        values[invalid], gradients[invalid] = -np.inf, 0
        return values, gradients

    def split(self, x: np.ndarray, d: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior, or zero if there is none, and the log density. It suits many points."""
        self.work += len(x) * self.cost / 3
        width = int(np.clip(config.WIDE_WORK / self.cost, 1, config.WIDEST))
        width = 1 << width.bit_length() - 1
        found = self._evaluate("split" if self._is_split else "logdensity", x, d, True, width)
        prior, values = found if self._is_split else (np.zeros(len(x)), found)
        return prior.astype(float), np.where(np.isfinite(values), values, -np.inf).astype(float)

    def values(self, x: np.ndarray, d: np.ndarray) -> Float[np.ndarray, " rows"]:
        return self.split(x, d)[1]

    def has_valley(
        self, starts: np.ndarray, end: np.ndarray, d: np.ndarray
    ) -> Bool[np.ndarray, "*rows"]:
        """Whether the line from each start to the end dips below its rims on both sides."""
        lines = starts + _SEGMENT.reshape(-1, *(1,) * starts.ndim) * (end - starts)
        flat = lines.reshape(math.prod(lines.shape[:-1]), self.dim)
        heights = self(flat, d)[0].reshape(lines.shape[:-1])
        rims = np.minimum(
            np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        )
        margin = config.SHALLOW_VALLEY + 8 * np.finfo(self.dtype).eps * np.abs(rims)
        return ~np.all(heights >= rims - margin, axis=0)

    def terms(self, x: np.ndarray, d: np.ndarray) -> Float[np.ndarray, "rows terms"]:
        parts = self.in_batches(partial(self.program.mapped, "terms"), x, d)
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    def _evaluate(
        self, output: str, x: np.ndarray, d: np.ndarray, optimised: bool, width: int
    ) -> PyTree:
        batched = partial(self.program.mapped, output, optimised=optimised, spread=self._spread)
        d, key = np.broadcast_to(d, (len(x), d.shape[-1])), (output, optimised)
        if self.program.code.callbacks:
            batched, width = partial(self._guarded, batched, output), 1
        # Threads that met an uncompiled function together would each compile it.
        is_long = len(x) * self.own_cost > 4 * config.THREADED_COST and key in self._compiled
        self._compiled.add(key)
        return self.in_batches(batched, x, d, width=width, threads=is_long and not self._spread)

    def _guarded(self, batched: Callable[[tuple], PyTree], output: str, row: tuple) -> PyTree:
        """Outside code may throw at a wild point, such as a solver that gives up. That costs it."""
        try:
            return jax.block_until_ready(batched(row))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            self.last_error = error
            shapes = self.program.code.shapes[output]
            return jax.tree.map(lambda like: np.full((1, *like.shape), np.nan, like.dtype), shapes)

    def in_batches(
        self,
        batched: Callable[[tuple], PyTree],
        *columns: np.ndarray,
        width: int | None = None,
        threads: bool = False,
    ) -> PyTree:
        """Apply a function of fixed width to any number of rows."""
        count, width = len(columns[0]), width or self.width
        columns = tuple(a if a.dtype.kind == "u" else cast(a, self.dtype) for a in columns)

        def piece(start: int) -> PyTree:
            rows = np.arange(start, start + width).clip(max=count - 1)
            return jax.tree.map(np.asarray, batched(tuple(column[rows] for column in columns)))

        pieces = in_threads(piece, range(0, count, width), None if threads else 1)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)
