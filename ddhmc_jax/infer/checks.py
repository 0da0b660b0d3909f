"""Errors that name the site at fault, raised before any sampling."""

import warnings

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro.distributions import biject_to
from numpyro.infer.util import compute_log_probs

from ddhmc_jax.infer.model import BoundModel, Site, Values, is_latent


def check_sites(trace: dict[str, Site]) -> None:
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"Plate '{name}' subsamples the data, so the density is random and no exact "
                "kernel applies. Remove `subsample_size`, or use NumPyro's HMCECS."
            )
        if is_latent(site):
            _check_latent(name, site["fn"])
    if not any(map(is_latent, trace.values())):
        raise ValueError("The model has no latent site to sample. Leave `obs=` off at least one.")


def _check_latent(name: str, distribution: dist.Distribution) -> None:
    base = distribution
    while isinstance(base, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        base = base.base_dist
    if isinstance(base, dist.Delta):
        raise ValueError(
            f"Site '{name}' is a Delta, which has no density. Use `numpyro.deterministic`."
        )
    if distribution.support.is_discrete:
        raise ValueError(f"Site '{name}' is discrete. Sum it out, as `MixtureSameFamily` does.")
    try:
        biject_to(distribution.support)
    except NotImplementedError:
        raise ValueError(
            f"Site '{name}' has the support {distribution.support}, which no transform maps to "
            "the real numbers. Reparameterise it, for example with `ProjectedNormalReparam`."
        ) from None


def explain_no_density(model: BoundModel, template: Values) -> str:
    """Name the sites whose terms are not finite at a few ordinary values."""
    rng = np.random.default_rng(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        terms = jax.jit(lambda z: _terms_and_slopes(model, z))
        tries = [
            terms(jax.tree.map(lambda a: rng.uniform(-2, 2, a.shape).astype(a.dtype), template))
            for _ in range(8)
        ]
    values, slopes, bad_data = jax.tree.map(lambda *rows: np.stack(rows), *tries)

    def at_fault(flags: dict[str, np.ndarray]) -> str:
        always = [name for name, flag in flags.items() if flag.all()]
        return ", ".join(f"'{name}'" for name in always or [n for n in flags if flags[n].any()])

    if names := at_fault(bad_data):
        return (
            f"The value observed at site {names} holds NaN or infinity. Drop those entries, or "
            "replace them with any valid value and hide them with `numpyro.handlers.mask`."
        )
    if names := at_fault({name: ~np.isfinite(value) for name, value in values.items()}):
        return (
            f"The density of site {names} is zero or NaN wherever it was tried. Check that its "
            "parameters hold no NaN and that its value lies in its support. If the density is "
            "positive only in a small region, pass a point there as `guesses=`."
        )
    if names := at_fault({name: ~np.isfinite(slope) for name, slope in slopes.items()}):
        return (
            f"The gradient of site {names} is not finite wherever it was tried. Look for NaN "
            "behind a mask or `where`, and for `sqrt`, `log` or a norm at zero."
        )
    return "No Gaussian fits any point that the search reached. Pass a typical draw as `guesses=`."


def _terms_and_slopes(model: BoundModel, z: Values) -> tuple[Values, Values, Values]:
    def terms(z: Values) -> tuple[Values, Values]:
        values = {name: value for name, value in model.constrain(z).items() if name in z}
        log_probs, trace = compute_log_probs(model.seeded(), model.args, model.kwargs, values)
        observed = (name for name in log_probs if name not in z)
        return log_probs, {name: ~jax.numpy.isfinite(trace[name]["value"]).all() for name in observed}

    log_probs, bad_data = terms(z)
    slopes = {
        name: sum(map(jax.numpy.sum, jax.grad(lambda z, name=name: terms(z)[0][name])(z).values()))
        for name in log_probs
    }
    return log_probs, slopes, bad_data
