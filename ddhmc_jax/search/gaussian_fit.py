"""Gaussian fits to one basin, from gradients alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.adaptation.metric import GaussianFit, fit_gaussian, moments_of
from ddhmc_jax.mcmc import transports
from ddhmc_jax.mcmc.transports import Affine, as_kind, diagonal
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.precision import rounding_errors


class Fit(NamedTuple):
    """A transport for fixed discrete values, evaluated at draws from its Gaussian.

    Attributes:
        elbo: The evidence lower bound, which compares transports of one basin.
        log_mass: The importance estimate of the basin's mass.
        better: What the draws say of a better transport, and of the non-Gaussianity.
    """

    transport: Affine
    d: Int[np.ndarray, " discrete"]
    elbo: float
    log_mass: float
    better: GaussianFit


class Fitter:
    """Fits transports with one fixed set of probes, so that ELBOs differ by fit and not by luck."""

    def __init__(self, density: BatchedDensity, rng: np.random.Generator) -> None:
        self.density = density
        self.few_probes = _probes(rng, max(density.width // 2, 8), density.dim)
        self.dense_probes = None
        if 0 < density.dim <= config.MAX_DENSE:
            pairs = np.clip(config.PROBE_WORK / density.cost, density.dim + 8, 16 * density.dim)
            self.dense_probes = _probes(rng, max(int(pairs), density.width // 2), density.dim)

    def at_peak(self, peak: Rows, scale: Float[np.ndarray, " dim"]) -> Fit:
        """A diagonal transport from the curvature close to a peak. ``scale`` is a first guess."""
        if not peak.x.size:
            transport, logdensity = (
                diagonal(peak.x, scale),
                self.density(peak.x[None], peak.d)[0][0],
            )
            return Fit(
                transport,
                peak.d,
                logdensity,
                logdensity,
                GaussianFit(transport, np.float64(0), np.float64(0)),
            )
        scale = np.maximum(scale, 1e3 * np.finfo(self.density.dtype).eps * np.abs(peak.x))
        for _ in range(8):
            stretch = self.evaluate(
                diagonal(peak.x, scale), peak.d, radius=0.2
            ).better.transport.scale
            scale = scale * np.asarray(stretch)
            if np.abs(np.log(stretch)).max() < 0.5:
                break
        return self.evaluate(diagonal(peak.x, scale), peak.d)

    def refine(self, fit: Fit, dense: bool, min_log_mass: float) -> Fit:
        """Move the transport from the peak to the mass, while the ELBO improves.

        Gives up once the mass is unlikely to reach ``min_log_mass``.
        """
        if not self.density.dim:
            return fit
        if dense:
            fit = self.evaluate(as_kind(fit.transport, True), fit.d)
        share = 1.0
        for remaining in range(config.MAX_REFINEMENTS, 0, -1):
            trial = self.evaluate(
                fit.transport.compose(_part_of(fit.better.transport, share)), fit.d
            )
            gain = trial.elbo - fit.elbo
            fit, share = (trial, min(2 * share, 1)) if gain > 0 else (fit, share / 3)
            if (
                abs(gain) < 0.02
                or share < 0.03
                or 0 < gain < (min_log_mass - fit.log_mass) / remaining
            ):
                break
        return fit

    def evaluate(
        self, transport: Affine, d: Int[np.ndarray, " discrete"], radius: float = 1.0
    ) -> Fit:
        probes = self.dense_probes if transport.is_dense else self.few_probes
        assert probes is not None
        z = radius * probes
        values, gradients = self.density(transport.forward(z), d)
        valid = np.isfinite(values)
        weightiest = z[np.argsort(-values - (z**2).sum(1) / 2)[:8]]
        shrunk = diagonal(np.zeros(z.shape[1]), np.full(z.shape[1], 0.1))
        failure = Fit(transport, d, -np.inf, -np.inf, GaussianFit(shrunk, *np.full(2, 1e6)))
        if valid.sum() < max(len(z) // 4, 2):
            return failure
        z, gradients = z[valid], transport.pullback(gradients[valid])
        log_ratios = values[valid] + ((z**2).sum(1) + z.shape[1] * np.log(2 * np.pi)) / 2
        # One probe that strays into rounding noise must not decide the weight.
        median, high = np.quantile(log_ratios, [0.5, 0.9])
        log_ratios = np.minimum(log_ratios, high + 3 * (1 + high - median))
        log_ratios += transport.log_det + np.log(valid.mean())
        better = fit_gaussian(
            moments_of(z, gradients.clip(-1e6, 1e6), transport.is_dense), ridge=1e-9
        )
        # A true mode may be rounded coarsely too, but then its gradients still describe it.
        limit = config.ROUNDING_LIMIT * (
            config.SMOOTH_ROUNDING if better.worst_non_gaussianity < 0.1 else 1
        )
        if radius == 1 and self._is_noise(transport, d, weightiest, limit):
            return failure
        log_mass = np.logaddexp.reduce(log_ratios) - np.log(len(z))
        return Fit(transport, d, log_ratios.mean(), log_mass, better)

    def _is_noise(
        self,
        transport: Affine,
        d: Int[np.ndarray, " discrete"],
        z: Float[np.ndarray, "8 dim"],
        limit: float,
    ) -> bool:
        """Whether rounding swamps the density here, so that values do not follow gradients.

        At extreme parameters, cancellation gives many models a spurious, enormous density. An
        optimiser finds such places, though no local sampler would reach them.
        """
        errors, values = rounding_errors(self.density, transport, d, z, self.few_probes[: len(z)])
        allowed = limit + 16 * np.finfo(self.density.dtype).eps * np.abs(values)
        follows = np.sum(errors < allowed)
        return bool(np.sum(~np.isnan(errors)) - follows >= follows / 2)


def _probes(rng: np.random.Generator, pairs: int, dim: int) -> Float[np.ndarray, "rows dim"]:
    """Mirrored normal draws with exact variances, and no correlation where they are enough."""
    z = rng.standard_normal((pairs, dim))
    z = np.linalg.qr(z).Q if pairs >= dim > 0 else z / np.linalg.norm(z, axis=0)
    return np.sqrt(pairs) * np.concatenate([z, -z])


def _part_of(change: Affine, share: float) -> Affine:
    if share == 1:
        return change
    if not change.is_dense:
        return diagonal(share * change.center, change.scale**share)
    scale = share * change.scale + (1 - share) * np.eye(len(change.scale))
    return transports.dense(share * change.center, scale)
