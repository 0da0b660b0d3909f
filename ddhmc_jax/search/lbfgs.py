"""Many L-BFGS ascents side by side. A lane that finishes takes the next start at once.

NumPy steers, since compiling an optimiser would take longer than most searches do.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows

Lanes = Float[np.ndarray, " lanes"]
Vectors = Float[np.ndarray, "lanes dim"]
Mask = Bool[np.ndarray, " lanes"]

_SUFFICIENT_RISE, _FLATTENING = 1e-4, 0.9


class Directions:
    """Each lane's last steps and changes of gradient, newest first."""

    def __init__(self, lanes: int, dim: int) -> None:
        self.steps, self.changes = np.zeros((2, config.MEMORY, lanes, dim))
        self.inverse_curvatures = np.zeros((config.MEMORY, lanes))

    def forget(self, lanes: Mask) -> None:
        self.inverse_curvatures[:, lanes] = 0

    def remember(self, lanes: Mask, steps: Vectors, changes: Vectors) -> None:
        curvatures = np.vecdot(steps, changes)
        lanes = np.flatnonzero(lanes & (curvatures > 0) & np.isfinite(curvatures))
        new = steps, changes, 1 / curvatures
        columns = self.steps, self.changes, self.inverse_curvatures
        for column, entries in zip(columns, new, strict=True):
            column[1:, lanes], column[0, lanes] = column[:-1, lanes], entries[lanes]

    def at(self, lanes: Mask, gradients: Vectors) -> Vectors:
        """The two-loop recursion (Nocedal 1980). A first step is at most one unit long."""
        depth = max(np.count_nonzero(self.inverse_curvatures[:, lanes].any(1)), 1)
        columns = self.steps, self.changes, self.inverse_curvatures
        steps, changes, weights = (column[:depth, lanes] for column in columns)
        direction, shares = gradients[lanes], []
        for step, change, weight in zip(steps, changes, weights, strict=True):
            shares.append(weight * np.vecdot(step, direction))
            direction -= shares[-1][:, None] * change
        first = np.maximum(np.linalg.norm(direction, axis=1), 1)
        curvature = weights[0] * np.vecdot(changes[0], changes[0])
        direction /= np.where(weights[0] > 0, curvature, first)[:, None]
        for age in reversed(range(depth)):
            excess = weights[age] * np.vecdot(changes[age], direction)
            direction += (shares[age] - excess)[:, None] * steps[age]
        return direction


class LineSearch:
    """Weak Wolfe bracketing that advances one evaluation at a time, so that no lane waits."""

    def __init__(self, lanes: int) -> None:
        self.slope, self.step, self.low, self.high, self.trials = np.zeros((5, lanes))

    def begin(self, lanes: Mask, slopes: Lanes) -> None:
        self.slope[lanes], self.step[lanes] = slopes, 1
        self.low[lanes], self.high[lanes], self.trials[lanes] = 0, np.inf, 0

    def judge(self, gain: Lanes, slope: Lanes, rounding: Lanes) -> tuple[Mask, Mask]:
        """Whether the trial rose enough, and whether it flattened. Then choose the next one."""
        step, first_slope = self.step, self.slope
        rose = gain >= _SUFFICIENT_RISE * step * first_slope - rounding
        self.low, self.high = np.where(rose, step, self.low), np.where(rose, self.high, step)
        parabola = np.fmin(
            np.fmax(0.5 * first_slope * step / (first_slope * step - gain), 0.1), 0.5
        )
        between = np.where(self.low > 0, (self.low + self.high) / 2, step * parabola)
        self.step = np.where(np.isinf(self.high), 4 * self.low, between)
        self.trials += 1
        return rose, slope <= _FLATTENING * first_slope


def lbfgs(
    density: BatchedDensity,
    rows: Rows,
    scale: Float[np.ndarray, "*rows dim"],
    free: Bool[np.ndarray, "*rows dim"] | bool = True,
    on_finish: Callable[[int], object] = lambda count: None,
    max_evaluations: int | None = None,
) -> tuple[Float[np.ndarray, "rows dim"], Float[np.ndarray, " rows"]]:
    """Return the x that each start reaches, and the log density there.

    ``scale`` is the length of the first step; coordinates that are not ``free`` stay put. An ascent
    ends when the gain that its gradient predicts is small: unlike a relative change, that ignores
    constants in the density.
    """
    starts, width = rows.x, min(density.width, rows.size)
    if not starts.size:
        on_finish(rows.size)
        return starts, density(*rows)[0] if rows.size else np.zeros(0)
    ends, heights = starts.astype(float), np.full(len(starts), -np.inf)
    units = np.broadcast_to(free * scale, starts.shape)
    directions, line = Directions(width, density.dim), LineSearch(width)
    row, spent, busy, taken = np.zeros(width, int), np.zeros(width), np.zeros(width, bool), 0
    direction, last_gradient = np.zeros((2, width, density.dim))

    while busy.any() or taken < len(starts):
        fresh = ~busy & (np.cumsum(~busy) <= len(starts) - taken)
        row[fresh] = taken + np.arange(fresh.sum())
        direction[fresh] = spent[fresh] = line.step[fresh] = 0
        directions.forget(fresh)
        taken, busy, spent = taken + fresh.sum(), busy | fresh, spent + 1

        step = line.step[:, None] * direction
        trial = ends[row] + step * units[row]
        value, gradient = np.full(width, -np.inf), np.zeros_like(trial)
        value[busy], gradient[busy] = density(trial[busy], rows.d[row[busy]])
        gradient *= units[row]
        rounding = 4 * np.finfo(density.dtype).eps * np.abs(heights[row])
        rose, flattened = line.judge(value - heights[row], np.vecdot(gradient, direction), rounding)
        rose = np.isfinite(value) & (fresh | rose)
        moved = rose & (fresh | flattened)

        directions.remember(moved & ~fresh, step, last_gradient - gradient)
        direction[moved], last_gradient[moved] = directions.at(moved, gradient), gradient[moved]
        line.begin(moved, np.vecdot(gradient, direction)[moved])

        stalled = (line.trials >= config.MAX_TRIALS) | (fresh & ~moved)
        stalled |= spent >= (max_evaluations or config.MAX_EVALUATIONS)
        kept = moved | (stalled & rose)
        ends[row[kept]], heights[row[kept]] = trial[kept], value[kept]
        converged = moved & ~(line.slope > np.where(fresh, 0, config.GAIN_TOLERANCE))
        on_finish(int((busy & (stalled | converged)).sum()))
        busy &= ~(stalled | converged)
    return ends, heights
