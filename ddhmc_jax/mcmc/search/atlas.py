"""The basins found so far: which one a peak belongs to, and how much mass each holds."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from ddhmc_jax.mcmc.chart import Chart
from ddhmc_jax.mcmc.search.fit import ALWAYS_DENSE, MAX_DENSE, Fit, Fitter

_NEGLIGIBLE = 12.0
_SHALLOW_VALLEY = 0.5
# Closer together near the ends, where a narrow peak has its valley.
_SEGMENT = np.sin(np.linspace(0, np.pi / 2, 16))[:, None] ** 2


@dataclass
class Basin:
    """A peak with its local chart, the best fit to the mass around it, and the starts it drew."""

    peak: Chart
    fit: Fit
    hits: int = 0


class Atlas:
    def __init__(self, fitter: Fitter, scale: Float[np.ndarray, " dim"], max_basins: int) -> None:
        self.fitter, self.landscape = fitter, fitter.landscape
        self.scale, self.max_basins = scale, max_basins
        self.basins: list[Basin] = []
        self.dense = self.landscape.dim <= ALWAYS_DENSE
        self.unvisited = 0

    @property
    def worth(self) -> float:
        """The log mass below which a basin does not matter."""
        best = max((basin.fit.log_mass for basin in self.basins), default=-np.inf)
        return best - _NEGLIGIBLE

    def add_peaks(
        self, peaks: Float[np.ndarray, "rows dim"], heights: Float[np.ndarray, " rows"]
    ) -> None:
        """Count each peak as a hit on its basin, and chart the basins that are new."""
        order = np.argsort(-heights)
        peaks = peaks[order[np.isfinite(heights[order])]]
        for basin in self.basins:
            peaks = _claim(basin, peaks)
        for _ in range(self.max_basins):
            if not len(peaks):
                break
            basin = self._basin_of(peaks[0])
            basin.hits += 1
            peaks = _claim(basin, peaks[1:])
        self.unvisited += len(peaks)

    def add_fit(self, fit: Fit, peak: Float[np.ndarray, " dim"]) -> None:
        """Offer another fit to the basin of a peak."""
        basin = self._basin_of(peak)
        if fit.bound > basin.fit.bound - self.landscape.dim - _NEGLIGIBLE:
            fit = self.fitter.refine(fit, self.dense, max(self.worth, basin.fit.bound))
            basin.fit = max(basin.fit, fit, key=lambda fit: fit.bound)

    def consider_dense(self) -> None:
        """In many dimensions, pay for dense charts only where they make the guide fit."""
        if self.dense or self.landscape.dim > MAX_DENSE:
            return
        best = max(self.basins, key=lambda basin: basin.fit.log_mass)
        fit = self.fitter.refine(best.fit, True, -np.inf)
        if fit.match.misfit < min(0.2 * best.fit.match.misfit, 0.1 * self.landscape.dim):
            margin = fit.log_mass - best.fit.log_mass
            others = [b for b in self.basins if b is not best and b.fit.log_mass > self.worth - margin]
            self.dense, best.fit = True, fit
            for basin in others:
                basin.fit = self.fitter.refine(basin.fit, True, self.worth)

    def modes(self) -> list[Basin]:
        """The basins that matter, heaviest first. Those whose fits met are joined."""
        worth, modes = self.worth, []
        for basin in sorted(self.basins, key=lambda basin: -basin.fit.log_mass):
            if not basin.fit.log_mass > worth:
                break
            twin = self._connected(basin.fit.chart.center, modes, [b.fit.chart for b in modes])
            if twin is None:
                modes.append(Basin(basin.peak, basin.fit, basin.hits))
            else:
                twin.hits += basin.hits
                twin.fit = max(twin.fit, basin.fit, key=lambda fit: fit.bound)
        return modes

    def _basin_of(self, peak: np.ndarray) -> Basin:
        basin = self._connected(peak, self.basins, [basin.peak for basin in self.basins])
        if basin is None:
            local = self.fitter.at_peak(peak, 0.01 * self.scale)
            # A diagonal chart understates the mass where coordinates are correlated.
            promising = local.log_mass > self.worth - 5 * self.landscape.dim
            fit = self.fitter.refine(local, self.dense, self.worth) if promising else local
            basin = Basin(local.chart, fit)
            self.basins.append(basin)
        return basin

    def _connected(self, point: np.ndarray, basins: list[Basin], charts: list[Chart]) -> Basin | None:
        """The nearest basin, if no valley lies on the line from the point to its chart."""
        if not basins:
            return None
        nearest = np.argmin([np.sum(chart.whiten(point) ** 2) for chart in charts])
        values, _ = self.landscape(point + _SEGMENT * (charts[nearest].center - point))
        rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
        return basins[nearest] if np.all(values >= rims - _SHALLOW_VALLEY) else None


def masses(modes: list[Basin]) -> Float[np.ndarray, " modes"]:
    return softmax([mode.fit.log_mass for mode in modes])


def _claim(basin: Basin, peaks: np.ndarray) -> np.ndarray:
    """Count the peaks that coincide with the basin's, and return the rest."""
    own = np.sum(basin.peak.whiten(peaks) ** 2, axis=1) < 1
    basin.hits += int(own.sum())
    return peaks[~own]
