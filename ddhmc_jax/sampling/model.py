"""A posterior as the sampler sees it, whichever front end it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax._jax.quick_keys import QUICK
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.search.batched import Rows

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
    """

    layout: Layout
    position: PyTree
    ranges: PyTree
    density: Program
    prior: Program | None = None
    unconstrain: Program | None = None
    improper: tuple[str, ...] = ()
    plates: Mapping[str, list[str]] = field(default_factory=dict)

    def values(self, rows: Rows) -> PyTree:
        """What each flat position reports, in the model's own units."""
        return self.in_batches(self.density, "values", rows)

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


def trace_prior(layout: Layout, draw: Callable[[PRNGKeyArray], PyTree]) -> Program:
    # JAX draws Poisson counts only from its own kind of key.
    kind = "threefry2x32" if layout.num_discrete else QUICK

    def from_seed(seed: Array) -> Any:
        position = draw(jax.random.wrap_key_data(seed, impl=kind))
        try:
            return layout.split(position)
        except (TypeError, ValueError) as error:
            message = f"`sample_start` must return a pytree like `position`: {error}"
            raise ValueError(message) from error

    return Program.trace(from_seed, np.zeros(2, np.uint32))
