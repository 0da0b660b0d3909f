"""The basins found so far: which one a peak belongs to, and how much mass each holds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from ddhmc_jax.mcmc.discrete import Distribution, discrete_log_prob
from ddhmc_jax.mcmc.transports import Affine
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import Rows
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.gaussian_fit import Fit, Fitter


class Peaks(NamedTuple):
    """Where ascents ended. ``hits`` is one for a start from the prior, and otherwise zero."""

    rows: Rows
    logdensities: Float[np.ndarray, " rows"]
    hits: Int[np.ndarray, " rows"]
    is_scanned: Bool[np.ndarray, " rows"]


@dataclass(eq=False)
class Basin:
    """A peak with its local transport, the best fit to the mass around it, and the starts it drew.

    Attributes:
        log_discrete_mass: How much the discrete values near the peak's add to its log mass.
        variational_hits: Those of its hits that were variational fits.
        neighbours_tried: Whether every neighbouring discrete value was tried, or None if none was.
        is_scanned: Whether a scan or a screen found it, which does not rely on luck.
    """

    peak: Affine
    logdensity: float
    fit: Fit
    distributions: tuple[Distribution, ...] = ()
    log_discrete_mass: float = 0.0
    hits: int = 0
    variational_hits: int = 0
    neighbours_tried: bool | None = None
    is_scanned: bool = False

    @property
    def log_mass(self) -> float:
        return self.fit.log_mass + self.log_discrete_mass


class ModeSet:
    def __init__(
        self,
        fitter: Fitter,
        discrete: DiscreteSearch,
        scale: Float[np.ndarray, " dim"],
        most_at_once: int,
    ) -> None:
        self.fitter, self.discrete, self.density = fitter, discrete, fitter.density
        self.scale, self.most_at_once = scale, most_at_once
        self.basins: list[Basin] = []
        self.dense = 0 < self.density.dim <= config.ALWAYS_DENSE

    @property
    def min_log_mass(self) -> float:
        """The log mass below which a basin does not matter."""
        return max((basin.log_mass for basin in self.basins), default=-np.inf) - config.NEGLIGIBLE

    def add_peaks(self, peaks: Peaks, most: int | None = None) -> Peaks:
        """Count each peak on its basin, and fit those that are new. Return those left unfitted."""
        rows, logdensities, hits, is_scanned = peaks
        left = np.argsort(-logdensities)
        left = left[np.isfinite(logdensities[left])]

        def credit(basin: Basin, own: np.ndarray) -> None:
            basin.hits += int(hits[own].sum())
            basin.is_scanned |= bool(is_scanned[own].any())

        def claim(basin: Basin, left: np.ndarray) -> np.ndarray:
            own = np.sum(basin.peak.inverse(rows.x[left]) ** 2, axis=1) < 1
            own &= np.all(rows.d[left] == basin.fit.d, axis=1)
            if self.discrete.is_fine.any():
                own |= self.is_within(basin, rows.take(left))
            credit(basin, left[own])
            return left[~own]

        for basin in self.basins:
            left = claim(basin, left)
        negligible, most = 0, most or self.most_at_once
        room = len(self.basins) + most
        for _ in range(4 * most):
            if not len(left) or len(self.basins) >= room or self.is_hopeless(logdensities[left[0]]):
                break
            basin = self._basin_of(rows.take(left[0]), float(logdensities[left[0]]))
            credit(basin, left[:1])
            # A funnel's neck holds endless worthless peaks, so after a run of them, skip ahead.
            negligible = 0 if basin.log_mass > self.min_log_mass else negligible + 1
            left = claim(basin, left[math.ceil(1.4 ** max(negligible - config.PATIENCE, 0)) :])
        return jax.tree.map(lambda column: column[left], peaks)

    @property
    def main(self) -> Basin:
        return max(self.basins, key=lambda basin: basin.log_mass)

    def start_over(self, modes: list[Basin], images: Rows) -> None:
        """Keep the main basin alone, and add the modes again by their centres' canonical images."""
        self.basins = [replace(self.main, hits=0, variational_hits=0)]
        for index, mode in enumerate(modes):
            image, fits = images.take(index), [basin.fit.transport for basin in self.basins]
            basin = self._connected(image, self.basins, fits)
            basin = basin or self._basin_of(image, self.density(image.x[None], image.d)[0][0])
            basin.hits += mode.variational_hits
            basin.variational_hits += mode.variational_hits

    def is_hopeless(self, logdensity: float | np.ndarray) -> np.ndarray:
        """A rugged density has countless low peaks, too many to fit just to weigh them.

        Without discrete values a peak is hopeless only if it would be so at the prior's own width.
        """
        if not self.basins:
            return np.zeros_like(logdensity, bool)
        widest = max(basin.log_mass - basin.logdensity for basin in self.basins)
        if not self.discrete.groups:
            widest = max(widest, np.log(3 * self.scale).sum())
        return np.asarray(logdensity + widest + config.NEGLIGIBLE / 2 < self.min_log_mass)

    def add_fit(self, fit: Fit, peak: Rows, logdensity: float) -> None:
        """Offer another fit to the basin of a peak."""
        basin = self._basin_of(peak, logdensity)
        basin.hits, basin.variational_hits = basin.hits + 1, basin.variational_hits + 1
        if fit.elbo > basin.fit.elbo - self.density.dim - config.NEGLIGIBLE:
            fit = self.fitter.refine(fit, self.dense, max(self._min_fit_mass, basin.fit.elbo))
            if fit.elbo > basin.fit.elbo:
                self._adopt(basin, fit)

    def consider_dense(self) -> None:
        """In many dimensions, pay for dense transports only where they make a Gaussian fit."""
        if not config.ALWAYS_DENSE < self.density.dim <= config.MAX_DENSE or self.dense:
            return
        best = self.main
        fit = self.fitter.refine(best.fit, True, -np.inf)
        if fit.better.non_gaussianity < min(
            0.2 * best.fit.better.non_gaussianity, 0.1 * self.density.dim
        ):
            min_log_mass = self.min_log_mass - (fit.log_mass - best.fit.log_mass)
            self.dense, best.fit = True, fit
            for basin in self.basins:
                if basin is not best and basin.log_mass > min_log_mass:
                    basin.fit = self.fitter.refine(basin.fit, True, self._min_fit_mass)

    def modes(self) -> list[Basin]:
        """The basins that matter, heaviest first. Those whose fits met are joined."""
        min_log_mass, modes = self.min_log_mass, []
        for basin in sorted(self.basins, key=lambda basin: -basin.log_mass):
            if not basin.log_mass > min_log_mass:
                break
            center = Rows(np.asarray(basin.fit.transport.center), basin.fit.d)
            twin = self._connected(center, modes, [mode.fit.transport for mode in modes])
            if twin is None:
                modes.append(replace(basin))
                continue
            twin.hits += basin.hits
            twin.variational_hits += basin.variational_hits
            twin.is_scanned |= basin.is_scanned
            if np.array_equal(twin.fit.d, basin.fit.d):
                twin.fit = max(twin.fit, basin.fit, key=lambda fit: fit.elbo)
        return modes

    @property
    def _min_fit_mass(self) -> float:
        return self.min_log_mass - max(
            (basin.log_discrete_mass for basin in self.basins), default=0
        )

    def _basin_of(self, peak: Rows, logdensity: float) -> Basin:
        basin = self._connected(peak, self.basins, [basin.peak for basin in self.basins])
        if basin is not None and logdensity < basin.logdensity + 1:
            return basin
        fit = self.fitter.at_peak(peak, 0.01 * self.scale)
        new = Basin(fit.transport, logdensity, fit)
        # A diagonal transport understates the mass where coordinates are correlated.
        if fit.log_mass > self._min_fit_mass - 5 * self.density.dim:
            fit = self.fitter.refine(fit, self.dense, self._min_fit_mass)
        self._adopt(new, fit)
        if basin is None:
            self.basins.append(new)
            return new
        # The basin was first fitted from an ascent that stopped short.
        basin.peak, basin.logdensity = new.peak, logdensity
        if new.fit.elbo + new.log_discrete_mass > basin.fit.elbo + basin.log_discrete_mass:
            basin.fit, basin.distributions, basin.log_discrete_mass = (
                new.fit,
                new.distributions,
                new.log_discrete_mass,
            )
        return basin

    def is_within(self, basin: Basin, rows: Rows) -> Bool[np.ndarray, " rows"]:
        """Each value of a fine entry has a peak of its own, but those nearby share a mode."""
        is_near = np.sum(basin.fit.transport.inverse(rows.x) ** 2, axis=1) < self.density.dim + 4
        is_near &= np.all((rows.d == basin.fit.d) | self.discrete.is_fine, axis=1)
        for index in np.flatnonzero(is_near):
            is_near[index] = self._discrete_log_prob(basin, rows.d[index])[1]
        return is_near

    def _adopt(self, basin: Basin, fit: Fit) -> None:
        basin.fit, basin.distributions = fit, self.discrete.distributions_near(fit.transport, fit.d)
        basin.log_discrete_mass = -float(self._discrete_log_prob(basin, fit.d)[0])

    def _discrete_log_prob(
        self, basin: Basin, d: Int[np.ndarray, " discrete"]
    ) -> tuple[np.ndarray, np.ndarray]:
        return discrete_log_prob(self.discrete.groups, basin.distributions, d)

    def _connected(
        self, point: Rows, basins: list[Basin], transports: list[Affine]
    ) -> Basin | None:
        """The nearest basin that expects the point's discrete values, if no valley parts them."""
        distances = [
            np.sum(transport.inverse(point.x) ** 2)
            if self._discrete_log_prob(basin, point.d)[1]
            else np.inf
            for basin, transport in zip(basins, transports, strict=True)
        ]
        if not np.isfinite(distances).any():
            return None
        nearest = np.nanargmin(distances)
        basin, transport = basins[nearest], transports[nearest]
        if np.any((point.d != basin.fit.d) & self.discrete.is_fine):
            # No valley in x parts a fine entry's values, however far apart their peaks are.
            ordered = Rows(point.x, np.where(self.discrete.is_fine, point.d, basin.fit.d))
            if not self.is_within(basin, ordered.take(np.newaxis))[0]:
                return None
        if self.density.has_valley(point.x, transport.center, basin.fit.d):
            return None
        return basin if self._has_same_widths(basin, point.d) else None

    def _has_same_widths(self, basin: Basin, d: Int[np.ndarray, " discrete"]) -> bool:
        """An indicator can leave a peak in place and still free or pin a coordinate."""
        if np.all((d == basin.fit.d) | self.discrete.is_fine) or not self.density.dim:
            return True
        own, other = (
            self.fitter.evaluate(basin.peak, v).better.transport.scale for v in (basin.fit.d, d)
        )
        return bool(np.all(np.abs(np.log(own / other)) < np.log(2)))


def masses(modes: list[Basin]) -> Float[np.ndarray, " modes"]:
    return softmax([mode.log_mass for mode in modes])
