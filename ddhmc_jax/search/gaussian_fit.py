"""Gaussian fits to one basin, from gradients alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.adaptation.metric import GaussianFit, Moments, fit_gaussian
from ddhmc_jax.mcmc.transports import Affine, as_kind, diagonal
from ddhmc_jax.search.batched import BatchedDensity, Rows

ALWAYS_DENSE = 100
MAX_DENSE = 512
_MAX_REFINEMENTS = 20
_DRIFT_STEPS = 200
_NOISE_LIMIT = 1.0


class Fit(NamedTuple):
    """A transport for fixed discrete values, judged by draws from its Gaussian.

    Attributes:
        bound: The evidence lower bound, which compares transports of one basin.
        log_mass: The importance estimate of the basin's mass.
        match: What the draws say of a better transport, and of the non_gaussianity.
    """

    transport: Affine
    d: Int[np.ndarray, " discrete"]
    bound: float
    log_mass: float
    match: GaussianFit


class Fitter:
    """Fits transports with one fixed set of probes, so that bounds differ by fit and not by luck."""

    def __init__(self, density: BatchedDensity, rng: np.random.Generator) -> None:
        self.density, self.rng = density, rng
        self.few_probes = _probes(rng, max(density.width // 2, 8), density.dim)
        self.dense_probes = None
        if 0 < density.dim <= MAX_DENSE:
            pairs = np.clip(2e7 / density.cost, density.dim + 8, 16 * density.dim)
            self.dense_probes = _probes(rng, max(int(pairs), density.width // 2), density.dim)

    def at_peak(self, peak: Rows, scale: Float[np.ndarray, " dim"]) -> Fit:
        """A diagonal transport from the curvature close to a peak. ``scale`` is a first guess."""
        if not peak.x.size:
            transport, height = (
                diagonal(peak.x, scale),
                self.density(peak.x[None], peak.d)[0][0],
            )
            return Fit(
                transport,
                peak.d,
                height,
                height,
                GaussianFit(transport, np.float64(0), np.float64(0)),
            )
        scale = np.maximum(scale, 1e3 * np.finfo(self.density.dtype).eps * np.abs(peak.x))
        for _ in range(8):
            stretch = self.judge(diagonal(peak.x, scale), peak.d, radius=0.2).match.transport.scale
            scale = scale * np.asarray(stretch)
            if np.abs(np.log(stretch)).max() < 0.5:
                break
        return self.judge(diagonal(peak.x, scale), peak.d)

    def refine(self, fit: Fit, dense: bool, worth: float) -> Fit:
        """Move the transport from the peak to the mass, while the bound improves.

        Gives up once the mass is unlikely to reach ``worth``.
        """
        if not self.density.dim:
            return fit
        if dense:
            fit = self.judge(as_kind(fit.transport, dense=True), fit.d)
        share = 1.0
        for remaining in range(_MAX_REFINEMENTS, 0, -1):
            trial = self.judge(fit.transport.compose(_part_of(fit.match.transport, share)), fit.d)
            gain = trial.bound - fit.bound
            fit, share = (trial, min(2 * share, 1)) if gain > 0 else (fit, share / 3)
            if abs(gain) < 0.02 or share < 0.03 or 0 < gain < (worth - fit.log_mass) / remaining:
                break
        return fit

    def judge(self, transport: Affine, d: Int[np.ndarray, " discrete"], radius: float = 1.0) -> Fit:
        probes = self.dense_probes if transport.is_dense else self.few_probes
        assert probes is not None
        z = radius * probes
        values, gradients = self.density(transport.forward(z), d)
        valid = np.isfinite(values)
        weightiest = z[np.argsort(-values - (z**2).sum(1) / 2)[:8]]
        too_few = valid.sum() < max(len(z) // 4, 2)
        if too_few or (radius == 1 and self._is_noise(transport, d, weightiest)):
            shrunk = diagonal(np.zeros(z.shape[1]), np.full(z.shape[1], 0.1))
            return Fit(
                transport,
                d,
                -np.inf,
                -np.inf,
                GaussianFit(shrunk, np.float64(1e6), np.float64(1e6)),
            )
        z, gradients = z[valid], transport.pullback(gradients[valid])
        log_ratios = values[valid] + ((z**2).sum(1) + z.shape[1] * np.log(2 * np.pi)) / 2
        # One probe that strays into rounding noise must not decide the weight.
        median, high = np.quantile(log_ratios, [0.5, 0.9])
        log_ratios = np.minimum(log_ratios, high + 3 * (1 + high - median))
        log_ratios += transport.log_det + np.log(valid.mean())
        match = fit_gaussian(_moments(z, gradients.clip(-1e6, 1e6), transport.is_dense), ridge=1e-9)
        return Fit(
            transport, d, log_ratios.mean(), np.logaddexp.reduce(log_ratios) - np.log(len(z)), match
        )

    def _is_noise(
        self, transport: Affine, d: Int[np.ndarray, " discrete"], z: Float[np.ndarray, "8 dim"]
    ) -> bool:
        """Whether rounding swamps the density here, so that values do not follow gradients.

        At extreme parameters, cancellation gives many models a spurious, enormous density. An
        optimiser finds such places, though no local sampler would reach them.
        """
        dtype = self.density.dtype
        x = transport.forward(z).astype(dtype)
        nudged = (transport.forward(z + 0.01 * self.few_probes[:8]) + 4 * np.spacing(x)).astype(
            dtype
        )
        values, gradients = self.density(np.concatenate([x, nudged]), d)
        before, after = values.reshape(2, -1)
        predicted = np.sum((gradients[:8] + gradients[8:]) / 2 * (nudged - x), axis=1)
        allowed = _NOISE_LIMIT + 0.1 * np.abs(predicted) + 16 * np.finfo(dtype).eps * np.abs(before)
        follows = np.sum(np.abs(after - before - predicted) < allowed)
        strays = np.sum(np.isfinite(before) | np.isfinite(after)) - follows
        return bool(strays >= follows / 2)

    def drift(self, rows: Rows, scale: Float[np.ndarray, " dim"]) -> list[Fit]:
        """Let small Gaussians drift from the starts to the mass, by noisy natural gradients.

        A hierarchical model's peak lies down a funnel, far from its mass. A Gaussian's entropy
        keeps it out of there.
        """
        starts = rows.x
        centers, scales = starts.copy(), np.tile(scale, (len(starts), 1))
        velocity, previous = np.zeros((2, *starts.shape))
        rate = np.full((len(starts), 1), 0.2)
        pairs = max(self.density.width // (2 * len(starts)), 1)
        d = np.tile(rows.d, (2 * pairs, 1))
        for step in range(_DRIFT_STEPS):
            z = self.rng.standard_normal((pairs, *starts.shape))
            points = centers + scales * np.stack([z, -z])
            values, gradients = self.density(points.reshape(-1, starts.shape[1]), d)
            ahead, behind = gradients.reshape(points.shape) * scales
            valid = np.isfinite(values).reshape(-1, len(starts), 1).all(0)
            force = ((ahead + behind).mean(0) / 2).clip(-3, 3)
            curvature = ((ahead - behind) ** 2).mean(0) / 4
            growth = np.where(curvature > 0, (1 - curvature).clip(-4), 0)
            cooling = min(1.0, 3 * (1 - step / _DRIFT_STEPS))
            scales *= np.exp(0.1 * cooling * np.where(valid, growth, -2))
            overshot = (force * previous).sum(1) < -0.5 * (force**2).sum(1)
            rate = (rate * np.where(overshot[:, None], 0.6, 1.1)).clip(1e-3, 0.3)
            velocity = np.where(valid, 0.85 * velocity + cooling * rate * force, -0.5 * velocity)
            centers, previous = centers + scales * velocity, force
        return list(map(self.judge, map(diagonal, centers, scales), rows.d))


def _probes(rng: np.random.Generator, pairs: int, dim: int) -> Float[np.ndarray, "rows dim"]:
    """Mirrored normal draws with exact variances, and no correlation where they are enough."""
    z = rng.standard_normal((pairs, dim))
    z = np.linalg.qr(z).Q if pairs >= dim > 0 else z / np.linalg.norm(z, axis=0)
    return np.sqrt(pairs) * np.concatenate([z, -z])


def _moments(z: np.ndarray, gradients: np.ndarray, dense: bool) -> Moments:
    means = z.mean(0), gradients.mean(0)
    z, gradients = z - means[0], gradients - means[1]
    z_spread, gradient_cov = (
        rows.T @ rows / len(z) if dense else (rows**2).mean(0) for rows in (z, gradients)
    )
    return Moments(len(z) / 2, *means, z_spread, gradient_cov, (z * gradients).mean(0))


def _part_of(change: Affine, share: float) -> Affine:
    if share == 1:
        return change
    if not change.is_dense:
        return diagonal(share * change.center, change.scale**share)
    scale = share * change.scale + (1 - share) * np.eye(len(change.scale))
    return Affine(share * change.center, scale, np.linalg.inv(scale), np.linalg.slogdet(scale)[1])
