"""Fit a chart to points and the gradients at them. Serves the search and warm-up alike."""

from typing import NamedTuple

from jaxtyping import Float

from ddhmc_jax.arrays import AnyArray
from ddhmc_jax.mcmc.chart import Chart, diagonal_chart

_LARGEST_LOG_STRETCH = 4.0


class Moments(NamedTuple):
    """Means and covariances of whitened points and gradients. One-dimensional means diagonal."""

    count: Float[AnyArray, ""]
    point_mean: Float[AnyArray, " dim"]
    gradient_mean: Float[AnyArray, " dim"]
    point_spread: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    gradient_spread: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    cross: Float[AnyArray, " dim"]


class Match(NamedTuple):
    """A better chart, in the old one's coordinates, and how far from Gaussian the target is.

    ``misfit`` is the mean square of the force that the chart leaves unexplained, summed over
    dimensions. ``worst_misfit`` is that of the worst single coordinate. ``variances`` are the
    points' in the new chart, which exceed one where the target is not Gaussian.
    """

    chart: Chart
    misfit: Float[AnyArray, ""]
    worst_misfit: Float[AnyArray, ""]
    variances: Float[AnyArray, " dim"] | float = 1.0


def match_gaussian(moments: Moments, ridge: float | Float[AnyArray, ""]) -> Match:
    """Find the chart in which points and gradients have the same covariance.

    That minimises the Fisher divergence from a standard normal. It is exact for a Gaussian
    target from any ``dim + 1`` points, so its noise grows only with the misfit.
    """
    xp = moments.cross.__array_namespace__()
    dense = moments.point_spread.ndim == 2
    spreads = moments.point_spread, moments.gradient_spread
    point_var, gradient_var = ((xp.diagonal(s) if dense else s) + 1e-30 for s in spreads)
    # Where the density is flat, as for a masked site, no width is better than another.
    flat = xp.where(gradient_var > 2e-30, 0, point_var)
    gradient_var = gradient_var + flat
    scale = xp.exp(_limit(xp.log(point_var / gradient_var) / 4))
    balanced_var = xp.sqrt(point_var) * xp.sqrt(gradient_var)
    explained = xp.maximum(-moments.cross, 1e-3 * balanced_var)
    center = moments.point_mean + scale**2 * moments.gradient_mean
    chart = diagonal_chart(center, scale)
    misfits = 2 * (balanced_var / explained - 1)
    if not dense:
        misfit = 2 * scale.size * (balanced_var.sum() / explained.sum() - 1)
        return Match(chart, misfit, misfits.max(), balanced_var)

    pairs = scale[:, None] * scale
    padding = xp.diag(ridge * balanced_var)
    factor = xp.linalg.cholesky(moments.point_spread / pairs + padding)
    gradient_spread = moments.gradient_spread * pairs + padding + xp.diag(flat)
    products, axes = xp.linalg.eigh(factor.T @ gradient_spread @ factor)
    products = xp.sqrt(xp.maximum(products, 1e-20))
    axes = factor @ axes
    variances, axes = xp.linalg.eigh((axes / products) @ axes.T)
    misfit = 2 * scale.size * xp.maximum(products.sum() / (explained.sum() + padding.sum()) - 1, 0)

    # Stretches that sampling noise alone would produce are left out.
    log_sd = xp.log(xp.maximum(variances, 1e-20)) / 2
    worst = xp.minimum(misfits.max(), misfit)
    noise = misfit * (1 + worst) / (2 * moments.count)
    log_sd = _limit(xp.sign(log_sd) * xp.sqrt(xp.maximum(log_sd**2 - noise, 0)))
    root = scale[:, None] * ((axes * xp.exp(log_sd)) @ axes.T)
    inverse_root = ((axes * xp.exp(-log_sd)) @ axes.T) / scale
    center = moments.point_mean + root @ (moments.gradient_mean @ root)
    chart = Chart(center, root, inverse_root, chart.log_det + log_sd.sum())
    variances = xp.sum((inverse_root @ moments.point_spread) * inverse_root, axis=1)
    return Match(chart, misfit, worst, variances)


def _limit(log_stretch: AnyArray) -> AnyArray:
    return log_stretch.clip(-_LARGEST_LOG_STRETCH, _LARGEST_LOG_STRETCH)
