"""The NumPyro kernel's state, and one step of it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from ddhmc_jax._jax.control import run_if, take_row
from ddhmc_jax.adaptation.windows import WarmupState, adapt, start_warmup
from ddhmc_jax.infer.launch import Launch
from ddhmc_jax.infer.model import Values
from ddhmc_jax.mcmc.ddhmc import DDHMCState, as_point, build_kernel
from ddhmc_jax.mcmc.density import LogDensity
from ddhmc_jax.mcmc.transition import DDHMCInfo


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
    screened: Bool[Array, ""]
    adapt_state: AdaptState
    fingerprint: UInt32[Array, " words"]
    resumed: Bool[Array, ""]
    rng_key: PRNGKeyArray
    # Its length is part of the state's type, so changing it makes NumPyro compile afresh.
    edition: tuple[None, ...] = ()


class ChainState(_Fields):
    """The fields that NumPyro's ``HMCState`` shares with it mean the same."""

    __slots__ = ()

    def _replace(self, **fields: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        # NumPyro resumes by replacing the key, and gives no other sign that the data may differ.
        if fields.keys() == {"rng_key"}:
            fields["resumed"] = jnp.ones_like(self.resumed)
        return super()._replace(**fields)

    @property
    def point(self) -> DDHMCState:
        return DDHMCState(self.z, -self.potential_energy, jax.tree.map(jnp.negative, self.z_grad))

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
    statistics = real, real, count, real, real, flag, count, flag, flag
    state = ChainState(count, {}, {}, *statistics, adapt_state, launch.fingerprint, flag, rng_key)
    return state.at(point)


def for_each_chain(state: ChainState, function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPyro leaves it to the kernel to map over vectorized chains."""
    return jax.vmap(function) if jnp.ndim(state.i) else function


def advance(state: ChainState, logdensity_fn: LogDensity, target_acceptance: float) -> ChainState:
    """Move the chains, and adapt while they warm up, which they all do in step."""

    def learn(warmup: WarmupState, state: ChainState, info: DDHMCInfo) -> WarmupState:
        point, num_warmup = as_point(state.point), state.adapt_state.num_warmup
        return adapt(warmup, point, info, state.i - 1, num_warmup, target_acceptance)

    state, info = for_each_chain(state, lambda state: _move(state, logdensity_fn))(state)
    warmup = run_if(
        jnp.all(state.i <= state.adapt_state.num_warmup),
        lambda warmup: for_each_chain(state, learn)(warmup, state, info),
        state.adapt_state.warmup,
    )
    return state._replace(adapt_state=state.adapt_state._replace(warmup=warmup))


def _move(state: ChainState, logdensity_fn: LogDensity) -> tuple[ChainState, DDHMCInfo]:
    next_key, key = jax.random.split(state.rng_key)
    _, num_warmup, warmup = state.adapt_state
    point, info = build_kernel()(key, state.point, logdensity_fn, warmup.proposal)
    draws = jnp.where(state.i < num_warmup, state.i, state.i - num_warmup) + 1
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
        screened=info.screened,
        adapt_state=AdaptState(info.step_size, num_warmup, warmup),
        resumed=False,
        rng_key=next_key,
    ), info
