"""From the modes that the search found to a proposal."""

from collections import Counter
from typing import Any

import numpy as np

from ddhmc_jax._jax.control import cast, stack
from ddhmc_jax.adaptation.config import PILOT_CHAINS
from ddhmc_jax.adaptation.step_size import tuning_for
from ddhmc_jax.mcmc.discrete import DiscreteLogistic
from ddhmc_jax.mcmc.proposal import Proposal, SearchRecord, Tuning, mixture_of, resized
from ddhmc_jax.search import config
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.modes import Basin, masses


def unseen_mass(modes: list[Basin], listed: tuple = ()) -> float:
    """The mass that a search like this one would miss, judged from the modes that it hit seldom.

    A mode hit n times is missed by a repeat of the search with probability about exp(-n).
    Under a ``listed`` symmetry, modes of one height are copies, and any of them finds the rest.
    """
    heights = np.array([mode.logdensity for mode in modes])
    are_copies = (
        np.abs(heights[:, None] - heights) < 0.01 if listed else np.eye(len(modes), dtype=bool)
    )
    hits, by_chance = (
        are_copies @ [mode.hits for mode in modes],
        ~(are_copies @ ~np.array(_from_random_start(modes))),
    )
    return float(masses(modes) @ (by_chance * np.exp(-np.maximum(hits, 1))))


def _from_random_start(modes: list[Basin]) -> list[bool]:
    """More starts say nothing of a mode that a scan, a variational fit or its neighbours found."""
    sharing = Counter(mode.fit.d.tobytes() for mode in modes)
    return [
        not (
            m.is_scanned
            or 0 < m.variational_hits == m.hits
            or (m.neighbours_tried and sharing[m.fit.d.tobytes()] == 1)
        )
        for m in modes
    ]


def mixture_size(needed: int, entries: int) -> int:
    """A power of two, so that similar data sets share a compiled program."""
    if config.FEWEST_COMPONENTS * entries <= config.SMALL_MIXTURE:
        needed = max(needed, config.FEWEST_COMPONENTS)
    most = int(np.clip(config.MAX_ENTRIES // entries, 4, config.MAX_COMPONENTS))
    return min(2 ** int(np.ceil(np.log2(needed))), most)


def build_proposal(
    modes: list[Basin], discrete: DiscreteSearch, listed: tuple, **facts: Any
) -> Proposal:
    is_dense = any(mode.fit.transport.is_dense for mode in modes)
    density, mass = discrete.density, masses(modes)
    entries = density.dim ** (1 + is_dense)
    entries += sum(
        np.size(a) for parameters in discrete.defensive_distributions for a in parameters
    )
    size = mixture_size(int(np.sum(np.cumsum(mass[::-1]) > config.DROPPED_MASS)) + 1, entries)
    kept = modes[: size - 1]

    distributions = stack([discrete.defensive_distributions, *(m.distributions for m in kept)])
    groups = tuple(
        group._replace(reach=2 + 8 * distribution.scale[1:].max(0))
        if isinstance(distribution, DiscreteLogistic)
        else group
        for group, distribution in zip(discrete.groups, distributions, strict=True)
    )
    record = SearchRecord(
        hits=np.pad([mode.hits for mode in kept], (1, 0)),
        from_random_start=np.pad(_from_random_start(modes)[: len(kept)], (1, 0)),
        unseen_mass=np.asarray(unseen_mass(modes, listed) + mass[len(kept) :].sum()),
        **{name: np.asarray(fact) for name, fact in facts.items()},
    )
    tunings, weights = list(map(_first_tuning, kept)), mass[: len(kept)].copy()
    # A patch of a shell looks like a small Gaussian, and would leave the rest to another mode.
    is_heavy = weights[:PILOT_CHAINS] > config.UNSURE_MASS
    unsure = int(is_heavy.sum()) if tunings[0].uses_nuts else 0
    tunings[:unsure] = [tuning._replace(uses_nuts=np.True_) for tuning in tunings[:unsure]]
    weights[:unsure] = weights[:unsure].sum() / max(unsure, 1)
    mixture = mixture_of(
        [mode.fit.transport for mode in kept],
        tunings,
        weights,
        np.stack([mode.fit.d for mode in kept]),
    )
    mixture = mixture._replace(distributions=distributions, groups=groups, search=record)
    return cast(resized(mixture, size, is_dense), density.dtype)


def _first_tuning(mode: Basin) -> Tuning:
    _, non_gaussianity, worst, _ = mode.fit.better
    step_size = np.clip(1 / np.sqrt(non_gaussianity + 1e-9), *config.FIRST_STEP_RANGE)
    return tuning_for(non_gaussianity, worst, step_size)
