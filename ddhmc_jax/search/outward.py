"""Starts near the best peak: scans of single coordinates, and screens of small blocks.

A start from the prior seldom lands in a narrow basin. Once most coordinates are right, the rest
can be tried densely. For a period, a scan is a periodogram.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax.mcmc.transports import as_kind
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.modes import Basin
from ddhmc_jax.search.starts import Starts

_POINTS_THAT_RESOLVE = 8


class Scan(NamedTuple):
    """What the scans from one basin showed.

    Attributes:
        starts: The best of the other humps.
        humps: How many each coordinate has, or zero if it was not scanned.
        resolution: How many points it takes to see each of them.
        is_complete: Whether the budget allowed that many.
    """

    starts: Rows
    humps: Float[np.ndarray, " dim"]
    resolution: Float[np.ndarray, " dim"]
    is_complete: bool

    @property
    def is_rugged(self) -> bool:
        return bool(np.any(self.humps >= config.RUGGED_HUMPS))


def widths_of(basin: Basin) -> Float[np.ndarray, " dim"]:
    return np.asarray(as_kind(basin.fit.transport, False).scale)


def scan(starts: Starts, basin: Basin, budget: float, is_thorough: bool) -> Scan:
    """Redraw each coordinate across its prior: coarsely, then finely if it has several humps."""
    density, rng = starts.density, starts.rng
    center, humps, resolution = basin.fit.transport.center, *np.zeros((2, density.dim))
    points = config.THOROUGH_SCAN if is_thorough else config.QUICK_SCAN
    affordable = int(budget / density.cost)
    scanned = rng.permutation(density.dim)[: max(affordable // (2 * points), 1)]
    is_complete, found = len(scanned) == density.dim, []
    at_once = max(config.BATCH // (points * density.dim), 1)
    for some in np.split(scanned, range(at_once, len(scanned), at_once)):
        levels = (np.arange(points) + rng.random((len(some), 1))) / points
        lines = [_line(starts, center, *line) for line in zip(some, levels, strict=True)]
        values, gradients = density(np.concatenate(lines), basin.fit.d)
        values, gradients = values.reshape(-1, points), gradients.reshape(-1, points, density.dim)
        for index, line, value, gradient in zip(some, lines, values, gradients, strict=True):
            tops = _tops(value, gradient[:, index])
            humps[index] = len(tops)
            resolution[index] = _resolution(line[:, index], value, gradient[:, index], len(tops))
            if resolution[index] <= points:
                found.append(_best_others(basin, index, line[tops], value[tops]))
    fine = np.flatnonzero(resolution > points)
    for index in fine.tolist():
        count = int(
            min(resolution[index], config.LONGEST_SCAN, max(affordable / len(fine), points))
        )
        line = _line(starts, center, index, (np.arange(count) + rng.random()) / count)
        line, values = _relaxed(density, basin, index, line)
        tops = _tops(values)
        humps[index] = len(tops)
        if len(tops) < count / _POINTS_THAT_RESOLVE:
            resolution[index] = _POINTS_THAT_RESOLVE * len(tops)
        else:
            is_complete &= count >= min(int(resolution[index]), config.LONGEST_SCAN)
        found.append(_best_others(basin, index, line[tops], values[tops]))
    x = np.concatenate([center[None][:0], *found])
    return Scan(Rows(x, np.tile(basin.fit.d, (len(x), 1))), humps, resolution, is_complete)


def screen(starts: Starts, basin: Basin, scanned: Scan, budget: float) -> tuple[Rows, bool]:
    """Redraw a rugged coordinate with one or two others, and keep the best points that are far off.

    Also whether the budget allowed as many draws as the ruggedness asks for.
    """
    density, rng, center = starts.density, starts.rng, basin.fit.transport.center
    weights = np.where(scanned.humps >= config.RUGGED_HUMPS, scanned.resolution, 0)
    wanted = min(config.SCREENS_PER_POINT * weights.sum(), config.MOST_SCREENS)
    affordable, spare = budget / density.own_cost, config.SPARE_SCREEN_SHARE
    count = np.clip(spare * affordable / (wanted * starts.effort), 1, config.MOST_SCREEN_REPEATS)
    count = int(min(count * wanted * starts.effort, affordable))
    best, values, cells = np.zeros((0, density.dim)), np.zeros(0), np.zeros(0, int)
    for size in np.diff([*range(0, count, config.BATCH // density.dim + 1), count]).tolist():
        x, rows = np.tile(center, (size, 1)), np.arange(size)
        rugged = rng.choice(density.dim, size, p=weights / weights.sum())
        for other in rng.integers(density.dim, size=(2, size)):
            x[rows, other] = starts.quantile(other, rng.random(size))
        levels = rng.random(size)
        x[rows, rugged] = starts.quantile(rugged, levels)
        is_far = np.abs(x[rows, rugged] - center[rugged]) > config.FAR * widths_of(basin)[rugged]
        values = np.append(values, np.where(is_far, density.values(x, basin.fit.d), -np.inf))
        cells = np.append(cells, ((rugged + levels) * config.SCREEN_CELLS).astype(int))
        kept = _best_and_varied(values, cells)
        best, values, cells = np.concatenate([best, x])[kept], values[kept], cells[kept]
    best = best[np.isfinite(values)]
    return Rows(best, np.tile(basin.fit.d, (len(best), 1))), count >= wanted / 2


def _best_and_varied(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The best points, and the best of each of the best cells. One wide mode may own the former."""
    order = np.argsort(-values)
    leaders = np.sort(np.unique(cells[order], return_index=True)[1])[: config.SCREENED_STARTS]
    return order[np.union1d(leaders, np.arange(min(config.SCREENED_STARTS // 2, len(order))))]


def _line(starts: Starts, center: np.ndarray, index: int, levels: np.ndarray) -> np.ndarray:
    line = np.tile(center, (len(levels), 1))
    line[:, index] = starts.quantile(index, levels)
    return line


def _tops(values: np.ndarray, slopes: np.ndarray | None = None) -> np.ndarray:
    """Local maxima along a line. Slopes also show those that fall between its points."""
    padded = np.pad(values, 1, constant_values=-np.inf)
    is_top = (values > padded[:-2]) & (values >= padded[2:])
    if slopes is not None:
        turns = np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] < 0))
        is_top[turns + (values[turns + 1] > values[turns])] = True
    return np.flatnonzero(is_top)


def _resolution(places: np.ndarray, values: np.ndarray, slopes: np.ndarray, humps: int) -> float:
    """Where a line is steep, a hump's width is the density's usual swing over its slope."""
    if humps < config.SEVERAL_HUMPS or np.isfinite(values).sum() < len(values) // 2:
        return 0.0
    swings = np.abs(np.diff(values))
    swing = np.median(swings[np.isfinite(swings)]) + 1
    rises = np.quantile(np.abs(slopes * np.gradient(places)), 0.95)
    return config.POINTS_PER_HUMP * len(values) * max(rises / swing, 1)


def _relaxed(
    density: BatchedDensity, basin: Basin, index: int, line: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """After one Newton step in the other coordinates, wherever that gains."""
    variances, lines, heights = basin.peak.scale**2, [], []
    for part in np.array_split(line, 1 + line.size // config.BATCH):
        values, gradients = density(part, basin.fit.d)
        steps = (variances * gradients).clip(
            *np.outer([-1, 1], config.LONGEST_NEWTON * basin.peak.scale)
        )
        steps[:, index] = 0
        after = density.values(part + steps, basin.fit.d)
        lines.append(part + steps * (after > values)[:, None])
        heights.append(np.maximum(values, after))
    return np.concatenate(lines), np.concatenate(heights)


def _best_others(basin: Basin, index: int, tops: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A lone or nearby hump is the basin's own, unless it is far higher than the basin's peak."""
    distances = np.abs(tops[:, index] - basin.fit.transport.center[index])
    is_other = (distances > config.NEAR * basin.peak.scale[index]) & (len(tops) > 1)
    is_other[np.argmin(distances) if len(tops) else []] = False
    is_other |= values > basin.logdensity + config.LARGE_GAIN
    high = np.sum(values[is_other] > basin.logdensity - config.NEGLIGIBLE)
    count = np.clip(high, config.SCANNED_STARTS, config.MOST_SCANNED_STARTS)
    return tops[is_other][np.argsort(-values[is_other])[:count]]
