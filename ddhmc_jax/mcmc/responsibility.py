"""The mixture's density, and which component is responsible for a point."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.discrete import discrete_log_prob
from ddhmc_jax.mcmc.proposal import MAIN, Proposal, Tuning
from ddhmc_jax.mcmc.transports import Affine


class Responsibility(NamedTuple):
    """How a point stands with each component.

    Attributes:
        log_prob: ``log r(k | d, x)``, which sums to one over the components.
        log_correction: The mixture's part of ``-H``: ``log r + log|det L| - log w - log g(d)``.
        is_typical: Whether the transport was made for these discrete values.
    """

    log_prob: Float[Array, "*components"]
    log_correction: Float[Array, "*components"]
    is_typical: Bool[Array, "*components"]


def responsibility(
    proposal: Proposal, x: Float[Array, " dim"], d: Int[Array, " discrete"]
) -> Responsibility:
    """``r(k | d, x) ∝ w_k g_k(d) t_k(x)``, as in JAMS (Pompe, Holmes and Łatuszyński 2020).

    Where NUTS already follows the main mode's tails, a border with the defensive component only
    turns moves away, so that component's term is lowered. Any positive r keeps the chain exact.
    """
    log_g, is_typical = discrete_log_prob(proposal.groups, proposal.distributions, d)
    log_draw = proposal.log_weights + log_g
    retreats = proposal.tuning.borrows & proposal.tuning.uses_nuts[MAIN]
    retreat = (config.DEFENSIVE_RETREAT + x.size) * retreats
    log_r = jax.nn.log_softmax(log_draw + log_students(proposal, x) - retreat)
    correction = log_r + proposal.transports.log_det - log_draw
    return Responsibility(log_r, correction, jnp.broadcast_to(is_typical, log_r.shape))


def log_mixture(
    proposal: Proposal, x: Float[Array, " dim"], d: Int[Array, " discrete"]
) -> Float[Array, ""]:
    """The normalised density ``Σ w_k g_k(d) t_k(x)``."""
    log_g, _ = discrete_log_prob(proposal.groups, proposal.distributions, d)
    return jax.nn.logsumexp(proposal.log_weights + log_g + log_students(proposal, x))


def freedoms(tuning: Tuning) -> Float[AnyArray, "*components"]:
    """NUTS can follow a heavy tail, so its components stay responsible further out."""
    return namespace(tuning).where(tuning.uses_nuts, config.HEAVY_FREEDOM, config.LIGHT_FREEDOM)


def log_students(proposal: Proposal, x: Float[Array, " dim"]) -> Float[Array, " components"]:
    """The normalised Student density ``log t_k(x)`` of each component."""
    dim, freedom = x.shape[0], jnp.asarray(freedoms(proposal.tuning), x.dtype)
    squares = jnp.sum(jax.vmap(Affine.inverse, (0, None))(proposal.transports, x) ** 2, axis=-1)
    peaks = (_log_peak(nu, dim) for nu in (config.HEAVY_FREEDOM, config.LIGHT_FREEDOM))
    log_peak = jnp.where(proposal.tuning.uses_nuts, *peaks)
    log_student = log_peak - (freedom + dim) / 2 * jnp.log1p(squares / freedom)
    return log_student - proposal.transports.log_det


def _log_peak(freedom: float, dim: int) -> float:
    log_gammas = math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2)
    return log_gammas - dim / 2 * math.log(freedom * math.pi)
