"""A NumPyro model and its arguments as a log density over unconstrained values."""

import operator
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy

Model = Callable[..., Any]
Site = Mapping[str, Any]
Values = dict[str, Any]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


class BoundModel:
    """Nothing here runs the model eagerly, which would compile each operation on its own."""

    def __init__(self, model: Model, args: tuple, kwargs: Mapping[str, Any] | None) -> None:
        self.model, self.args, self.kwargs = model, args, dict(kwargs or {})

    def logdensity(self, z: Values) -> Float[Array, ""]:
        return -jnp.asarray(potential_energy(self.seeded(), self.args, self.kwargs, z))

    def constrain(self, z: Values) -> Values:
        """Replays the model, since a support may depend on another site in any way."""
        return constrain_fn(self.seeded(), self.args, self.kwargs, z, return_deterministic=True)

    @cached_property
    def compiled_constrain(self) -> Callable[[Values], Values]:
        return jax.jit(lambda z: self.constrain(z))

    def shares_data(self, other: "BoundModel") -> bool:
        """Whether the arguments are the very same objects."""
        (mine, layout), (theirs, other_layout) = (
            jax.tree.flatten((model.args, model.kwargs)) for model in (self, other)
        )
        return layout == other_layout and all(map(operator.is_, mine, theirs))

    def trace(
        self, substitute_fn: Callable[[Site], Any], rng_key: PRNGKeyArray | None = None
    ) -> dict[str, Site]:
        model = handlers.substitute(self.seeded(rng_key), substitute_fn=substitute_fn)
        return handlers.trace(model).get_trace(*self.args, **self.kwargs)

    def template(self, inspect: Callable[[dict[str, Site]], None]) -> Values:
        """Zeros in the shape of each latent site, once ``inspect`` has seen an abstract trace."""

        def prototype() -> Values:
            trace = self.trace(_any_value)
            inspect(trace)
            return unconstrained(trace)

        shapes = jax.eval_shape(prototype)
        return {name: np.zeros(like.shape, jnp.result_type(float)) for name, like in shapes.items()}

    def draw_start(self, rng_key: PRNGKeyArray) -> Values:
        return unconstrained(self.trace(_prior_draw, rng_key))

    def seeded(self, rng_key: PRNGKeyArray | None = None) -> Model:
        return handlers.seed(self.model, jax.random.key(0) if rng_key is None else rng_key)


def unconstrained(trace: dict[str, Site]) -> Values:
    return {
        name: biject_to(site["fn"].support).inv(site["value"])
        for name, site in trace.items()
        if is_latent(site)
    }


def _any_value(site: Site) -> Any:
    if is_latent(site) and not site["fn"].support.is_discrete:
        return init_to_uniform(site)
    return None


def _prior_draw(site: Site) -> Any:
    if not is_latent(site):
        return None
    try:
        return site["fn"](**site["kwargs"])
    except NotImplementedError:
        return init_to_uniform(site)
