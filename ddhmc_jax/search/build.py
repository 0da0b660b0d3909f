"""From the modes that the search found to a proposal."""

from collections import Counter

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax

from ddhmc_jax._jax.control import Tree
from ddhmc_jax.mcmc.discrete import DiscreteLogistic
from ddhmc_jax.mcmc.proposal import (
    DEFENSIVE,
    Proposal,
    SearchRecord,
    Tuning,
    floored_log_weights,
    tuning_for,
)
from ddhmc_jax.mcmc.transports import Affine, as_kind, diagonal
from ddhmc_jax.search.discrete import DiscreteSearch, as_device_types
from ddhmc_jax.search.modes import Basin, masses

_MAX_ROWS = 128
_MAX_ENTRIES = 2**22
_DROPPED_MASS = 1e-4


def unseen_mass(modes: list[Basin]) -> float:
    """The mass that a search like this one would miss, judged from the modes that it hit seldom.

    A mode hit n times is missed by a repeat of the search with probability about exp(-n).
    """
    return float(
        masses(modes) @ (_from_random_start(modes) * np.exp([-max(m.hits, 1) for m in modes]))
    )


def _from_random_start(modes: list[Basin]) -> list[bool]:
    """A mode owes nothing to luck if its discrete values set it apart, and all near were tried."""
    sharing = Counter(mode.fit.d.tobytes() for mode in modes)
    return [not (mode.surveyed and sharing[mode.fit.d.tobytes()] == 1) for mode in modes]


def build_proposal(modes: list[Basin], discrete: DiscreteSearch, num_starts: int) -> Proposal:
    dense = any(mode.fit.transport.is_dense for mode in modes)
    dim, dtype, mass = discrete.density.dim, discrete.density.dtype, masses(modes)
    row_entries = dim ** (1 + dense) + sum(
        a.size for a in jax.tree.leaves(discrete.defensive_distributions)
    )
    most = int(np.clip(_MAX_ENTRIES // row_entries, 4, _MAX_ROWS))
    # A power of two, so that similar data sets share a compiled program.
    needed = np.sum(np.cumsum(mass[::-1]) > _DROPPED_MASS) + 1
    size = min(2 ** int(np.ceil(np.log2(needed))), most)
    kept = modes[: size - 1]

    tunings = [_first_tuning(mode) for mode in kept]
    # The broad candidate serves unforeseen discrete values too, which can be far stiffer.
    broad_step = min(tunings[0].step_size, 0.6) / (8 if discrete.groups else 2)
    broad_tuning = Tuning(broad_step, np.float64(0), np.True_, np.True_)
    broad = _broad_chart([mode.fit.transport for mode in kept], mass)
    distributions = _stack(
        [discrete.defensive_distributions, *(mode.distributions for mode in kept)]
    )
    groups = tuple(
        group._replace(reach=2 + 8 * distribution.scale[1:].max(0))
        if isinstance(distribution, DiscreteLogistic)
        else group
        for group, distribution in zip(discrete.groups, distributions, strict=True)
    )
    record = SearchRecord(
        np.pad([mode.hits for mode in kept], (1, 0)),
        np.pad(_from_random_start(modes)[: len(kept)], (1, 0)),
        np.asarray(num_starts),
        np.asarray(unseen_mass(modes) + mass[len(kept) :].sum()),
    )
    proposal = Proposal(
        floored_log_weights(np.pad(mass[: len(kept)], (1, 0)), np.ones(1 + len(kept), bool)),
        _stack(
            [
                as_kind(transport, dense)
                for transport in (broad, *(mode.fit.transport for mode in kept))
            ]
        ),
        _stack([broad_tuning, *tunings]),
        np.stack([mode.fit.d for mode in (kept[0], *kept)]),
        distributions,
        groups,
        record,
    )
    return jax.device_put(reshaped(as_device_types(proposal, dtype), size, dense))


def reshaped(proposal: Proposal, size: int, dense: bool) -> Proposal:
    """The table cut to a size, or padded to it with weightless copies of the broad candidate."""
    proposal = jax.device_get(proposal)
    exists = np.arange(size) < len(proposal.log_weights)
    rows = np.where(exists, np.arange(size), DEFENSIVE)
    table = proposal._replace(groups=())
    table = jax.tree.map(lambda column: column[rows] if column.ndim else column, table)
    record, cut = table.search, np.exp(proposal.log_weights[size:]).sum()
    return table._replace(
        search=record and record._replace(unseen_mass=record.unseen_mass + cut),
        groups=proposal.groups,
        log_weights=log_softmax(np.where(exists, table.log_weights, -np.inf)),
        transports=_stack([as_kind(table.transports.row(row), dense) for row in range(size)]),
    )


def _first_tuning(mode: Basin) -> Tuning:
    match = mode.fit.match
    return tuning_for(match, np.clip(1 / np.sqrt(match.non_gaussianity + 1e-9), 0.2, 2.0))


def _broad_chart(transports: list[Affine], mass: Float[np.ndarray, " modes"]) -> Affine:
    """Wide enough for every mode. As wide as a vague prior, it would jump into overflow."""
    centers = np.stack([transport.center for transport in transports])
    widths = np.stack([as_kind(transport, dense=False).scale for transport in transports])
    center = np.average(centers, axis=0, weights=mass[: len(transports)])
    scale = (np.abs(centers - center) + 4 * widths).max(0)
    return diagonal(center, scale)


def _stack(rows: list[Tree]) -> Tree:
    return jax.tree.map(lambda *entries: np.stack(entries), *rows)
