"""Warm-up as a BlackJAX adaptation algorithm."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from ddhmc_jax._checks import as_positive
from ddhmc_jax.adaptation.config import TARGET_ACCEPTANCE
from ddhmc_jax.adaptation.windows import WarmupState, adapt, start_warmup
from ddhmc_jax.mcmc.ddhmc import DDHMCState, check_pair, init, step
from ddhmc_jax.mcmc.density import Layout, LogDensity
from ddhmc_jax.mcmc.proposal import Proposal, cast_and_check
from ddhmc_jax.mcmc.transition import DDHMCInfo

if TYPE_CHECKING:
    from blackjax.base import AdaptationAlgorithm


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
    check_pair(logdensity_fn, proposal)

    @jax.jit(static_argnames="num_steps")
    def run(
        rng_key: PRNGKeyArray, position: PyTree, num_steps: int = 500
    ) -> tuple[AdaptationResults, DDHMCInfo]:
        def learn(
            carry: tuple[DDHMCState, WarmupState], index: Array
        ) -> tuple[tuple[DDHMCState, WarmupState], DDHMCInfo]:
            state, warmup = carry
            key = jax.random.fold_in(rng_key, index)
            state, info, point = step(key, state, logdensity_fn, warmup.proposal)
            warmup = adapt(warmup, point, info, index, num_steps, target_acceptance_rate)
            return (state, warmup), info

        state = init(position, logdensity_fn)
        carry = state, start_warmup(cast_and_check(proposal, Layout(position)))
        (state, warmup), info = jax.lax.scan(learn, carry, jnp.arange(num_steps))
        return AdaptationResults(state, {"proposal": warmup.proposal}), info

    return AdaptationAlgorithm(run)


def check_target_acceptance(value: float, name: str) -> None:
    if not as_positive(name, value) < 1:
        raise ValueError(f"`{name}` must lie strictly between 0 and 1, but is {value}.")
