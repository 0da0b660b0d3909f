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

from ddhmc_jax._jax.compat import Tracer
from ddhmc_jax._jax.program import Program
from ddhmc_jax.infer.compat import Inspect, unconstrained_value
from ddhmc_jax.mcmc.density import Layout, check_size, trace_density

ModelFunction = Callable[..., Any]
Site = Mapping[str, Any]
Trace = dict[str, Site]
Values = dict[str, Any]

_NORMAL = dist.Normal | dist.MultivariateNormal | dist.LogNormal
_LOCATION_SCALE = dist.StudentT | dist.Cauchy | dist.Laplace | dist.Logistic | dist.Gumbel


class Latents(NamedTuple):
    """What an abstract trace shows.

    Attributes:
        template: Zeros in the unconstrained shape of each latent site.
        ranges: Each discrete one's values.
        improper: Those whose priors are flat, or masked in any part.
        plates: The plates of every site.
    """

    template: Values
    ranges: dict[str, range | None]
    improper: tuple[str, ...]
    plates: dict[str, dict[str, tuple[int, int]]]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_discrete(site: Site) -> bool:
    return is_latent(site) and site["fn"].support.is_discrete


class BoundModel:
    """Nothing here runs the model eagerly, which would compile each operation on its own."""

    def __init__(self, model: ModelFunction, args: tuple, kwargs: Mapping[str, Any] | None) -> None:
        self.model, self.args, self.kwargs = model, args, dict(kwargs or {})

    def density(self, layout: Layout) -> Program:
        return trace_density(layout, self.evaluate)

    def evaluate(self, z: Values, rng_key: PRNGKeyArray | None = None) -> dict[str, Any]:
        """The log density's terms, unsummed so that independent entries can be told apart.

        Also the latent and deterministic values, and the observed ones. The model is replayed for
        them, since a support may depend on another site in any way.
        """
        trace, _ = self.trace(partial(_value_at, z), rng_key)
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        terms = {name: _log_terms(site) for name, site in samples.items()}
        priors = [terms[name] for site in z for name in (site, f"_{site}_log_det") if name in terms]
        gaussian = [gaussian_term(trace[name], terms) for name in sorted(z)]
        normals = [
            terms[name].sum()
            for name, site in samples.items()
            if site["is_observed"] and isinstance(unwrapped(site["fn"])[-1], _NORMAL)
        ]
        return {
            "terms": terms,
            "log_prior": sum(term.sum() for term in priors),
            "gaussian_sites": gaussian,
            "gaussian": jnp.array(gaussian, float),
            **({"conjugate": jnp.array([*gaussian, sum(normals)], float)} if normals else {}),
            "values": {
                n: s["value"] for n, s in trace.items() if n in z or s["type"] == "deterministic"
            },
            "observed": {
                name: site["value"]
                for name, site in samples.items()
                if site["is_observed"] and not site["infer"].get("is_auxiliary")
            },
        }

    def constrain(self, z: Values, rng_key: PRNGKeyArray | None = None) -> Values:
        return self.evaluate(z, rng_key)["values"]

    def unconstrain(self, values: Values) -> Values:
        backward: set[str] = set()

        def given(site: Site) -> Any:
            value = values.get(site["name"])
            return value[::-1] if site["name"] in backward and value is not None else value

        return _unconstrained(*self.trace(given, backward=backward))

    def draw_start(self, rng_key: PRNGKeyArray) -> Values:
        return _unconstrained(*self.trace(_prior_draw, rng_key))

    def latents(self, inspect: Callable[[Site], None], is_flat: Callable[[Site], bool]) -> Latents:
        """``inspect`` sees each site of an abstract trace before it gets a value."""
        ranges, plates, improper = {}, {}, set()

        def visit(site: Site) -> None:
            inspect(site)
            if is_latent(site) and is_flat(site):
                improper.add(site["name"])

        def prototype() -> Values:
            trace, backward = self.trace(_any_value, visit=visit)
            ranges.update({name: _range(site) for name, site in trace.items() if is_latent(site)})
            plates.update({name: _plates(site) for name, site in trace.items()})
            return _unconstrained(trace, backward)

        shapes = jax.eval_shape(prototype)
        check_size(shapes)
        template = {name: np.zeros(a.shape, a.dtype) for name, a in shapes.items()}
        return Latents(template, ranges, tuple(sorted(improper)), plates)

    def shares_data(self, other: "BoundModel") -> bool:
        """Whether the arguments are the very same objects."""
        (mine, layout), (theirs, other_layout) = (
            jax.tree.flatten((model.args, model.kwargs)) for model in (self, other)
        )
        return layout == other_layout and all(map(operator.is_, mine, theirs))

    def trace(
        self,
        value_of: Callable[[Site], Any],
        rng_key: PRNGKeyArray | None = None,
        visit: Callable[[Site], None] = lambda site: None,
        backward: set[str] | None = None,
    ) -> tuple[Trace, set[str]]:
        """Also the sites in a reversed ``scan``, which reports them last step first."""
        backward = set() if backward is None else backward

        def value(site: Site) -> Any:
            visit(site)
            return value_of(site)

        def note(site: Site, reverse: bool) -> None:
            if site["type"] == "plate":
                visit(site)
            elif reverse and site["type"] == "sample":
                backward.add(site["name"])

        key = jax.random.key(0) if rng_key is None else rng_key
        model = handlers.substitute(
            handlers.seed(Inspect(self.model, note), key), substitute_fn=value
        )
        return dict(handlers.trace(model).get_trace(*self.args, **self.kwargs)), backward


def unwrapped(distribution: Any) -> list[Any]:
    """The distribution, and those inside its expansions, masks and ``to_event`` calls."""
    wrappers = dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution
    inner = unwrapped(distribution.base_dist) if issubclass(type(distribution), wrappers) else []
    return [distribution, *inner]


def gaussian_term(site: Site, terms: Values) -> Any:
    """The site's log prior if it may be Gaussian once unconstrained, and otherwise zero.

    Another location-scale prior gives that of the normal with its location and scale.
    """
    name, prior = site["name"], unwrapped(site["fn"])[-1]
    if isinstance(prior, _LOCATION_SCALE):
        return -0.5 * jnp.sum(((site["value"] - prior.loc) / prior.scale) ** 2)
    support = prior.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support is not constraints.real and not isinstance(prior, dist.LogNormal):
        return 0.0
    return terms[name].sum() + jnp.sum(terms.get(f"_{name}_log_det", 0.0))


def _plates(site: Site) -> dict[str, tuple[int, int]]:
    """Each plate's axis and size. Axes count from the right, since ``scan`` adds to the left."""
    events = getattr(site.get("fn"), "event_dim", 0)
    frames = [frame for frame in site.get("cond_indep_stack", ()) if frame.dim is not None]
    return {frame.name: (frame.dim - events, frame.size) for frame in frames}


def _value_at(z: Values, site: Site) -> Any:
    if site["name"] not in z:
        return _prior_draw(site)
    return z[site["name"]] if is_discrete(site) else unconstrained_value(z, site)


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


def _unconstrained(trace: Trace, backward: set[str]) -> Values:
    def inverse(site: Site) -> Array:
        if is_discrete(site):
            return jnp.asarray(site["value"], int)
        return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]), float)

    z = {name: inverse(site) for name, site in trace.items() if is_latent(site)}
    return z | {name: z[name][::-1] for name in backward & z.keys()}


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
