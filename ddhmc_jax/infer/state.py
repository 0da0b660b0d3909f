"""The NumPyro kernel's state, and one step of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import run_if
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.windows import WarmupState, adapt, start_warmup
from ddhmc_jax.infer.compat import StepType, note_resumption
from ddhmc_jax.infer.model import Values
from ddhmc_jax.mcmc.density import Layout, Point, target_of
from ddhmc_jax.mcmc.noise import draw_noise
from ddhmc_jax.mcmc.reparameterisation import reparameterised
from ddhmc_jax.mcmc.transition import DDHMCInfo, transition
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.sampling.model import Model


class Start(NamedTuple):
    """How chains begin on one model with its data.

    Attributes:
        fingerprint: Tells that model and those data from others.
        refits: Whether warm-up must fit the transports too, since no pilot could.
    """

    launch: Launch
    fingerprint: UInt32[AnyArray, " words"]
    with_nuts: bool = True
    refits: bool = True


class AdaptState(NamedTuple):
    step_size: Float[Array, ""]
    num_warmup: Int[Array, ""]
    warmup: WarmupState


class _Fields(NamedTuple):
    i: Int[Array, ""]
    z: Values
    point: Point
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
    rng_key: PRNGKeyArray
    step_type: StepType


class ChainState(_Fields):
    """The fields that NumPyro's ``HMCState`` shares with it mean the same."""

    __slots__ = ()

    def _replace(self, **fields: Any) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        note_resumption(fields, self.fingerprint)
        return super()._replace(**fields)

    def at(self, layout: Layout, density: Program, point: Point) -> Self:
        """``point`` is in the variables of ``density``, and ``z`` in the model's own."""
        x, d, log_det = point.x, point.d, 0
        if "outer" in density.code.shapes:
            x, d, log_det = _outer(density, x, d)
        return self._replace(
            z=layout.merge(x, d), point=point, potential_energy=log_det - point.logdensity
        )


@jax.jit
def _outer(density: Program, x: Array, d: Array) -> tuple[Array, Array, Array]:
    return (jax.vmap if x.ndim > 1 else lambda f: f)(density.bind("outer"))(x, d)


def first_state(
    rng_key: PRNGKeyArray, model: Model, start: Start, num_warmup: AnyArray | int
) -> ChainState:
    """For one key or a batch. Where nothing is traced, NumPy does it and nothing is compiled."""
    layout, density = model.outer.layout, model.density
    xp, (proposal, points, *_) = namespace(rng_key, start), start.launch
    choice = xp.asarray(jax.random.key_data(rng_key))[..., -1] % len(points.x)
    point = jax.tree.map(lambda column: xp.asarray(column)[choice], points)
    real: Any
    real, count, no = (np.zeros((), kind) for kind in (layout.dtype, np.int32, bool))
    warmup = start_warmup(proposal._replace(listed=()), start.refits)
    blanks: dict[str, Any] = {
        **dict.fromkeys(("z", "point", "potential_energy", "rng_key")),
        **dict.fromkeys(("energy", "accept_prob", "mean_accept_prob"), real),
        **dict.fromkeys(("i", "num_steps", "candidate"), count),
        **dict.fromkeys(("diverging", "jump_accepted", "screened"), no),
    }
    state = ChainState(
        **blanks,
        adapt_state=AdaptState(real, xp.asarray(num_warmup, np.int32), warmup),
        fingerprint=start.fingerprint,
        step_type=StepType(start.with_nuts),
    )

    def for_each_key(leaf: AnyArray) -> AnyArray:
        return namespace(leaf).broadcast_to(leaf, (*choice.shape, *np.shape(leaf)))

    state = jax.tree.map(for_each_key, state).at(layout, density, point)
    return state._replace(rng_key=rng_key, i=state.i)


def layout_of(state: ChainState) -> Layout:
    batch = np.ndim(state.i)
    return Layout(jax.tree.map(lambda z: jax.ShapeDtypeStruct(z.shape[batch:], z.dtype), state.z))


def for_each_chain(state: ChainState, function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPyro leaves it to the kernel to map over vectorized chains."""
    return jax.vmap(function) if jnp.ndim(state.i) else function


def inner_density(state: ChainState, density: Program) -> Program:
    """Under the state's changes of variables, which all chains share."""
    maps = state.adapt_state.warmup.proposal.maps
    return reparameterised(density, jax.tree.map(lambda a: a[(0,) * np.ndim(state.i)], maps))


def advance(
    state: ChainState, density: Program, target_acceptance: float, with_nuts: bool
) -> ChainState:
    """Move the chains, and adapt while they warm up, which they all do in step."""
    layout, density = layout_of(state), inner_density(state, density)
    target = target_of(density)

    def move(state: ChainState) -> tuple[ChainState, Point, DDHMCInfo]:
        (next_key, key), (_, num_warmup, warmup) = (
            jax.random.split(state.rng_key),
            state.adapt_state,
        )
        noise = draw_noise(key, warmup.proposal)
        point, info, canonical = transition(noise, state.point, target, warmup.proposal, with_nuts)
        draws = jnp.where(state.i < num_warmup, state.i, state.i - num_warmup) + 1
        mean = state.mean_accept_prob
        moved = state.at(layout, density, point)._replace(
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
            rng_key=next_key,
        )
        return moved, canonical, info

    state, point, info = for_each_chain(state, move)(state)
    _, num_warmup, warmup = state.adapt_state
    learn = for_each_chain(state, partial(adapt, target_acceptance=target_acceptance))
    warmup = run_if(
        jnp.all(state.i <= num_warmup),
        lambda warmup: learn(warmup, point, info, state.i - 1, num_warmup),
        warmup,
    )
    return state._replace(adapt_state=state.adapt_state._replace(warmup=warmup))
