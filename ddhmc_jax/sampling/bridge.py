"""The normalising constant, by bridge sampling between the draws and the proposal's mixture."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Array, Float, Int
from scipy.special import expit, softmax

from ddhmc_jax._jax.control import take_row
from ddhmc_jax.mcmc.discrete import draw_discrete
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.responsibility import freedoms

_LEAST_OVERLAP = 20


class Evidence(NamedTuple):
    """The log marginal likelihood, in nats, and its Monte Carlo standard error."""

    value: float
    standard_error: float


def mixture_noise(
    proposal: Proposal, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The random numbers for draws from the mixture: components, Student noise and uniforms."""
    weights = softmax(np.asarray(proposal.log_weights, float))
    rows = rng.choice(len(weights), count, p=weights)
    freedom = np.asarray(freedoms(proposal.tuning))[rows, None]
    noise = rng.normal(size=(count, proposal.transports.center.shape[1]))
    uniforms = rng.uniform(1e-7, 1 - 1e-7, (count, proposal.anchors.shape[1]))
    return rows, noise * np.sqrt(freedom / rng.chisquare(freedom)), uniforms


def mixture_draw(
    proposal: Proposal,
    row: Int[Array, ""],
    noise: Float[Array, " dim"],
    uniforms: Float[Array, " discrete"],
) -> tuple[Float[Array, " dim"], Int[Array, " discrete"]]:
    transport, distributions = take_row((proposal.transports, proposal.distributions), row)
    return transport.forward(noise), draw_discrete(proposal.groups, distributions, uniforms)


def bridge(
    at_draws: Float[np.ndarray, "chains draws"],
    at_proposals: Float[np.ndarray, "chains draws"],
    effective_size: Callable[[np.ndarray], float],
) -> Evidence:
    """Meng and Wong's optimal bridge, from ``log π - log q`` at draws of ``π`` and of ``q``.

    Its error is Frühwirth-Schnatter's, with the draws' autocorrelation counted.
    """
    # NaN arises only where a draw was rounded onto a boundary, or a proposal left the support.
    at_draws = np.nan_to_num(at_draws, nan=1e30, posinf=1e30, neginf=1e30)
    at_proposals = np.nan_to_num(at_proposals, nan=-1e30, posinf=-1e30, neginf=-1e30)
    center = np.median(at_draws)

    def shares(offset: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(center + offset - at_draws), expit(at_proposals - center - offset)

    def imbalance(offset: float) -> float:
        from_draws, from_proposals = shares(offset)
        return from_draws.mean() - from_proposals.mean()

    offset = scipy.optimize.root_scalar(imbalance, bracket=(-1e8, 1e8)).root
    from_draws, from_proposals = shares(offset)
    effective = effective_size(from_draws) if from_draws.std() > 1e-6 else from_draws.size
    if not from_draws.mean() * effective > _LEAST_OVERLAP:
        raise ValueError(
            "The draws overlap the proposal's mixture too little to estimate the evidence. Run "
            "longer chains; in many dimensions, reparameterise toward a Gaussian posterior."
        )
    variance = from_draws.var() / effective + from_proposals.var() / from_proposals.size
    return Evidence(float(center + offset), float(np.sqrt(variance) / from_draws.mean()))
