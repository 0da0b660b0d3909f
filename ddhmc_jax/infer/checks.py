"""Errors that name the site at fault, raised before any sampling."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro.distributions import biject_to, constraints

from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax.infer.compat import mask_of
from ddhmc_jax.infer.model import BoundModel, Latents, Site, Values, is_latent, unwrapped


def checked_latents(model: BoundModel) -> Latents:
    try:
        latents = model.latents(_check_site, _is_improper)
    except jax.errors.ConcretizationTypeError as error:
        error.add_note(
            "A sampled value is an array that JAX traces, even for a discrete site. Use "
            "`jnp.where` in place of `if`, and index JAX arrays rather than lists."
        )
        raise
    if not latents.template:
        raise ValueError("The model has no latent site to sample. Leave `obs=` off at least one.")
    return latents


def _check_site(site: Site) -> None:
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise ValueError(
            f"Plate '{name}' subsamples the data, so the density is random and no exact "
            "kernel applies. Remove `subsample_size`, or use NumPyro's HMCECS."
        )
    if not is_latent(site):
        return
    base = unwrapped(site["fn"])[-1]
    if isinstance(base, dist.Delta):
        raise ValueError(
            f"Site '{name}' is a Delta, which has no density. Use `numpyro.deterministic`."
        )
    if isinstance(base.support, constraints.multinomial):
        raise ValueError(
            f"The counts of site '{name}' must keep their sum, so none can change alone. Write it "
            "as one Categorical for each trial, or as a chain of Binomials."
        )
    if not base.support.is_discrete:
        try:
            biject_to(base.support)
        except NotImplementedError:
            raise ValueError(
                f"Site '{name}' has the support {base.support}, which no transform maps to the "
                "real numbers. Reparameterise it, for example with `ProjectedNormalReparam`."
            ) from None


def explain_no_density(model: BoundModel, latents: Latents) -> str:
    """Name the sites whose terms are not finite at a few ordinary values."""
    template = latents.template

    def attempt(key: jax.Array) -> tuple[Values, Values, Values]:
        drawn = model.draw_start(key)
        real = {name: jnp.tanh(z) for name, z in drawn.items() if template[name].dtype.kind == "f"}

        def totals(real: Values) -> Values:
            return jax.tree.map(jnp.sum, model.evaluate(drawn | real)["terms"])

        def slope(name: str) -> jax.Array:
            gradient = jax.grad(lambda real: jnp.asarray(totals(real)[name], float))(real)
            return sum(map(jnp.sum, gradient.values()), jnp.zeros(()))

        values = totals(real)
        data = jax.tree.map(jnp.sum, model.evaluate(drawn | real)["observed"])
        return data, values, {name: slope(name) for name in values}

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data, values, slopes = jax.jit(jax.vmap(attempt))(jax.random.split(jax.random.key(0), 8))

    def at_fault(tries: Values) -> str:
        bad = {name: ~np.isfinite(found) for name, found in tries.items()}
        always = [name for name in bad if bad[name].all()]
        return ", ".join(f"'{name}'" for name in always or [n for n in bad if bad[n].any()])

    if names := at_fault(data):
        return (
            f"The value observed at site {names} holds NaN or infinity. Drop those entries, or "
            "replace them with any valid value and hide them with `numpyro.handlers.mask`."
        )
    if names := at_fault(values):
        return (
            f"The density of site {names} is zero or NaN wherever it was tried. Check that its "
            "parameters hold no NaN and that its value lies in its support. If the density is "
            "positive only in a small region, pass a point there as `guesses=`."
        )
    if names := at_fault(slopes):
        return (
            f"The gradient of site {names} is not finite wherever it was tried. Look for NaN "
            "behind a mask or `where`, and for `sqrt`, `log` or a norm at zero."
        )
    suspects = list(latents.improper or template)
    return (
        "Wherever the search went, the density kept rising or was lost in rounding. The posterior "
        f"may be improper: check the priors of {suspects}. Otherwise call `numpyro.enable_x64()`, "
        "or pass a typical draw as `guesses=`."
    )


def _is_improper(site: Site) -> bool:
    """Whether any distribution that the prior is built from is flat, or masked in any part."""

    def is_flat(layer: Any) -> bool:
        mask = mask_of(layer) if isinstance(layer, dist.MaskedDistribution) else True
        if is_traced(mask) or not np.all(np.asarray(mask)):
            return True
        parts = jax.tree.leaves(list(vars(layer).values()), is_leaf=_is_distribution)
        inner = filter(_is_distribution, parts)
        return isinstance(layer, dist.ImproperUniform) or any(map(is_flat, inner))

    return is_flat(site["fn"])


def _is_distribution(value: object) -> bool:
    return isinstance(value, dist.Distribution)
