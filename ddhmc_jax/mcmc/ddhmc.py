"""DDHMC as a BlackJAX algorithm, on any pytree position."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from ddhmc_jax._checks import as_positive, check_function, check_type
from ddhmc_jax.adaptation.windows import TARGET_ACCEPTANCE, WarmupState, adapt, start_warmup
from ddhmc_jax.mcmc.density import Layout, LogDensity, Point
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.transition import DDHMCInfo, transition

# Importing BlackJAX starts JAX's backend, after which `numpyro.set_host_device_count` silently
# does nothing. So it is imported only where it is used.
if TYPE_CHECKING:
    from blackjax.base import AdaptationAlgorithm, SamplingAlgorithm


class DDHMCState(NamedTuple):
    """A position, with the log density and its gradient, which is zero at integer leaves.

    Example:
        >>> import ddhmc_jax as dd
        >>> float(dd.ddhmc.init(3.0, lambda x: -(x**2)).logdensity_grad)
        -6.0
    """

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
        layout = Layout(state.position)
        target, proposal = layout.flatten(logdensity_fn).traced_once(), suited(proposal, layout)
        point, info = transition(rng_key, as_point(state), target, proposal)
        return as_state(layout, point), info

    return kernel


class _Algorithm:
    """Data-driven HMC: jump to a candidate that the proposal draws, then move within it.

    The chain leaves ``exp(logdensity_fn)`` invariant for any proposal. This is not
    ``blackjax.dhmc``, which is HMC with a random length.

    Args:
        logdensity_fn: The log density of a position, up to a constant. Integer leaves of the
            position are discrete. It may return a pytree of terms, which are summed.
        proposal: The table from :func:`find_proposal`, or from :func:`ddhmc_adaptation`.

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

        _check_pair(logdensity_fn, proposal)
        return build_sampling_algorithm(
            build_kernel(), init, logdensity_fn, kernel_args=(proposal,)
        )


ddhmc = _Algorithm()


def ddhmc_adaptation(
    logdensity_fn: LogDensity,
    proposal: Proposal,
    *,
    target_acceptance_rate: float = TARGET_ACCEPTANCE,
) -> "AdaptationAlgorithm":
    """Warm-up: refit each transport, move weights toward the mass seen, and tune the steps.

    ``run(rng_key, position, num_steps=500)`` returns ``((state, parameters), info)``, as
    BlackJAX's adaptations do. ``info`` is the :class:`DDHMCInfo` of each step.

    Example:
        >>> import jax, ddhmc_jax as dd
        >>> def logdensity(x):
        ...     return x - jax.numpy.exp(x)
        >>> proposal = dd.find_proposal(jax.random.key(0), logdensity, 0.0)
        >>> warmup = dd.ddhmc_adaptation(logdensity, proposal)
        >>> (state, parameters), _ = warmup.run(jax.random.key(1), 0.0)
        >>> sampler = dd.ddhmc(logdensity, **parameters)
    """
    from blackjax.adaptation.base import AdaptationResults
    from blackjax.base import AdaptationAlgorithm

    check_target_acceptance(target_acceptance_rate, "target_acceptance_rate")
    _check_pair(logdensity_fn, proposal)
    kernel = build_kernel()

    @jax.jit(static_argnames="num_steps")
    def run(
        rng_key: PRNGKeyArray, position: PyTree, num_steps: int = 500
    ) -> tuple[AdaptationResults, DDHMCInfo]:
        def step(
            carry: tuple[DDHMCState, WarmupState], index: Array
        ) -> tuple[tuple[DDHMCState, WarmupState], DDHMCInfo]:
            state, warmup = carry
            key = jax.random.fold_in(rng_key, index)
            state, info = kernel(key, state, logdensity_fn, warmup.proposal)
            warmup = adapt(warmup, as_point(state), info, index, num_steps, target_acceptance_rate)
            return (state, warmup), info

        state = init(position, logdensity_fn)
        carry = state, start_warmup(suited(proposal, Layout(position)))
        (state, warmup), info = jax.lax.scan(step, carry, jnp.arange(num_steps))
        return AdaptationResults(state, {"proposal": warmup.proposal}), info

    return AdaptationAlgorithm(run)


def _check_pair(logdensity_fn: LogDensity, proposal: Proposal) -> None:
    check_function("logdensity_fn", logdensity_fn)
    check_type("proposal", proposal, Proposal)


def check_target_acceptance(value: float, name: str) -> None:
    if not as_positive(name, value) < 1:
        raise ValueError(f"`{name}` must lie strictly between 0 and 1, but is {value}.")


def as_point(state: DDHMCState) -> Point:
    layout = Layout(state.position)
    return Point(
        *layout.split(state.position), state.logdensity, layout.split(state.logdensity_grad)[0]
    )


def as_state(layout: Layout, point: Point) -> DDHMCState:
    gradient = layout.merge(point.gradient, 0 * point.d)
    return DDHMCState(layout.merge(point.x, point.d), point.logdensity, gradient)


def suited(proposal: Proposal, layout: Layout) -> Proposal:
    """The proposal in the position's precision, once its shape is checked."""
    check_type("proposal", proposal, Proposal)
    made_for = proposal.transports.center.shape[-1], sum(g.members.size for g in proposal.groups)
    if made_for != (layout.dim, layout.num_discrete):
        raise ValueError(
            f"`proposal` was made for {made_for[0]} continuous and {made_for[1]} discrete values, "
            f"but the position has {layout.dim} and {layout.num_discrete}. Find a new proposal."
        )

    def cast(column: Array) -> Array:
        is_real = jnp.issubdtype(column.dtype, jnp.floating)
        return jnp.asarray(column, layout.dtype if is_real else None)

    return jax.tree.map(cast, proposal)
