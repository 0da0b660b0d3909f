"""Resuming on other data: the chain takes the new search's table, and warms up again."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ddhmc_jax._jax.control import run_if
from ddhmc_jax.infer.launch import Launch
from ddhmc_jax.infer.state import ChainState, first_state, for_each_chain
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search.build import reshaped

_START_AFRESH = "Set `mcmc.post_warmup_state = None`, or call `warmup` on the new data."


def resume_and_advance(
    state: ChainState,
    launch_for: Callable[[ChainState], Launch],
    step: Callable[[ChainState], ChainState],
) -> ChainState:
    """Take one step, after a whole warm-up if the data have changed."""

    def restart_if_changed(carry: tuple[ChainState, Array]) -> tuple[ChainState, Array]:
        state, launch = carry[0], launch_for(carry[0])

        def restart(state: ChainState) -> ChainState:
            fresh = first_state(state.rng_key, launch, state.adapt_state.num_warmup)
            if jax.tree.map(jnp.shape, fresh.z) != jax.tree.map(jnp.shape, state.z):
                raise ValueError(
                    f"The new data change the shapes of the model's sites. {_START_AFRESH}"
                )
            return fresh._replace(edition=state.edition)

        return run_if(
            jnp.any(launch.fingerprint != state.fingerprint),
            lambda _: (
                for_each_chain(state, restart)(state),
                state.adapt_state.num_warmup.max() + 1,
            ),
            carry,
        )

    state, count = run_if(state.resumed.any(), restart_if_changed, (state, jnp.int32(1)))
    return jax.lax.fori_loop(0, count, lambda _, state: step(state), state)


def fitted_to(launch: Launch, table: Proposal) -> Launch:
    """A compiled chain cannot change the shape of its table, so the new one must take it."""
    proposal = launch.proposal._replace(search=None)
    if proposal.transports.scale.shape != table.transports.scale.shape:
        rows = table.log_weights.shape[0]
        if np.exp(np.asarray(proposal.log_weights)[rows:]).sum() > 0.01:
            raise ValueError(
                f"The new data give {proposal.num_modes} modes, but the chains were warmed up "
                f"with room for {rows - 1}. {_START_AFRESH}"
            )
        proposal = reshaped(proposal, rows, table.transports.is_dense)
    if jax.tree.map(np.shape, proposal) != jax.tree.map(np.shape, table):
        raise ValueError(f"The new data change the shapes of the model's sites. {_START_AFRESH}")
    return launch._replace(proposal=proposal)
