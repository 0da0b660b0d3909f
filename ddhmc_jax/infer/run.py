"""The way into the library's own loop, and a finished ``MCMC`` as a ``Result``."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC
from numpyro.primitives import Messenger

from ddhmc_jax._checks import as_count, as_positive
from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax.infer.compat import arguments_of
from ddhmc_jax.infer.kernel import DDHMC
from ddhmc_jax.infer.model import BoundModel
from ddhmc_jax.infer.prepare import options_for, search_model, trace_model
from ddhmc_jax.infer.state import ChainState
from ddhmc_jax.sampling import driver, logdensity
from ddhmc_jax.sampling.launch import Launch, Options
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.result import Result, as_result

MAX_CHAINS = 2**14


def sample(
    model: Any,
    *args: Any,
    seed: int = 0,
    num_chains: int = 4,
    min_ess: float = 1000,
    num_samples: int | None = None,
    **kwargs: Any,
) -> Result:
    """Run DDHMC in its own loop, on all cores, until there are enough effective draws.

    It stops once every site's bulk and tail effective sample size reaches ``min_ess`` and its
    R-hat is at most 1.01. If the budget runs out first, it raises a :class:`SamplingWarning`.
    Ctrl-C returns the draws so far. Other data of the same shape compile nothing, and a model
    that float32 cannot hold is computed in float64.

    Args:
        model: A NumPyro model; or one of the DDHMC kernels, which carries its options; or a log
            density, followed by a position and any options of :func:`find_proposal`.
        *args: The model's.
        seed: Seeds the search and the chains.
        num_chains: They share one search and one warm-up.
        min_ess: Of all the chains together.
        num_samples: Fixes the draws of each chain, in place of ``min_ess``.
        **kwargs: The model's.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model(y):
        ...     x = numpyro.sample("x", dist.Normal(0.5, 3.0))
        ...     numpyro.sample("y", dist.Normal(x**2, 0.5), obs=y)
        >>> x = dd.sample(model, 9.0, min_ess=4000).get_samples()["x"]
        >>> float((x > 0).mean().round(1))
        0.6
    """
    seed = as_count("seed", seed, 0)
    goal = driver.Goal(
        as_count("num_chains", num_chains, 1, MAX_CHAINS),
        as_positive("min_ess", min_ess),
        None if num_samples is None else as_count("num_samples", num_samples),
    )
    if is_traced(args, kwargs):
        raise TypeError(
            "`sample` steers from Python, so it cannot run inside `jax.jit` or `jax.vmap`. Call it "
            "in a plain loop, where it compiles only once."
        )
    if not isinstance(model, DDHMC) and _is_log_density(model, args, kwargs):
        return driver.run(partial(logdensity.prepare, model, *args, seed, **kwargs), [seed], goal)
    kernel = model if isinstance(model, DDHMC) else DDHMC(model)
    _refuse_kernel_options(kernel.model, kwargs)

    def prepare() -> tuple[Model, Options, Callable[[Options], tuple[Model, Launch]]]:
        traced = trace_model(BoundModel(kernel.model, args, kwargs))
        options = options_for(traced, kernel.settings)
        options = replace(options, plan=options.plan._replace(seed=[options.plan.seed, seed]))
        return traced.model, options, partial(search_model, traced)

    return driver.run(prepare, [seed], goal)


def _refuse_kernel_options(model: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    for name in kwargs.keys() & inspect.signature(DDHMC).parameters.keys():
        try:
            inspect.signature(model).bind_partial(**{name: None})
        except TypeError:
            raise TypeError(
                f"`{name}` is an option of the kernel, and `sample` passes other arguments to the "
                f"model. Write `dd.sample(dd.DDHMC(model, {name}=...), data)`."
            ) from None


def _is_log_density(function: Any, args: tuple, kwargs: dict[str, Any]) -> bool:
    """Whether it takes one position, and returns something without making a NumPyro site."""
    options = inspect.signature(logdensity.prepare).parameters
    if not callable(function) or len(args) != 1 or not kwargs.keys() <= options.keys():
        return False
    try:
        with _Stop():
            return jax.eval_shape(lambda position: function(position), *args) is not None
    except (_SiteError, TypeError):
        return False


class _SiteError(Exception):
    """The function is a NumPyro model."""


class _Stop(Messenger):
    def process_message(self, msg: Any) -> None:
        raise _SiteError


def kernel_of(mcmc: Any) -> DDHMC:
    kernel = getattr(mcmc, "sampler", None)
    if not isinstance(kernel, DDHMC):
        raise TypeError("`mcmc` must be a NumPyro `MCMC` whose kernel is `DDHMC`.")
    return kernel


@as_result.register
def _finished(mcmc: MCMC) -> Result:
    kernel, state = kernel_of(mcmc), mcmc.last_state
    if state is None or not np.any(np.asarray(state.i) > np.asarray(state.adapt_state.num_warmup)):
        raise ValueError("`mcmc` has no draws yet. Call `mcmc.run` first.")
    first = (0,) * np.ndim(state.i)
    state = jax.tree.map(lambda a: np.asarray(a)[first], state._replace(rng_key=None, i=state.i))
    served = kernel.history.get(state.fingerprint)
    model = (served and served.model) or _traced_again(mcmc, kernel, state)
    statistics = jax.device_get(mcmc.get_extra_fields(group_by_chain=True))
    samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    with jax.enable_x64(model.layout.dtype == np.float64):
        listed = served.start.launch.proposal.listed if served and served.start else ()
        proposal = state.adapt_state.warmup.proposal._replace(listed=listed)
        return Result.of(model.under(proposal.maps), proposal, samples, statistics)


def _traced_again(mcmc: MCMC, kernel: DDHMC, state: ChainState) -> Model:
    """After pickling, the run's arguments are all that is left of its model."""
    model = trace_model(BoundModel(kernel.model, *arguments_of(mcmc))).with_inverse()
    rows = tuple(a[None] for a in model.layout.split(state.z, np))
    logdensity = np.asarray(model.density.mapped("logdensity", rows))
    if not np.allclose(logdensity, -state.potential_energy, 1e-5, 1e-3):
        raise ValueError("The model or its data have changed since this run. Run it again.")
    return model
