"""The ranges of the discrete entries, and which of them can update together."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Int, PyTree

from ddhmc_jax.mcmc.config import MAX_ENUMERATED
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.discrete import Group
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.reparameterisation import num_bins
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import Rows

Terms = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Domain:
    """For each discrete entry, its lowest value and its number of values, or 0 for a count."""

    def __init__(self, layout: Layout, ranges: PyTree) -> None:
        columns = [np.zeros((4, 0), int)]
        for leaf, (shape, values) in enumerate(layout.discrete_ranges(ranges)):
            if values is not None and not (values.step == 1 and values):
                raise ValueError(f"`ranges` takes a `range` of step 1 or None, not {values!r}.")
            parity = np.indices(shape).sum(0).ravel()
            tabled = values and (
                len(values) <= MAX_ENUMERATED or len(values) * parity.size <= config.LARGEST_TABLE
            )
            low, size = (values.start, len(values)) if values and tabled else (0, 0)
            columns.append(np.stack(np.broadcast_arrays(low, size, leaf, parity)))
        self.low, self.sizes, self._leaves, self._diagonals = np.concatenate(columns, axis=1)
        self.group_sizes = tuple(int(size) or None for size in np.unique(self.sizes))

    def plan(self, terms: Terms, bases: Rows, rng: np.random.Generator) -> tuple[Group, ...]:
        """Group the entries by size, and colour each group by probing the density's terms."""
        groups = []
        for size in self.group_sizes:
            members = np.flatnonzero(self.sizes == (size or 0))
            group = Group(
                members, self.low[members], np.full(members.size, size or 1.0), None, None
            )
            leaves = np.unique(self._leaves[members], return_inverse=True)[1]
            diagonals = self._diagonals[members]
            # Plates; then chains and grids; then the same for each site apart; then longer links.
            tries = 0 * leaves, (leaves + diagonals) % 2, leaves, 2 * leaves + diagonals % 2
            for colours in (*tries, (leaves + diagonals) % 3):
                colours = np.unique(colours, return_inverse=True)[1]
                enumerable = size is not None and size <= MAX_ENUMERATED
                if (colours.max() + 1) * (
                    1 if enumerable else 5
                ) > members.size or colours.max() > 16:
                    continue
                owners = term_owners(terms, bases, group, size, colours, rng)
                if owners is not None:
                    group = group._replace(colours=colours, owners=owners)
                    break
            groups.append(group)
        return tuple(groups)


def covers(proposal: Proposal, layout: Layout, ranges: PyTree) -> bool:
    """Whether the mixture can reach every value in the ranges. A sweep never leaves its own."""
    bounds = [np.zeros((0, 2))]
    for shape, values in layout.discrete_ranges(ranges):
        ends = (-np.inf, np.inf) if values is None else (values.start, values.stop)
        bounds.append(np.tile(ends, (math.prod(shape), 1)))
    bounds.append(np.zeros((num_bins(proposal.maps), 2)))
    start, stop = np.concatenate(bounds).T
    return all(
        np.all(
            (group.low <= start[group.members])
            & (stop[group.members] <= group.low + distribution.size)
        )
        for group, distribution in zip(
            jax.device_get(proposal.groups), proposal.distributions, strict=True
        )
        if distribution.size is not None
    )


def term_owners(
    terms: Terms,
    bases: Rows,
    group: Group,
    size: int | None,
    colours: Int[np.ndarray, " entries"],
    rng: np.random.Generator,
) -> Int[np.ndarray, "colours terms"] | None:
    """Which entry each term depends on, or None if some term depends on two of one colour.

    For each bit of an entry's number, change the entries that have it, and then the others. A
    term with one owner changes in exactly one of each pair, which spells the owner's number.
    """
    entries = np.arange(colours.size)
    powers = 2 ** np.arange(max(colours.size - 1, 1).bit_length())[:, None]
    halves = np.concatenate([entries & powers > 0, entries & powers == 0])
    owners = []
    for colour in range(colours.max() + 1):
        changed = False
        for x, d in zip(*bases, strict=True):
            values = group.read(d)
            other = values + rng.integers(1, max(size or 4, 2), values.size)
            probes = np.tile(d, (len(halves) + 1, 1))
            moved = np.where(halves & (colours == colour), other % size if size else other, values)
            probes[1:, group.members] = moved + group.low
            found = terms(np.tile(x, (len(probes), 1)), probes)
            changed = changed | (found[1:] != found[0])
        with_bit, without = np.split(np.asarray(changed), 2)
        if np.any(with_bit & without):
            return None
        owners.append(
            np.where((with_bit | without).all(0), (with_bit * powers).sum(0), entries.size)
        )
    return np.stack(owners)
