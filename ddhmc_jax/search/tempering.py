"""A second opinion, from sequential Monte Carlo. It follows volume, where ascents follow slopes.

BlackJAX's samplers would take longer to compile than this takes to run on the compiled density.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri, logsumexp, softmax

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.modes import Basin
from ddhmc_jax.search.starts import Starts

_OUTSIDE = 1e-6
"""The share of a mode's Gaussian that lies beyond its edge."""


class Tempered(NamedTuple):
    """``log_evidence`` is minus infinity if the budget ran out before the posterior was reached."""

    particles: Rows
    log_evidence: float


def temper(starts: Starts, count: int) -> Tempered:
    """Adaptive tempering from the prior (Del Moral, Doucet and Jasra 2006).

    Each stage raises the likelihood's power as far as leaves half of the sample effective,
    resamples, and moves by differential evolution (ter Braak 2006) in a few coordinates.
    """
    density, rng = starts.density, starts.rng
    rows = starts.draw(count)
    prior, likelihood = _split(density, rows)
    power, log_evidence = 0.0, 0.0
    for _ in range(config.TEMPERING_STAGES):
        if power == 1 or not np.isfinite(likelihood).any():
            break
        rise = _next_rise(likelihood, 1 - power)
        power = min(power + rise, 1.0) if rise < 1 - power else 1.0
        log_evidence += float(logsumexp(rise * likelihood)) - np.log(count)
        places = (np.arange(count) + rng.random()) / count
        kept = np.searchsorted(np.cumsum(softmax(rise * likelihood)), places).clip(max=count - 1)
        rows, prior, likelihood = rows.take(kept), prior[kept], likelihood[kept]
        for _ in range(config.TEMPERING_MOVES):
            trial = _evolved(rows, rng)
            new_prior, new_likelihood = _split(density, trial)
            gain = new_prior - prior + power * (new_likelihood - likelihood)
            taken = np.log(rng.random(count)) < gain
            for old, new in zip(
                (*rows, prior, likelihood), (*trial, new_prior, new_likelihood), strict=True
            ):
                old[taken] = new[taken]
    return Tempered(rows, log_evidence if power == 1 else -np.inf)


def share_outside(modes: list[Basin], particles: Rows) -> float:
    """Only these can show a miss: one lucky particle in a narrow mode overstates its evidence."""
    squares = [np.sum(mode.fit.transport.inverse(particles.x) ** 2, axis=1) for mode in modes]
    return float(np.mean(np.min(squares, axis=0) > chdtri(particles.x.shape[1], _OUTSIDE)))


def _split(density: BatchedDensity, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    prior, total = density.split(*rows)
    is_valid = np.isfinite(prior + total)
    return np.where(is_valid, prior, -np.inf), np.where(is_valid, total - prior, -np.inf)


def _next_rise(likelihood: Float[np.ndarray, " particles"], most: float) -> float:
    finite = likelihood[np.isfinite(likelihood)]
    rises = most * np.geomspace(1e-8, 1, 80)
    weights = np.exp(rises[:, None] * (finite - finite.max()))
    is_enough = weights.sum(1) ** 2 >= 0.5 * len(finite) * (weights**2).sum(1)
    return float(rises[max(is_enough.sum() - 1, 0)])


def _evolved(rows: Rows, rng: np.random.Generator) -> Rows:
    """Add a multiple of the difference of two other particles. A whole one can cross modes."""
    first, second = rng.integers(rows.size, size=(2, rows.size))
    size = rows.x.shape[1] + rows.d.shape[1]
    share = np.exp(rng.uniform(-np.log(size), 0, (rows.size, 1)))
    moves = rng.random((rows.size, size)) < share
    reach = np.exp(rng.uniform(np.log(0.03), np.log(3), (rows.size, 1))) / np.sqrt(share * size)
    gaps = np.concatenate([column[first] - column[second] for column in rows], axis=1)
    steps = np.split(moves * np.minimum(reach, 1) * gaps, [rows.x.shape[1]], axis=1)
    return Rows(rows.x + steps[0], rows.d + np.round(steps[1]).astype(np.int32))
