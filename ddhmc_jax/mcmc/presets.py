"""DDHMC-Shape and DDHMC-Motion for BlackJAX: the one transition, with weights from data."""

from typing import TYPE_CHECKING, Any

from ddhmc_jax.mcmc.ddhmc import build_kernel, ddhmc, init
from ddhmc_jax.mcmc.density import LogDensity
from ddhmc_jax.mcmc.informed import guided
from ddhmc_jax.mcmc.proposal import Proposal

if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm


class _Motion:
    """DDHMC with clips proposed by their motion. See :func:`guided` for the arguments.

    ``build_kernel()`` is :func:`ddhmc`'s, and takes a guided proposal.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> form, motion = jnp.array([1.0, 0.0, 4.0]), jnp.array([0.0, 1.0, 5.0])
        >>> def logdensity(clip):
        ...     return -form[clip] - motion[clip]
        >>> found = dd.find_proposal(jax.random.key(0), logdensity, 0, ranges=range(3))
        >>> sampler = dd.ddhmc_motion(logdensity, found, -motion)
        >>> state, info = jax.jit(sampler.step)(jax.random.key(1), sampler.init(0))

    References:
        Sethi (2009), section 4.4.3, with the repairs that make it exact.
    """

    init = staticmethod(init)
    build_kernel = staticmethod(build_kernel)

    def __call__(
        self,
        logdensity_fn: LogDensity,
        proposal: Proposal,
        log_weights: Any,
        *,
        entry: Any = None,
    ) -> "SamplingAlgorithm":
        return ddhmc(logdensity_fn, guided(proposal, log_weights, entry=entry))


class _Shape:
    """DDHMC with clips proposed by their form, then screened. See :func:`guided`.

    The screen is usually the sum of the form's and the motion's log weights. ``build_kernel()`` is
    :func:`ddhmc`'s, and takes a guided proposal.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> form, motion = jnp.array([1.0, 0.0, 4.0]), jnp.array([0.0, 1.0, 5.0])
        >>> def logdensity(clip):
        ...     return -form[clip] - motion[clip]
        >>> found = dd.find_proposal(jax.random.key(0), logdensity, 0, ranges=range(3))
        >>> sampler = dd.ddhmc_shape(logdensity, found, -form, -form - motion)
        >>> state, info = jax.jit(sampler.step)(jax.random.key(1), sampler.init(0))

    References:
        Sethi (2009), section 4.4.1, with the repairs that make it exact.
    """

    init = staticmethod(init)
    build_kernel = staticmethod(build_kernel)

    def __call__(
        self,
        logdensity_fn: LogDensity,
        proposal: Proposal,
        log_weights: Any,
        log_screen: Any,
        *,
        entry: Any = None,
    ) -> "SamplingAlgorithm":
        return ddhmc(logdensity_fn, guided(proposal, log_weights, log_screen, entry))


ddhmc_motion = _Motion()
ddhmc_shape = _Shape()
