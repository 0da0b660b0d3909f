"""A NumPyro model and its arguments as a log density over unconstrained values."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer import init_to_uniform
from numpyro.infer.util import _unconstrain_reparam

from ddhmc_jax._jax.compat import Tracer
from ddhmc_jax.mcmc.density import check_size

Model = Callable[..., Any]
Site = Mapping[str, Any]
Trace = dict[str, Site]
Values = dict[str, Any]


class Latents(NamedTuple):
    """Zeros in the unconstrained shape of each latent site, and each discrete one's range."""

    template: Values
    ranges: dict[str, range | None]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_discrete(site: Site) -> bool:
    return is_latent(site) and site["fn"].support.is_discrete


class BoundModel:
    """Nothing here runs the model eagerly, which would compile each operation on its own."""

    def __init__(self, model: Model, args: tuple, kwargs: Mapping[str, Any] | None) -> None:
        self.model, self.args, self.kwargs = model, args, dict(kwargs or {})

    def log_terms(self, z: Values) -> dict[str, Float[Array, "..."]]:
        """The log density, unsummed, so that independent discrete entries can be told apart."""
        trace = self.trace_at(z)
        return {name: _log_terms(site) for name, site in trace.items() if site["type"] == "sample"}

    def constrain(self, z: Values, rng_key: PRNGKeyArray | None = None) -> Values:
        """Replays the model, since a support may depend on another site in any way."""
        trace = self.trace_at(z, rng_key)
        return {n: s["value"] for n, s in trace.items() if n in z or s["type"] == "deterministic"}

    def unconstrain(self, values: Values) -> Values:
        return _unconstrained(self.trace(lambda site: values.get(site["name"])))

    def draw_start(self, rng_key: PRNGKeyArray) -> Values:
        return _unconstrained(self.trace(_prior_draw, rng_key))

    def latents(self, inspect: Callable[[Site], None]) -> Latents:
        """``inspect`` sees each site of an abstract trace before it gets a value."""
        ranges = {}

        def prototype() -> Values:
            trace = self.trace(lambda site: inspect(site) or _any_value(site))
            ranges.update({name: _range(site) for name, site in trace.items() if is_latent(site)})
            return _unconstrained(trace)

        shapes = jax.eval_shape(prototype)
        check_size(shapes)
        return Latents({name: np.zeros(a.shape, a.dtype) for name, a in shapes.items()}, ranges)

    def shares_data(self, other: "BoundModel") -> bool:
        """Whether the arguments are the very same objects."""
        (mine, layout), (theirs, other_layout) = (
            jax.tree.flatten((model.args, model.kwargs)) for model in (self, other)
        )
        return layout == other_layout and all(map(operator.is_, mine, theirs))

    def trace_at(self, z: Values, rng_key: PRNGKeyArray | None = None) -> Trace:
        return self.trace(partial(_value_at, z), rng_key)

    def trace(self, value_of: Callable[[Site], Any], rng_key: PRNGKeyArray | None = None) -> Trace:
        seeded = handlers.seed(self.model, jax.random.key(0) if rng_key is None else rng_key)
        model = handlers.substitute(seeded, substitute_fn=value_of)
        kwargs = {name: _snapshot(value) for name, value in self.kwargs.items()}
        return dict(handlers.trace(model).get_trace(*map(_snapshot, self.args), **kwargs))


def unwrapped(distribution: Any) -> list[Any]:
    """The distribution, and those inside its expansions, masks and ``to_event`` calls."""
    wrappers = dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution
    inner = unwrapped(distribution.base_dist) if issubclass(type(distribution), wrappers) else []
    return [distribution, *inner]


def _snapshot(argument: Any) -> Any:
    """JAX remembers a NumPy array by its identity, and would miss a change in place."""
    return argument.copy() if type(argument) is np.ndarray else argument


def _value_at(z: Values, site: Site) -> Any:
    if site["name"] not in z:
        return _prior_draw(site)
    return z[site["name"]] if is_discrete(site) else _unconstrain_reparam(z, site)


def _log_terms(site: Site) -> Float[Array, "..."]:
    distribution, value, scale = site["fn"], site["value"], site["scale"]
    # Support checks treat a NumPy value with NumPy, which fails if a bound is another site.
    value = jnp.asarray(value) if isinstance(value, np.ndarray | np.generic) else value
    if site["intermediates"]:
        terms = distribution.log_prob(value, site["intermediates"])
    else:
        while isinstance(distribution, dist.Independent) and not np.shape(scale):
            distribution = distribution.base_dist
        terms = distribution.log_prob(value)
    terms = jnp.asarray(terms if scale is None else scale * terms)
    if not is_discrete(site):
        return terms
    support: Any = distribution.support
    return jnp.where(support.check(value), terms, -jnp.inf)


def _unconstrained(trace: Trace) -> Values:
    def inverse(site: Site) -> Array:
        if is_discrete(site):
            return jnp.asarray(site["value"], int)
        return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]), float)

    return {name: inverse(site) for name, site in trace.items() if is_latent(site)}


def _range(site: Site) -> range | None:
    """None unless the bounds are plain numbers, which cannot depend on another site."""
    support = unwrapped(site["fn"])[-1].support
    if support == constraints.boolean:
        return range(2)
    if isinstance(support, constraints.integer_interval):
        low, high = support.lower_bound, support.upper_bound
        if not isinstance(low, Tracer) and not isinstance(high, Tracer):
            return range(int(np.min(np.asarray(low))), int(np.max(np.asarray(high))) + 1)
    return None


def _any_value(site: Site) -> Any:
    if is_discrete(site):
        return jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]), int)
    return init_to_uniform(site) if is_latent(site) else None


def _prior_draw(site: Site) -> Any:
    if not is_latent(site):
        return None
    try:
        return site["fn"](**site["kwargs"])
    except NotImplementedError:
        return _any_value(site)
