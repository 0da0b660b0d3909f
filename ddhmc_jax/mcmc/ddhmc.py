"""DDHMC as a BlackJAX algorithm, on any pytree position."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from ddhmc_jax._checks import check_function, check_type
from ddhmc_jax.mcmc.density import Layout, LogDensity, Point, target_of, trace_density
from ddhmc_jax.mcmc.noise import draw_noise
from ddhmc_jax.mcmc.proposal import Proposal, cast_and_check
from ddhmc_jax.mcmc.reparameterisation import inward, reparameterised
from ddhmc_jax.mcmc.transition import DDHMCInfo, transition

# Importing BlackJAX starts JAX's backend, after which `numpyro.set_host_device_count` silently
# does nothing. So it is imported only where it is used.
if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm


class DDHMCState(NamedTuple):
    """A position, with the log density and its gradient, which is zero at integer leaves."""

    position: PyTree
    logdensity: Float[Array, ""]
    logdensity_grad: PyTree


Kernel = Callable[[PRNGKeyArray, DDHMCState, LogDensity, Proposal], tuple[DDHMCState, DDHMCInfo]]


def init(position: PyTree, logdensity_fn: LogDensity) -> DDHMCState:
    """The state at a position."""
    layout = Layout(position)
    return as_state(
        layout, layout.flatten(logdensity_fn).traced_once().point(*layout.split(position))
    )


def build_kernel() -> Kernel:
    """The function ``kernel(rng_key, state, logdensity_fn, proposal) -> (state, info)``."""

    def kernel(
        rng_key: PRNGKeyArray, state: DDHMCState, logdensity_fn: LogDensity, proposal: Proposal
    ) -> tuple[DDHMCState, DDHMCInfo]:
        return step(rng_key, state, logdensity_fn, proposal)[:2]

    return kernel


def step(
    rng_key: PRNGKeyArray, state: DDHMCState, logdensity_fn: LogDensity, proposal: Proposal
) -> tuple[DDHMCState, DDHMCInfo, Point]:
    """One transition, with the canonical point too."""
    layout = Layout(state.position)
    target, point = layout.flatten(logdensity_fn).traced_once(), as_point(state)
    proposal = cast_and_check(proposal, layout)
    noise = draw_noise(rng_key, proposal)
    if not proposal.maps:
        point, info, canonical = transition(noise, point, target, proposal)
        return as_state(layout, point), info, canonical
    # The state holds only the outer point, so each end of the step costs one more gradient.
    density = trace_density(layout, lambda position: {"terms": logdensity_fn(position)})
    inner = reparameterised(density, proposal.maps)
    start = target_of(inner).point(*inward(proposal.maps, density, point.x, point.d))
    end, info, canonical = transition(noise, start, target_of(inner), proposal)
    point = target.point(*inner.bind("outer")(end.x, end.d)[:2])
    info = info._replace(num_integration_steps=info.num_integration_steps + 2)
    return as_state(layout, point), info, canonical


class _Algorithm:
    """Data-driven HMC: jump to a component that the proposal draws, then move within it.

    The chain leaves ``exp(logdensity_fn)`` invariant for any proposal. This is not
    ``blackjax.dhmc``, which is HMC with a random length.

    Args:
        logdensity_fn: The log density of a position, up to a constant. Integer leaves of the
            position are discrete. It may return a pytree of terms, which are summed.
        proposal: The mixture from :func:`find_proposal`, or from :func:`ddhmc_adaptation`.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(x):
        ...     return jnp.logaddexp(-0.5 * (x - 5) ** 2, -0.5 * (x + 5) ** 2)
        >>> sampler = dd.ddhmc(logdensity, dd.find_proposal(jax.random.key(0), logdensity, 0.0))
        >>> state, info = jax.jit(sampler.step)(jax.random.key(1), sampler.init(5.0))

    References:
        Sethi (2009), chapter 4, with the repairs that make it exact.
    """

    init = staticmethod(init)
    build_kernel = staticmethod(build_kernel)

    def __call__(self, logdensity_fn: LogDensity, proposal: Proposal) -> "SamplingAlgorithm":
        from blackjax.base import build_sampling_algorithm

        check_pair(logdensity_fn, proposal)
        return build_sampling_algorithm(
            build_kernel(), init, logdensity_fn, kernel_args=(proposal,)
        )


ddhmc = _Algorithm()


def check_pair(logdensity_fn: LogDensity, proposal: Proposal) -> None:
    check_function("logdensity_fn", logdensity_fn)
    check_type("proposal", proposal, Proposal)


def as_point(state: DDHMCState) -> Point:
    layout = Layout(state.position)
    return Point(
        *layout.split(state.position), state.logdensity, layout.split(state.logdensity_grad)[0]
    )


def as_state(layout: Layout, point: Point) -> DDHMCState:
    gradient = layout.merge(point.gradient, 0 * point.d)
    return DDHMCState(layout.merge(point.x, point.d), point.logdensity, gradient)
