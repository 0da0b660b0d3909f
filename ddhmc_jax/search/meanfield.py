"""Mean-field variational inference, to find the mass where the peak lies far from it."""

import numpy as np
from jaxtyping import Float

from ddhmc_jax.mcmc.transports import Affine, diagonal
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.modes import ModeSet
from ddhmc_jax.search.starts import Starts

_MOMENTUM = 0.85
_FIRST_RATE, _RATE_RANGE, _RATE_CUT, _RATE_GROWTH = 0.2, (1e-3, 0.3), 0.6, 1.1
_SCALE_RATE = 0.1
_LARGEST_FORCE, _FASTEST_SHRINKING = 3.0, 4.0


def look_for_mass(starts: Starts, found: ModeSet, peaks: Rows, rng: np.random.Generator) -> Rows:
    """Add variational fits, unless a Gaussian at the first peak fits well. Return their means."""
    density, fitter, scale = starts.density, found.fitter, starts.scale
    top = fitter.refine(fitter.at_peak(peaks.take(0), 0.01 * scale), found.dense, -np.inf)
    if top.better.worst_non_gaussianity < config.NEARLY_GAUSSIAN:
        return peaks.take(slice(0))
    x = starts.screened(min(config.MEANFIELD_STARTS, density.width // 2)).x
    if not len(x):
        return peaks.take(slice(0))
    d = peaks.d[np.arange(len(x)) % peaks.size]
    transports = fit_meanfield(density, Rows(x, d), 0.1 * np.minimum(scale, 1), rng)
    fits = list(map(fitter.evaluate, transports, d))
    centers = Rows(np.stack([transport.center for transport in transports]), d)
    x, logdensities = lbfgs(density, centers, 1e-2 * scale)
    for index in np.argsort([-fit.elbo for fit in fits]):
        if np.isfinite(logdensities[index]):
            found.add_fit(fits[index], Rows(x[index], d[index]), float(logdensities[index]))
    return centers


def fit_meanfield(
    density: BatchedDensity,
    starts: Rows,
    scale: Float[np.ndarray, " dim"],
    rng: np.random.Generator,
) -> list[Affine]:
    """Ascend the ELBO of a diagonal Gaussian from each start, by natural gradients.

    A hierarchical model's peak lies down a funnel, and a Gaussian's entropy keeps it out of there.
    With g the gradient in z at antithetic draws, the mean follows ``E[g]`` with momentum, and the
    log scale follows ``1 - Var[g]`` (Khan and Lin 2017 give the family).
    """
    centers, scales = starts.x.copy(), np.tile(scale, (starts.size, 1))
    velocity, previous = np.zeros((2, *centers.shape))
    rate = np.full((starts.size, 1), _FIRST_RATE)
    pairs = max(density.width // (2 * starts.size), 1)
    d = np.tile(starts.d, (2 * pairs, 1))
    for step in range(config.MEANFIELD_STEPS):
        z = rng.standard_normal((pairs, *centers.shape))
        points = centers + scales * np.stack([z, -z])
        values, gradients = density(points.reshape(-1, density.dim), d)
        ahead, behind = gradients.reshape(points.shape) * scales
        valid = np.isfinite(values).reshape(-1, starts.size, 1).all(0)
        force = ((ahead + behind).mean(0) / 2).clip(-_LARGEST_FORCE, _LARGEST_FORCE)
        variance = ((ahead - behind) ** 2).mean(0) / 4
        growth = np.where(variance > 0, (1 - variance).clip(-_FASTEST_SHRINKING), 0)

        # The last third of the steps cool down. A draw of zero density turns the fit back.
        cooling = min(1.0, 3 * (1 - step / config.MEANFIELD_STEPS))
        scales *= np.exp(_SCALE_RATE * cooling * np.where(valid, growth, -2))
        overshot = (force * previous).sum(1) < -0.5 * (force**2).sum(1)
        rate = (rate * np.where(overshot[:, None], _RATE_CUT, _RATE_GROWTH)).clip(*_RATE_RANGE)
        velocity = np.where(valid, _MOMENTUM * velocity + cooling * rate * force, -0.5 * velocity)
        centers, previous = centers + scales * velocity, force
    return list(map(diagonal, centers, scales))
