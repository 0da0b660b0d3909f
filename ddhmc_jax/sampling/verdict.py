"""Reasons to doubt a run. Each names its cause and one remedy."""

import sys
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from ddhmc_jax.mcmc.config import MAX_TREE_DEPTH
from ddhmc_jax.mcmc.proposal import DEFENSIVE, MAIN, Proposal
from ddhmc_jax.search.config import MAX_COMPONENTS

UNSEEN_MASS = 0.02
HEAVY, RARE_HITS = 0.03, 0.01
"""A mode with this much mass that drew this share of the easiest one's starts has a tiny basin."""
STRAY_SHARE = 0.25
ROUNDING_NOISE = 2.0
FEW_SWITCHES = 20
DIVERGENT_SHARE = 0.004
"""A horseshoe passes this. A long step that overshoots a steep side diverges less often."""
SATURATED_SHARE = 0.05
STUCK_SHARE, SHORTEST_STUCK = 0.05, 50

_DEEPER = "Raise the kernel's `search_effort` tenfold, as in `dd.DDHMC(model, search_effort=10)`."
_FINER = (
    "Raise the kernel's `target_accept_prob` toward 1, as in "
    "`dd.DDHMC(model, target_accept_prob=0.99)`."
)
_FEWER = "No more modes fit in the proposal, so rule some out with narrower priors."


class SamplingWarning(UserWarning):
    """The answer may be wrong, or is less than was asked for. It names the cause and a remedy.

    Example:
        >>> import warnings, ddhmc_jax as dd
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", dd.SamplingWarning)  # Any doubt now stops the run.
    """


def warn(message: str) -> None:
    """The warning points at the user's call, and shows however often that line runs."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("ddhmc_jax", "numpyro", "jax")
    ):
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, SamplingWarning, *place)


def search_doubts(proposal: Proposal) -> Iterator[str]:
    """What is known before the first draw."""
    if (record := proposal.search) is None:
        return
    modes = slice(MAIN, proposal.num_modes + 1)
    hits, by_chance = np.asarray(record.hits)[modes], np.asarray(record.from_random_start)[modes]
    # Where one mode draws most starts, scans are coarse, and find a narrow one only by luck.
    by_chance = by_chance | (2 * hits.max() > record.num_starts)
    if record.is_cut_short:
        yield (
            f"The search was too short to tell whether it found every mode. {_DEEPER} Drop any "
            "`num_starts`."
        )
    elif record.unseen_mass > UNSEEN_MASS:
        yield (
            f"About {float(record.unseen_mass):.0%} of the mass is in modes that the search seldom "
            f"hit or had no room for, so more like them may remain. {_for_more_modes(proposal)}"
        )
    elif not proposal.listed + proposal.folded and np.any(
        by_chance & (proposal.weights > HEAVY) & (hits < RARE_HITS * hits.max())
    ):
        yield (
            f"A heavy mode has a tiny basin, so others may have been missed. {_DEEPER} If the "
            "masses then stay the same, only your own `guesses` can find more."
        )


def _for_more_modes(proposal: Proposal) -> str:
    return _FEWER if proposal.num_modes + 1 >= MAX_COMPONENTS else _DEEPER


def rounding_doubts(noise: float) -> Iterator[str]:
    if noise > ROUNDING_NOISE:
        yield (
            f"Float32 shakes the log density by about {noise:.1g} nats, which may bias the draws. "
            "Call `numpyro.enable_x64()` first."
        )


def chain_doubts(proposal: Proposal, statistics: Mapping[str, np.ndarray]) -> Iterator[str]:
    """What the draws show."""
    visited, energy = statistics["candidate"], statistics["potential_energy"]
    if (strays := np.mean(visited == DEFENSIVE)) > STRAY_SHARE and proposal.num_modes > 1:
        remedy = _for_more_modes(proposal)
        yield f"{strays:.0%} of the draws lie outside every mode that the search found. {remedy}"
    mass = np.bincount(visited.ravel(), minlength=len(proposal.log_weights))[MAIN:] / visited.size
    is_shared = (mass > HEAVY) & (mass < mass.sum() - HEAVY)
    if np.any(is_shared & (switches(visited, len(mass)) < FEW_SWITCHES)):
        yield "The chains seldom switched modes, so their masses are unreliable. Run longer."
    if (share := statistics["diverging"].mean()) > DIVERGENT_SHARE:
        yield (
            f"{share:.1%} of the draws diverged. A hard wall in the density does that harmlessly, "
            f"but a funnel biases them. {_FINER}"
        )
    if (share := np.mean(statistics["num_steps"] >= 2**MAX_TREE_DEPTH - 1)) > SATURATED_SHARE:
        yield (
            f"{share:.0%} of the moves reached the deepest tree, so they cannot cross the "
            "posterior. Tighten the priors of the sites with the lowest effective sample size."
        )
    if proposal.transports.center.size:
        stays = max(np.diff(np.flatnonzero(np.r_[1, np.diff(chain), 1])).max() for chain in energy)
        if stays > max(STUCK_SHARE * energy.shape[1], SHORTEST_STUCK) and np.ptp(energy) > 1:
            yield f"A chain was stuck for {stays:,} draws. {_FINER}"


def switches(visited: np.ndarray, num_modes: int) -> np.ndarray:
    """Arrivals from another mode, between kept draws. A stay outside the modes does not count."""
    paths = (chain[chain != DEFENSIVE] for chain in visited)
    arrivals = np.concatenate([path[1:][path[1:] != path[:-1]] for path in paths])
    return np.bincount(arrivals, minlength=num_modes + 1)[MAIN:]
