"""A posterior as the sampler sees it, whichever front end it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax._jax.quick_keys import QUICK
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.reparameterisation import Bins, Map, inward, reparameterised
from ddhmc_jax.search.batched import Rows
from ddhmc_jax.search.config import NUM_BINS

_BATCH_BYTES, _LARGEST_BATCH = 2**24, 512


@dataclass(frozen=True, eq=False)
class Model:
    """It holds a copy of the data, so nothing that the user changes later reaches it.

    Attributes:
        layout: How a position is flattened.
        position: Any position. With no prior, the search starts about it.
        ranges: The ``range`` of each integer leaf, or None.
        density: From ``trace_density``. Its ``"values"`` are what a draw reports, and any
            ``"observed"`` are the data to show beside them.
        prior: From a seed to a draw of ``(x, d)``, from ``trace_prior``.
        unconstrain: From the latent values that a draw reports back to ``(x, d)``.
        improper: The sites whose priors are not normalised.
        plates: The names of each site's leading axes.
        maps: The changes of variables that it is under.
    """

    layout: Layout
    position: PyTree
    ranges: PyTree
    density: Program
    prior: Program | None = None
    unconstrain: Program | None = None
    improper: tuple[str, ...] = ()
    plates: Mapping[str, dict[str, tuple[int, int]]] = field(default_factory=dict)
    maps: tuple[Map, ...] = ()
    _outer: "Model | None" = None

    @property
    def outer(self) -> "Model":
        """The model in the variables that the user wrote."""
        return self._outer or self

    def under(self, maps: tuple[Map, ...]) -> "Model":
        """The same posterior in the variables that the maps lead to."""
        outer = self.outer
        if not maps:
            return outer
        if _same(maps, self.maps):
            return self
        maps = cast(maps, outer.layout.dtype)
        bins = [step for step in maps if isinstance(step, Bins)]
        position = outer.position, [np.full(b.coordinates.size, NUM_BINS // 2) for b in bins]
        ranges = outer.ranges or jax.tree.map(lambda _: None, outer.position)
        ranges = ranges, [range(NUM_BINS) for b in bins]
        density, layout = reparameterised(outer.density, maps), Layout(position)
        return replace(
            outer,
            layout=layout,
            position=position,
            ranges=ranges,
            density=density,
            maps=maps,
            _outer=outer,
        )

    def positions(self, values: PyTree) -> Rows:
        """The flat position of each of a stack of reported latent values."""
        assert self.unconstrain is not None
        rows = Rows(*self.in_batches(self.unconstrain, None, (values,)))
        if not self.maps:
            return rows
        outer = self.outer.density
        inverse = Program.trace(lambda *row: inward(self.maps, outer, *row), *outer.examples)
        return Rows(*self.in_batches(inverse, None, rows))

    def outer_positions(self, rows: Rows) -> PyTree:
        """A stack of flat positions, in the variables and the structure that the user wrote."""
        x, d = self.in_batches(self.density, "outer", rows)[:2] if self.maps else rows
        return self.outer.layout.merge(x, d)

    def report(self, rows: Rows) -> tuple[PyTree, np.ndarray]:
        """Each flat position in the model's own units, and what the maps add to its log density."""
        if self.maps:
            return self.in_batches(self.density, "report", rows)
        return self.in_batches(self.density, "values", rows), np.zeros(
            len(rows.x), self.layout.dtype
        )

    def gaussian_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """For each leaf, whether its prior may be Gaussian, and whether it then has a parent."""
        has_terms = "gaussian" in self.density.code.shapes
        reads = np.array(self.density.count_reads("gaussian_sites") if has_terms else [0])
        is_plural = np.array([leaf.size > 1 for leaf in self.layout.leaves])
        return reads > 0, (reads > 1) & is_plural

    def observed(self) -> dict[str, np.ndarray]:
        if "observed" not in self.density.code.shapes:
            return {}
        return self.density.constant("observed")

    def in_batches(self, program: Program, output: str | None, rows: PyTree) -> PyTree:
        """A program's output for any number of rows, in bounded memory and one compilation."""
        cost = program.cost(output) + self.layout.dim + self.layout.num_discrete
        width = int(np.clip(_BATCH_BYTES // (8 * cost), 1, _LARGEST_BATCH))
        rows, count = cast(tuple(rows), self.layout.dtype), len(jax.tree.leaves(rows)[0])

        def piece(start: int) -> PyTree:
            picks = np.arange(start, start + width).clip(max=count - 1)
            batch = jax.tree.map(lambda column: column[picks], rows)
            return program.mapped(output, batch, optimised=width < _LARGEST_BATCH)

        pieces = list(map(piece, range(0, count, width)))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *pieces)


def _same(first: PyTree, second: PyTree) -> bool:
    if is_traced(first, second) or jax.tree.structure(first) != jax.tree.structure(second):
        return False
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def trace_prior(layout: Layout, ranges: PyTree, draw: Callable[[PRNGKeyArray], PyTree]) -> Program:
    # JAX draws Poisson counts only from its own kind of key.
    has_counts = any(values is None for _, values in layout.discrete_ranges(ranges))
    kind = "threefry2x32" if has_counts else QUICK

    def from_seed(seed: Array) -> Any:
        position = draw(jax.random.wrap_key_data(seed, impl=kind))
        try:
            return layout.split(position)
        except (TypeError, ValueError) as error:
            message = f"`sample_start` must return a pytree like `position`: {error}"
            raise ValueError(message) from error

    return Program.trace(from_seed, np.zeros(2, np.uint32))
