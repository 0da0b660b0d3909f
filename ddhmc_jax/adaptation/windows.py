"""Windowed warm-up: each component learns from the draws that it is responsible for.

``adapt`` follows one chain inside compiled code. ``adapt_pooled`` takes a batch of draws from all
the chains between calls of compiled code, so that it compiles nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import put_row, run_if, take_row
from ddhmc_jax.adaptation import config
from ddhmc_jax.adaptation.metric import Moments, observe, refit
from ddhmc_jax.adaptation.step_size import update_step_sizes
from ddhmc_jax.adaptation.weights import update_weights
from ddhmc_jax.mcmc.density import Point
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, Tuning
from ddhmc_jax.mcmc.transition import DDHMCInfo
from ddhmc_jax.mcmc.transports import Affine

_Component = tuple[Affine, Tuning, Moments]
_FIRST_BATCH, _LONGEST_BATCH = 3, 32


class WarmupState(NamedTuple):
    """Its size does not depend on the length of warm-up.

    Attributes:
        visits: Each component's draws so far.
        counts: Its draws since its transport last changed.
        moments: Of those draws, or None where the transports stay as they are.
    """

    proposal: Proposal
    visits: Float[AnyArray, " components"]
    counts: Float[AnyArray, " components"]
    moments: Moments | None


def start_warmup(proposal: Proposal, refits: bool = True) -> WarmupState:
    zeros, transports = namespace(proposal).zeros_like, proposal.transports
    counts, vectors = zeros(proposal.log_weights), zeros(transports.center)
    is_dense = transports.is_dense and vectors.shape[1] <= config.MAX_DENSE_MOMENTS
    covariances = zeros(transports.scale) if is_dense else vectors
    moments = Moments(counts, vectors, vectors, covariances, covariances, vectors)
    return WarmupState(proposal, counts, counts, moments if refits and vectors.size else None)


def adapt(
    state: WarmupState,
    point: Point,
    info: DDHMCInfo,
    step: Int[Array, ""],
    num_steps: Int[Array, ""] | int,
    target_acceptance: float,
) -> WarmupState:
    """Learn from draw number ``step`` of ``num_steps``."""
    state = _tuned(state, jax.tree.map(lambda leaf: leaf[None], info), num_steps, target_acceptance)
    if state.moments is None:
        return state
    proposal, mover = state.proposal, info.mover
    columns = proposal.transports, proposal.tuning, state.moments
    (transport, tuning, moments), visits = take_row((columns, state.visits), mover)
    moments = observe(moments, transport, tuning, point.x[None], point.gradient[None])

    # Windows double in length, counted in a component's own visits.
    last_refit = jnp.asarray(config.REFIT_SHARE * num_steps).astype(jnp.int32)
    due = jnp.any(last_refit >> jnp.arange(24, dtype=jnp.int32) == visits) & (step < last_refit)
    due &= _may_refit(mover, visits, step)
    row = run_if(due, lambda row: _refitted(mover, row), (transport, tuning, moments))
    transports, tunings, moments = put_row(columns, mover, row)
    proposal = proposal._replace(transports=transports, tuning=tunings)
    return WarmupState(proposal, state.visits, moments.count, moments)


def pooled_schedule(num_steps: int) -> Iterator[tuple[int, bool]]:
    """The step at which each batch of a warm-up ends, and whether a window ends there too."""
    last_refit = int(config.REFIT_SHARE * num_steps)
    refits = {last_refit >> halvings for halvings in range(24)}
    refits = {end for end in refits if end >= config.SHORTEST_WINDOW}
    step = 0
    for end in sorted(refits | {num_steps}):
        length = _FIRST_BATCH
        while step < end:
            step, length = min(step + length, end), min(2 * length, _LONGEST_BATCH)
            yield step, step in refits


def adapt_pooled(
    state: WarmupState,
    points: Point,
    info: DDHMCInfo,
    ends_window: bool,
    num_draws: int,
    target_acceptance: float,
) -> WarmupState:
    """Learn from a flat batch of NumPy draws, out of ``num_draws`` in the whole warm-up."""
    state = _tuned(state, info, num_draws, target_acceptance)
    if state.moments is None:
        return state
    columns = jax.tree.map(np.array, (*state.proposal[1:3], state.moments))
    counts = state.counts.copy()
    for component in np.flatnonzero(state.visits) if ends_window else np.unique(info.mover):
        transport, tuning, moments = jax.tree.map(lambda a, k=component: a[k], columns)
        if (own := info.mover == component).any():
            x, gradients = (a[own].astype(float) for a in (points.x, points.gradient))
            moments = observe(moments, transport, tuning, x, gradients)
        row, visits = (transport, tuning, moments), state.visits[component]
        # A window that is shorter than the last would only add noise.
        is_long = moments.count >= max(visits / 3, config.SHORTEST_WINDOW)
        if ends_window and is_long and _may_refit(component, visits, state.visits.sum()):
            try:
                with np.errstate(all="ignore"):
                    row, counts[component] = _refitted(component, row), 0
            except np.linalg.LinAlgError:
                row = transport, tuning, jax.tree.map(np.zeros_like, moments)
        for column, entry in zip(jax.tree.leaves(columns), jax.tree.leaves(row), strict=True):
            column[component] = entry
    proposal = state.proposal._replace(transports=columns[0], tuning=columns[1])
    return WarmupState(proposal, state.visits, counts, columns[2])


def _tuned(
    state: WarmupState, info: DDHMCInfo, num_draws: Int[Array, ""] | int, target: float
) -> WarmupState:
    proposal = state.proposal
    tuning, counts = update_step_sizes(
        proposal.tuning, state.counts, info.mover, info.tuning_rate, target
    )
    log_weights = update_weights(proposal.log_weights, info.candidate, num_draws)
    proposal = proposal._replace(log_weights=log_weights, tuning=tuning)
    return WarmupState(proposal, state.visits + (counts - state.counts), counts, state.moments)


def _may_refit(component: AnyArray, visits: AnyArray, num_draws: AnyArray) -> AnyArray:
    """The defensive component stays wide unless the modes have missed much of the mass."""
    return (visits >= config.SHORTEST_WINDOW) & (
        (component != DEFENSIVE) | (2 * visits > num_draws)
    )


def _refitted(component: AnyArray, row: _Component) -> _Component:
    transport, tuning = refit(*row)
    tuning = tuning._replace(uses_nuts=tuning.uses_nuts | (component == DEFENSIVE))
    return transport, tuning, jax.tree.map(namespace(row).zeros_like, row[2])
