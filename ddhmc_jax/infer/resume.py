"""Resuming on other data: the chain takes the new search's proposal, and warms up again."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ddhmc_jax._jax.control import cast, run_if
from ddhmc_jax.infer.state import ChainState, Start, first_state, layout_of
from ddhmc_jax.mcmc.proposal import Proposal, resized
from ddhmc_jax.sampling.model import Model

_START_AFRESH = "Set `mcmc.post_warmup_state = None`, or call `warmup` on the new data."


def restart_and_advance(
    state: ChainState, model: Model, start: Start, step: Callable[[ChainState], ChainState]
) -> ChainState:
    """Take one step, after a whole warm-up if the chain comes from other data."""
    _, num_warmup, warmup = state.adapt_state
    batch, num_warmup = np.ndim(state.i), num_warmup.max()
    like = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[batch:], a.dtype), warmup.proposal)
    proposal = _fitted_to(start.launch.proposal, like)
    launch = start.launch._replace(proposal=proposal)
    start = start._replace(
        launch=launch, with_nuts=state.step_type.with_nuts, refits=warmup.moments is not None
    )
    fresh = first_state(state.rng_key, model, start, num_warmup)
    if model.outer.layout.leaves != layout_of(state).leaves:
        raise ValueError(f"The new data change the shapes of the model's sites. {_START_AFRESH}")
    if _shapes(fresh) != _shapes(state):
        raise ValueError(f"The new data change the posterior's structure. {_START_AFRESH}")
    is_changed = jnp.any(start.fingerprint != state.fingerprint)
    state = run_if(is_changed, lambda _: fresh, state)
    return jax.lax.fori_loop(0, is_changed * num_warmup + 1, lambda _, state: step(state), state)


def _shapes(state: ChainState) -> list[tuple[int, ...]]:
    return list(map(np.shape, jax.tree.leaves(state)))


def _fitted_to(proposal: Proposal, like: Proposal) -> Proposal:
    """A compiled chain cannot change the shape of its mixture, so the new one must take it."""
    if proposal.transports.scale.shape == like.transports.scale.shape:
        return proposal
    rows = like.log_weights.shape[0]
    if np.exp(np.asarray(proposal.log_weights)[rows:]).sum() > 0.01:
        raise ValueError(
            f"The new data give {proposal.num_modes} modes, but the chains were warmed up "
            f"with room for {rows - 1}. {_START_AFRESH}"
        )
    return cast(resized(proposal, rows, like.transports.is_dense), like.log_weights.dtype)
