"""Correlations in many dimensions, from a few products with the Hessian."""

import numpy as np

from ddhmc_jax.adaptation.metric import fit_gaussian, moments_of
from ddhmc_jax.mcmc.reparameterisation import LowRank
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity
from ddhmc_jax.search.gaussian_fit import Fit

_BLOCK, _PROBES = 8, 16


def fit_low_rank(density: BatchedDensity, fit: Fit, rng: np.random.Generator) -> LowRank | None:
    """Stretch the directions whose curvature stands out, if that makes a Gaussian fit far better.

    They are the Ritz vectors of a block Krylov space (Golub and Underwood 1977), under a diagonal
    fit. Products with the Hessian are differences of gradients.
    """
    center, widths = fit.transport.center, fit.transport.scale

    def gradients(z: np.ndarray) -> np.ndarray:
        return density(center + widths * z, fit.d)[1] * widths

    basis, images = np.zeros((2, 0, density.dim))
    block = rng.normal(size=(_BLOCK, density.dim))
    while len(basis) < min(
        config.KRYLOV_SIZE, config.KRYLOV_NUMBERS // density.dim, density.dim / 2
    ):
        block = np.linalg.qr(np.concatenate([basis, block]).T).Q.T[len(basis) :]
        basis, block = np.concatenate([basis, block]), (gradients(-block) - gradients(block)) / 2
        images = np.concatenate([images, block])
    if not len(basis):
        return None
    curvatures, mixes = np.linalg.eigh((images @ basis.T + basis @ images.T) / 2)
    axes, bulk = mixes.T @ basis, np.median(np.vecdot(images, basis)[_BLOCK * 2 :].clip(1e-12))
    residuals = np.linalg.norm(mixes.T @ images - curvatures[:, None] * axes, axis=1)
    ratios = np.abs(np.log(curvatures.clip(1e-12) / bulk))
    kept = (curvatures > 0) & (ratios > np.log(2)) & (residuals < np.maximum(curvatures, bulk) / 2)
    found = LowRank(center, widths / np.sqrt(bulk), axes[kept], np.sqrt(bulk / curvatures[kept]))

    z = rng.normal(size=(_PROBES, density.dim))
    z = np.concatenate([z, -z])
    before = gradients(z)
    after = found.stretched(gradients(found.stretched(z, 1) / np.sqrt(bulk)), 1)
    old, new = (fit_gaussian(moments_of(z, g, False), 0.0).non_gaussianity for g in (before, after))
    # A wide direction costs a diagonal fit no force, but it leaves the chains far to travel.
    is_wide = np.any(found.stretches > config.WIDE_DIRECTION) and new < old + 1
    return found if kept.any() and (new < old / 2 - 1 or is_wide) else None
