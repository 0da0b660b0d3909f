"""Warm-up, one step at a time: each candidate learns from the draws that it is responsible for."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ddhmc_jax._jax.control import choose, put_row, run_if, take_row
from ddhmc_jax.adaptation.metric import Moments, fit_gaussian
from ddhmc_jax.mcmc.density import Point
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, Tuning, floored_log_weights, tuning_for
from ddhmc_jax.mcmc.transition import DDHMCInfo
from ddhmc_jax.mcmc.transports import Affine, diagonal

TARGET_ACCEPTANCE = 0.88
_MAX_DENSE_MOMENTS = 100
_SHORTEST_WINDOW = 10
_TRUSTED_WINDOW = 40
_REFIT_SHARE = 0.85
_FURTHEST_DRAW = 5.0
_SMALLEST_SPLIT_STEP = 0.15
_STEP_RANGE = (1e-8, 2.0)


class Experience(NamedTuple):
    """What a candidate has seen: all its visits, and those since its transport last changed."""

    visits: Int[Array, "*table"]
    moments: Moments


class WarmupState(NamedTuple):
    """Its size does not depend on the length of warm-up."""

    proposal: Proposal
    experience: Experience


def start_warmup(proposal: Proposal) -> WarmupState:
    vectors = jnp.zeros_like(proposal.transports.center)
    dense = proposal.transports.is_dense and vectors.shape[1] <= _MAX_DENSE_MOMENTS
    spreads = jnp.zeros_like(proposal.transports.scale) if dense else vectors
    counts = jnp.zeros_like(proposal.log_weights)
    moments = Moments(counts, vectors, vectors, spreads, spreads, vectors)
    return WarmupState(proposal, Experience(counts.astype(jnp.int32), moments))


def adapt(
    state: WarmupState,
    point: Point,
    info: DDHMCInfo,
    step: Int[Array, ""],
    num_steps: Int[Array, ""] | int,
    target_acceptance: float,
) -> WarmupState:
    """Learn from draw number ``step`` of ``num_steps``."""
    log_weights = _reweigh(state.proposal.log_weights, info.candidate, num_steps)
    proposal, candidate = state.proposal._replace(log_weights=log_weights), info.mover
    if not point.x.size:
        return state._replace(proposal=proposal)
    transport, tuning, (visits, moments) = take_row(
        (proposal.transports, proposal.tuning, state.experience), candidate
    )
    visits += 1
    # One excursion into a heavy tail would widen the transport until no step suits the core.
    reach = jnp.where(tuning.uses_nuts & (moments.count > 0), _FURTHEST_DRAW, jnp.inf)
    z = transport.inverse(point.x).clip(moments.point_mean - reach, moments.point_mean + reach)
    moments = _accumulate(moments, z, transport.pullback(point.gradient))

    # Robbins-Monro starts from the search's step, which suits a mode that is seldom visited.
    gain = 2 * (moments.count + 3) ** -0.65
    # A NUTS move that fails outright marks a stiff spot where a chain can stick, so it counts more.
    loss = 1 - info.acceptance_rate
    loss *= 1 + 4 * tuning.uses_nuts * loss**2
    step_size = tuning.step_size * jnp.exp((gain * (1 - target_acceptance - loss)).clip(-1))
    tuning = tuning._replace(step_size=jnp.clip(step_size, *_STEP_RANGE))

    last_refit = jnp.asarray(_REFIT_SHARE * num_steps).astype(jnp.int32)
    due = _ends_window(visits, last_refit) & (step < last_refit)
    # The broad candidate stays broad unless the modes have missed much of the mass.
    due &= (candidate != DEFENSIVE) | (2 * visits > step)
    transport, tuning, moments = run_if(due, _refit, (transport, tuning, moments))
    tuning = tuning._replace(uses_nuts=tuning.uses_nuts | (candidate == DEFENSIVE))

    transports, tunings, experience = put_row(
        (proposal.transports, proposal.tuning, state.experience),
        candidate,
        (transport, tuning, Experience(visits, moments)),
    )
    return WarmupState(proposal._replace(transports=transports, tuning=tunings), experience)


def _ends_window(visits: Array, last_refit: Array) -> Bool[Array, ""]:
    """Windows double in length, counted in a candidate's own visits."""
    ends = last_refit >> jnp.arange(24, dtype=jnp.int32)
    return jnp.any(ends == visits) & (visits >= _SHORTEST_WINDOW)


def _reweigh(log_weights: Array, candidate: Array, num_steps: Array | int) -> Array:
    """Move toward the mass seen. The search's weights keep a fifth of their say by the end."""
    rate = 1.6 / (num_steps + 50)
    visited = jnp.arange(log_weights.size) == candidate
    masses = (jnp.exp(log_weights) + rate * visited).astype(log_weights.dtype)
    return floored_log_weights(masses, jnp.isfinite(log_weights))


def _accumulate(moments: Moments, z: Array, gradient: Array) -> Moments:
    count = moments.count + 1
    dz, dg = z - moments.point_mean, gradient - moments.gradient_mean
    square = jnp.outer if moments.point_cov.ndim == 2 else jnp.multiply

    def blend(old: Array, product: Array) -> Array:
        return (old + product / count) * (1 - 1 / count)

    return Moments(
        count,
        moments.point_mean + dz / count,
        moments.gradient_mean + dg / count,
        blend(moments.point_cov, square(dz, dz)),
        blend(moments.gradient_cov, square(dg, dg)),
        blend(moments.cross, dz * dg),
    )


def _refit(row: tuple[Affine, Tuning, Moments]) -> tuple[Affine, Tuning, Moments]:
    transport, tuning, moments = row
    with jax.default_matmul_precision("highest"):
        match = fit_gaussian(moments, ridge=2 / moments.count + 1e-3)
        retuned = tuning_for(match, tuning.step_size)
        # Split moves can miss the trouble that NUTS found, so a long window's choice stands.
        stays = tuning.uses_nuts & (moments.count > _TRUSTED_WINDOW)
        uses_nuts = retuned.uses_nuts | stays | (tuning.step_size < _SMALLEST_SPLIT_STEP)
        # Far from a Gaussian, gradients understate the distance that NUTS has to cover.
        widths = jnp.where(uses_nuts, jnp.sqrt(jnp.maximum(match.variances, 1)), 1)
        center = jnp.where(uses_nuts, moments.point_mean, match.transport.center)
        change = match.transport._replace(center=center).compose(diagonal(0 * widths, widths))
        refitted = transport.compose(change)
    retuned = retuned._replace(uses_nuts=uses_nuts)
    usable = jnp.isfinite(refitted.center.sum() + refitted.log_det + match.non_gaussianity)
    transport, tuning = choose(usable, (refitted, retuned), (transport, tuning))
    return transport, tuning, jax.tree.map(jnp.zeros_like, moments)
