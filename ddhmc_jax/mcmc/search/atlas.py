"""The basins found so far: which one a peak belongs to, and how much mass each holds."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ddhmc_jax.mcmc.chart import Chart
from ddhmc_jax.mcmc.laws import Law, score
from ddhmc_jax.mcmc.search.discrete import DiscreteSearch
from ddhmc_jax.mcmc.search.fit import ALWAYS_DENSE, MAX_DENSE, Fit, Fitter
from ddhmc_jax.mcmc.search.landscape import Rows

NEGLIGIBLE = 12.0
_PATIENCE = 16
_SHALLOW_VALLEY = 0.5
# Closer together near the ends, where a narrow peak has its valley.
_SEGMENT = np.sin(np.linspace(0, np.pi / 2, 16))[:, None] ** 2


@dataclass(eq=False)
class Basin:
    """A peak with its local chart, the best fit to the mass around it, and the starts it drew.

    Attributes:
        log_spread: How much the discrete values near the peak's add to its log mass.
        surveyed: Whether every neighbouring discrete value was tried, or None if none was.
    """

    peak: Chart
    height: float
    fit: Fit
    laws: tuple[Law, ...] = ()
    log_spread: float = 0.0
    hits: int = 0
    surveyed: bool | None = None

    @property
    def log_mass(self) -> float:
        return self.fit.log_mass + self.log_spread


class Atlas:
    def __init__(
        self,
        fitter: Fitter,
        discrete: DiscreteSearch,
        scale: Float[np.ndarray, " dim"],
        most_at_once: int,
    ) -> None:
        self.fitter, self.discrete, self.landscape = fitter, discrete, fitter.landscape
        self.scale, self.most_at_once = scale, most_at_once
        self.basins: list[Basin] = []
        self.dense = 0 < self.landscape.dim <= ALWAYS_DENSE

    @property
    def worth(self) -> float:
        """The log mass below which a basin does not matter."""
        return max((basin.log_mass for basin in self.basins), default=-np.inf) - NEGLIGIBLE

    def add_peaks(self, peaks: Rows, heights: Float[np.ndarray, " rows"], hit: bool = True) -> None:
        """Count each peak as a hit on its basin, and chart the basins that are new."""
        left = np.argsort(-heights)
        left = left[np.isfinite(heights[left])]

        def claim(basin: Basin, left: np.ndarray) -> np.ndarray:
            own = np.sum(basin.peak.whiten(peaks.x[left]) ** 2, axis=1) < 1
            own &= np.all(peaks.d[left] == basin.fit.d, axis=1)
            basin.hits += hit * int(own.sum())
            return left[~own]

        for basin in self.basins:
            left = claim(basin, left)
        duds = 0
        for _ in range(self.most_at_once):
            if not len(left) or self.is_hopeless(heights[left[0]]):
                break
            basin = self._basin_of(peaks.take(left[0]), float(heights[left[0]]))
            basin.hits += hit
            # A funnel's neck holds endless worthless peaks, so after a run of them, skip ahead.
            duds = 0 if basin.log_mass > self.worth else duds + 1
            left = claim(basin, left[math.ceil(1.4 ** max(duds - _PATIENCE, 0)) :])

    def is_hopeless(self, height: float | np.ndarray) -> np.ndarray:
        """Discrete values give countless low peaks, too many to chart just to weigh them."""
        if not (self.discrete.groups and self.basins):
            return np.zeros_like(height, bool)
        widest = max(basin.log_mass - basin.height for basin in self.basins)
        return np.asarray(height + widest + NEGLIGIBLE / 2 < self.worth)

    def add_fit(self, fit: Fit, peak: Rows, height: float) -> None:
        """Offer another fit to the basin of a peak."""
        basin = self._basin_of(peak, height)
        basin.hits += 1
        if fit.bound > basin.fit.bound - self.landscape.dim - NEGLIGIBLE:
            fit = self.fitter.refine(fit, self.dense, max(self._fit_worth, basin.fit.bound))
            if fit.bound > basin.fit.bound:
                self._adopt(basin, fit)

    def consider_dense(self) -> None:
        """In many dimensions, pay for dense charts only where they make the guide fit."""
        if not ALWAYS_DENSE < self.landscape.dim <= MAX_DENSE or self.dense:
            return
        best = max(self.basins, key=lambda basin: basin.log_mass)
        fit = self.fitter.refine(best.fit, True, -np.inf)
        if fit.match.misfit < min(0.2 * best.fit.match.misfit, 0.1 * self.landscape.dim):
            worth = self.worth - (fit.log_mass - best.fit.log_mass)
            self.dense, best.fit = True, fit
            for basin in self.basins:
                if basin is not best and basin.log_mass > worth:
                    basin.fit = self.fitter.refine(basin.fit, True, self._fit_worth)

    def modes(self) -> list[Basin]:
        """The basins that matter, heaviest first. Those whose fits met are joined."""
        worth, modes = self.worth, []
        for basin in sorted(self.basins, key=lambda basin: -basin.log_mass):
            if not basin.log_mass > worth:
                break
            center = Rows(np.asarray(basin.fit.chart.center), basin.fit.d)
            twin = self._connected(center, modes, [mode.fit.chart for mode in modes])
            if twin is None:
                modes.append(replace(basin))
                continue
            twin.hits += basin.hits
            if np.array_equal(twin.fit.d, basin.fit.d):
                twin.fit = max(twin.fit, basin.fit, key=lambda fit: fit.bound)
        return modes

    @property
    def _fit_worth(self) -> float:
        return self.worth - max((basin.log_spread for basin in self.basins), default=0)

    def _basin_of(self, peak: Rows, height: float) -> Basin:
        basin = self._connected(peak, self.basins, [basin.peak for basin in self.basins])
        if basin is not None and height < basin.height + 1:
            return basin
        fit = self.fitter.at_peak(peak, 0.01 * self.scale)
        new = Basin(fit.chart, height, fit)
        # A diagonal chart understates the mass where coordinates are correlated.
        if fit.log_mass > self._fit_worth - 5 * self.landscape.dim:
            fit = self.fitter.refine(fit, self.dense, self._fit_worth)
        self._adopt(new, fit)
        if basin is None:
            self.basins.append(new)
            return new
        # The basin was first charted from an ascent that stopped short.
        basin.peak, basin.height = new.peak, height
        if new.fit.bound + new.log_spread > basin.fit.bound + basin.log_spread:
            basin.fit, basin.laws, basin.log_spread = new.fit, new.laws, new.log_spread
        return basin

    def _adopt(self, basin: Basin, fit: Fit) -> None:
        basin.fit, basin.laws = fit, self.discrete.laws_near(fit.chart, fit.d)
        basin.log_spread = -float(self._score(basin, fit.d)[0])

    def _score(
        self, basin: Basin, d: Int[np.ndarray, " discrete"]
    ) -> tuple[np.ndarray, np.ndarray]:
        return score(self.discrete.groups, basin.laws, d)

    def _connected(self, point: Rows, basins: list[Basin], charts: list[Chart]) -> Basin | None:
        """The nearest basin that expects the point's discrete values, if no valley parts them."""
        distances = [
            np.sum(chart.whiten(point.x) ** 2) if self._score(basin, point.d)[1] else np.inf
            for basin, chart in zip(basins, charts, strict=True)
        ]
        if not np.isfinite(distances).any():
            return None
        nearest = np.nanargmin(distances)
        basin, chart = basins[nearest], charts[nearest]
        values, _ = self.landscape(point.x + _SEGMENT * (chart.center - point.x), basin.fit.d)
        rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
        joined = np.all(values >= rims - _SHALLOW_VALLEY) and self._has_same_widths(basin, point.d)
        return basin if joined else None

    def _has_same_widths(self, basin: Basin, d: Int[np.ndarray, " discrete"]) -> bool:
        """An indicator can leave a peak in place and still free or pin a coordinate."""
        if np.array_equal(d, basin.fit.d) or not self.landscape.dim:
            return True
        own, other = (self.fitter.judge(basin.peak, v).match.chart.root for v in (basin.fit.d, d))
        return bool(np.all(np.abs(np.log(own / other)) < np.log(2)))


def masses(modes: list[Basin]) -> Float[np.ndarray, " modes"]:
    return softmax([mode.log_mass for mode in modes])
