"""The NumPyro kernel's state, and one step of it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from ddhmc_jax.infer.launch import Launch
from ddhmc_jax.infer.model import Values
from ddhmc_jax.mcmc.algorithm import DDHMCState, LogDensity, as_point, build_kernel
from ddhmc_jax.mcmc.control import run_if, take_row
from ddhmc_jax.mcmc.warmup import WarmupState, adapt, start_warmup


class AdaptState(NamedTuple):
    step_size: Float[Array, ""]
    num_warmup: Int[Array, ""]
    warmup: WarmupState


class _Fields(NamedTuple):
    i: Int[Array, ""]
    z: Values
    z_grad: Values
    potential_energy: Float[Array, ""]
    energy: Float[Array, ""]
    num_steps: Int[Array, ""]
    accept_prob: Float[Array, ""]
    mean_accept_prob: Float[Array, ""]
    diverging: Bool[Array, ""]
    candidate: Int[Array, ""]
    jump_accepted: Bool[Array, ""]
    adapt_state: AdaptState
    fingerprint: UInt32[Array, " words"]
    resumed: Bool[Array, ""]
    rng_key: PRNGKeyArray


class ChainState(_Fields):
    """The fields that NumPyro's ``HMCState`` shares with it mean the same."""

    __slots__ = ()

    def _replace(self, **fields: Any) -> Self:
        # NumPyro resumes by replacing the key, and gives no other sign that the data may differ.
        if fields.keys() == {"rng_key"}:
            fields["resumed"] = jnp.ones_like(self.resumed)
        return super()._replace(**fields)

    def at(self, point: DDHMCState) -> Self:
        return self._replace(
            z=point.position,
            z_grad=jax.tree.map(jnp.negative, point.logdensity_grad),
            potential_energy=-point.logdensity,
        )


@jax.jit
def first_state(
    rng_key: PRNGKeyArray, launch: Launch, num_warmup: Int[Array, ""] | int
) -> ChainState:
    choice = jax.random.key_data(rng_key)[-1] % len(launch.points.logdensity)
    point = take_row(launch.points, choice)
    real, count, flag = (jnp.zeros((), kind) for kind in (point.logdensity.dtype, jnp.int32, bool))
    warmup = start_warmup(launch.proposal._replace(search=None))
    adapt_state = AdaptState(real, jnp.int32(num_warmup), warmup)
    statistics = real, real, count, real, real, flag, count, flag
    state = ChainState(count, {}, {}, *statistics, adapt_state, launch.fingerprint, flag, rng_key)
    return state.at(point)


def advance(state: ChainState, logdensity_fn: LogDensity, target_acceptance: float) -> ChainState:
    next_key, key = jax.random.split(state.rng_key)
    _, num_warmup, warmup = state.adapt_state
    gradient = jax.tree.map(jnp.negative, state.z_grad)
    point = DDHMCState(state.z, -state.potential_energy, gradient)
    point, info = build_kernel()(key, point, logdensity_fn, warmup.proposal)

    warming = state.i < num_warmup
    warmup = run_if(
        warming,
        lambda warmup: adapt(warmup, as_point(point), info, state.i, num_warmup, target_acceptance),
        warmup,
    )
    draws = jnp.where(warming, state.i, state.i - num_warmup) + 1
    mean = state.mean_accept_prob
    return state.at(point)._replace(
        i=state.i + 1,
        energy=info.energy,
        num_steps=info.num_integration_steps,
        accept_prob=info.acceptance_rate,
        mean_accept_prob=mean + (info.acceptance_rate - mean) / draws,
        diverging=info.is_divergent,
        candidate=info.candidate,
        jump_accepted=info.jump_accepted,
        adapt_state=AdaptState(info.step_size, num_warmup, warmup),
        resumed=False,
        rng_key=next_key,
    )
