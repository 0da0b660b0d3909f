"""Fit a transport to points and the gradients at them. Serves the search and warm-up alike."""

from typing import NamedTuple

from jaxtyping import Float

from ddhmc_jax._jax.compat import AnyArray
from ddhmc_jax.mcmc.transports import Affine, diagonal

_LARGEST_LOG_STRETCH = 4.0


class Moments(NamedTuple):
    """Means and covariances of whitened points and gradients. One-dimensional means diagonal."""

    count: Float[AnyArray, ""]
    point_mean: Float[AnyArray, " dim"]
    gradient_mean: Float[AnyArray, " dim"]
    point_cov: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    gradient_cov: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    cross: Float[AnyArray, " dim"]


class GaussianFit(NamedTuple):
    """A better transport, in the old one's coordinates, and how far from Gaussian the target is.

    ``non_gaussianity`` is the mean square of the force that the transport leaves unexplained, summed over
    dimensions. ``worst_non_gaussianity`` is that of the worst single coordinate. ``variances`` are the
    points' in the new transport, which exceed one where the target is not Gaussian.
    """

    transport: Affine
    non_gaussianity: Float[AnyArray, ""]
    worst_non_gaussianity: Float[AnyArray, ""]
    variances: Float[AnyArray, " dim"] | float = 1.0


def fit_gaussian(moments: Moments, ridge: float | Float[AnyArray, ""]) -> GaussianFit:
    """Find the transport in which points and gradients have the same covariance.

    That minimises the Fisher divergence from a standard normal. It is exact for a Gaussian
    target from any ``dim + 1`` points, so its noise grows only with the non_gaussianity.
    """
    xp = moments.cross.__array_namespace__()
    dense = moments.point_cov.ndim == 2
    spreads = moments.point_cov, moments.gradient_cov
    point_var, gradient_var = ((xp.diagonal(s) if dense else s) + 1e-30 for s in spreads)
    # Where the density is flat, as for a masked site, no width is better than another.
    flat = xp.where(gradient_var > 2e-30, 0, point_var)
    gradient_var = gradient_var + flat
    scale = xp.exp(_limit(xp.log(point_var / gradient_var) / 4))
    balanced_var = xp.sqrt(point_var) * xp.sqrt(gradient_var)
    explained = xp.maximum(-moments.cross, 1e-3 * balanced_var)
    center = moments.point_mean + scale**2 * moments.gradient_mean
    transport = diagonal(center, scale)
    misfits = 2 * (balanced_var / explained - 1)
    if not dense:
        non_gaussianity = 2 * scale.size * (balanced_var.sum() / explained.sum() - 1)
        return GaussianFit(transport, non_gaussianity, misfits.max(), balanced_var)

    pairs = scale[:, None] * scale
    padding = xp.diag(ridge * balanced_var)
    factor = xp.linalg.cholesky(moments.point_cov / pairs + padding)
    gradient_cov = moments.gradient_cov * pairs + padding + xp.diag(flat)
    products, axes = xp.linalg.eigh(factor.T @ gradient_cov @ factor)
    products = xp.sqrt(xp.maximum(products, 1e-20))
    axes = factor @ axes
    variances, axes = xp.linalg.eigh((axes / products) @ axes.T)
    non_gaussianity = (
        2 * scale.size * xp.maximum(products.sum() / (explained.sum() + padding.sum()) - 1, 0)
    )

    # Stretches that sampling noise alone would produce are left out.
    log_sd = xp.log(xp.maximum(variances, 1e-20)) / 2
    worst = xp.minimum(misfits.max(), non_gaussianity)
    noise = non_gaussianity * (1 + worst) / (2 * moments.count)
    log_sd = _limit(xp.sign(log_sd) * xp.sqrt(xp.maximum(log_sd**2 - noise, 0)))
    inverse_scale = ((axes * xp.exp(-log_sd)) @ axes.T) / scale
    scale = scale[:, None] * ((axes * xp.exp(log_sd)) @ axes.T)
    center = moments.point_mean + scale @ (moments.gradient_mean @ scale)
    transport = Affine(center, scale, inverse_scale, transport.log_det + log_sd.sum())
    variances = xp.sum((inverse_scale @ moments.point_cov) * inverse_scale, axis=1)
    return GaussianFit(transport, non_gaussianity, worst, variances)


def _limit(log_stretch: AnyArray) -> AnyArray:
    return log_stretch.clip(-_LARGEST_LOG_STRETCH, _LARGEST_LOG_STRETCH)
