"""Fit a preconditioner to points and their gradients. Serves the search and warm-up alike."""

from typing import NamedTuple

import jax
from jaxtyping import Float

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import choose
from ddhmc_jax.adaptation import config
from ddhmc_jax.adaptation.step_size import tuning_for
from ddhmc_jax.mcmc.proposal import Tuning
from ddhmc_jax.mcmc.transports import Affine, diagonal

_TINY = 1e-30


class Moments(NamedTuple):
    """Of points and gradients in z. A one-dimensional covariance is a diagonal.

    ``cross`` is each coordinate's covariance with its own gradient, which is -1 at draws.
    """

    count: Float[AnyArray, ""]
    point_mean: Float[AnyArray, " dim"]
    gradient_mean: Float[AnyArray, " dim"]
    point_cov: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    gradient_cov: Float[AnyArray, "dim dim"] | Float[AnyArray, " dim"]
    cross: Float[AnyArray, " dim"]


class GaussianFit(NamedTuple):
    """A better transport, in the old one's z, and how far from Gaussian the target is.

    Attributes:
        non_gaussianity: The Fisher divergence ``E|∇log π(z) + z|²`` that remains.
        worst_non_gaussianity: The same for the worst single coordinate.
        variances: The points' in the new z. They exceed one where the target is not Gaussian.
    """

    transport: Affine
    non_gaussianity: Float[AnyArray, ""]
    worst_non_gaussianity: Float[AnyArray, ""]
    variances: Float[AnyArray, " dim"] | float = 1.0


def moments_of(
    z: Float[AnyArray, "draws dim"], gradients: Float[AnyArray, "draws dim"], is_dense: bool
) -> Moments:
    means = z.mean(0), gradients.mean(0)
    z, gradients = z - means[0], gradients - means[1]
    of_z, of_gradients = (a.T @ a / len(z) if is_dense else (a**2).mean(0) for a in (z, gradients))
    return Moments(len(z), *means, of_z, of_gradients, (z * gradients).mean(0))


def observe(
    moments: Moments,
    transport: Affine,
    tuning: Tuning,
    x: Float[AnyArray, "draws dim"],
    gradients: Float[AnyArray, "draws dim"],
) -> Moments:
    """Add draws to a component's moments (Chan, Golub and LeVeque 1983)."""
    xp, is_dense = namespace(moments, x), moments.point_cov.ndim == 2
    reach = xp.where(tuning.uses_nuts & (moments.count > 0), config.FURTHEST_DRAW, xp.inf)
    z = transport.inverse(x).clip(moments.point_mean - reach, moments.point_mean + reach)
    new = moments_of(z, transport.pullback(gradients), is_dense)
    count = moments.count + new.count
    share = new.count / count
    dz, dg = new.point_mean - moments.point_mean, new.gradient_mean - moments.gradient_mean
    square = xp.outer if is_dense else xp.multiply
    between = square(dz, dz), square(dg, dg), dz * dg
    spreads = (
        (1 - share) * (old + share * gap) + share * added
        for old, added, gap in zip(moments[3:], new[3:], between, strict=True)
    )
    means = moments.point_mean + share * dz, moments.gradient_mean + share * dg
    return Moments(count, *means, *spreads)


def fit_gaussian(moments: Moments, ridge: float | Float[AnyArray, ""]) -> GaussianFit:
    """Minimise the Fisher divergence from a standard normal, as nutpie does (Seyboldt et al.).

    With ``A`` the covariance of the points and ``B`` that of the gradients, the covariance ``Σ``
    solves ``Σ B Σ = A``, and the mean is ``mean(z) + Σ mean(gradient)``. That is exact for a
    Gaussian target from any ``dim + 1`` points, so its noise grows only with the non-Gaussianity.
    """
    xp, is_dense = namespace(moments), moments.point_cov.ndim == 2
    covariances = moments.point_cov, moments.gradient_cov
    point_var, gradient_var = ((xp.diagonal(c) if is_dense else c) + _TINY for c in covariances)
    # Where the density is flat, as for a masked site, no width is better than another.
    flat = xp.where(gradient_var > 2 * _TINY, 0, point_var)
    gradient_var = gradient_var + flat

    # The diagonal solution, under which points and gradients have the same variance.
    widths = xp.exp(_limit(xp.log(point_var / gradient_var) / 4))
    balanced = xp.sqrt(point_var) * xp.sqrt(gradient_var)
    explained = xp.maximum(-moments.cross, 1e-3 * balanced)
    by_coordinate = 2 * (balanced / explained - 1)
    start = diagonal(moments.point_mean + widths**2 * moments.gradient_mean, widths)
    if not is_dense:
        divergence = 2 * widths.size * (balanced.sum() / explained.sum() - 1)
        return GaussianFit(start, divergence, by_coordinate.max(), balanced)

    # With A = F Fᵀ and Fᵀ B F = V diag(s²) Vᵀ, the solution is Σ = F V diag(1/s) Vᵀ Fᵀ.
    pairs, padding = widths[:, None] * widths, xp.diag(ridge * balanced)
    factor = xp.linalg.cholesky(moments.point_cov / pairs + padding)
    gradient_cov = moments.gradient_cov * pairs + padding + xp.diag(flat)
    squares, rotation = xp.linalg.eigh(factor.T @ gradient_cov @ factor)
    singular, rotated = xp.sqrt(xp.maximum(squares, 1e-20)), factor @ rotation
    variances, axes = xp.linalg.eigh((rotated / singular) @ rotated.T)
    excess = singular.sum() / (explained.sum() + padding.sum()) - 1
    divergence = 2 * widths.size * xp.maximum(excess, 0)
    worst = xp.minimum(by_coordinate.max(), divergence)

    # Each log stretch is shrunk by the variance that sampling noise alone would give it.
    log_sd = xp.log(xp.maximum(variances, 1e-20)) / 2
    noise = divergence * (1 + worst) / (2 * moments.count)
    log_sd = _limit(xp.sign(log_sd) * xp.sqrt(xp.maximum(log_sd**2 - noise, 0)))
    scale = widths[:, None] * ((axes * xp.exp(log_sd)) @ axes.T)
    inverse_scale = ((axes * xp.exp(-log_sd)) @ axes.T) / widths
    center = moments.point_mean + scale @ (moments.gradient_mean @ scale)
    return GaussianFit(
        Affine(center, scale, inverse_scale, start.log_det + log_sd.sum()),
        divergence,
        worst,
        xp.sum((inverse_scale @ moments.point_cov) * inverse_scale, axis=1),
    )


def refit(transport: Affine, tuning: Tuning, moments: Moments) -> tuple[Affine, Tuning]:
    """A component's transport and kind of move, from a window of its draws."""
    xp = namespace(moments)
    with jax.default_matmul_precision("highest"):
        # At a wall the gradient has a mean and hardly varies, which would pass for a vast width.
        push = xp.where(tuning.uses_nuts, moments.gradient_mean, 0)
        push = xp.outer(push, push) if moments.gradient_cov.ndim == 2 else push**2
        moments = moments._replace(gradient_cov=moments.gradient_cov + push)
        fit = fit_gaussian(moments, ridge=2 / moments.count + 1e-3)
        retuned = tuning_for(fit.non_gaussianity, fit.worst_non_gaussianity, tuning.step_size)
        stays = tuning.uses_nuts & (moments.count > config.TRUSTED_WINDOW)
        uses_nuts = retuned.uses_nuts | stays | (tuning.step_size < config.SMALLEST_SPLIT_STEP)
        # Far from a Gaussian, gradients understate the distance that NUTS has to cover.
        widths = xp.where(uses_nuts, xp.sqrt(xp.maximum(fit.variances, 1)), 1)
        center = xp.where(uses_nuts, moments.point_mean, fit.transport.center)
        change = fit.transport._replace(center=center).compose(diagonal(0 * widths, widths))
        refitted = transport.compose(change)
    usable = xp.isfinite(refitted.center.sum() + refitted.log_det + fit.non_gaussianity)
    return choose(usable, (refitted, retuned._replace(uses_nuts=uses_nuts)), (transport, tuning))


def _limit(log_stretch: AnyArray) -> AnyArray:
    return log_stretch.clip(-config.LARGEST_LOG_STRETCH, config.LARGEST_LOG_STRETCH)
