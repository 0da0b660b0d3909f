"""Ascents in the continuous and the discrete values together."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import Rows
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.modes import ModeSet

_FIRST_STEPS, _LATER_STEPS = 60, 15
_HOPEFUL = 8


def ascend(
    discrete: DiscreteSearch,
    rows: Rows,
    scale: Float[np.ndarray, " dim"],
    free: np.ndarray | bool = True,
    on_finish: Callable[[int], object] = lambda count: None,
) -> tuple[Rows, Float[np.ndarray, " rows"]]:
    """Ascend in x and in d by turns, until neither moves."""
    free, density = np.broadcast_to(free, rows.x.shape), discrete.density
    peaks, moving = Rows(rows.x.copy(), rows.d.copy()), np.arange(rows.size)
    # While d still changes, a few steps in x are enough.
    for turn in range(config.MAX_ALTERNATIONS if discrete.groups else 0):
        if not len(moving):
            break
        brief = {"free": free[moving], "max_evaluations": _LATER_STEPS if turn else _FIRST_STEPS}
        peaks.x[moving], _ = lbfgs(density, peaks.take(moving), scale, **brief)
        d = discrete.sweeps(peaks.take(moving), greedy=True).d
        changed = np.any(d != peaks.d[moving], axis=1)
        peaks.d[moving], moving = d, moving[changed]
    x, logdensities = lbfgs(density, peaks, scale, free, on_finish)
    return Rows(x, peaks.d), logdensities


class Neighbourhoods:
    """From each heavy basin, heaviest first, change one discrete entry and ascend again."""

    def __init__(self, found: ModeSet, effort: float) -> None:
        self._found, self._left = found, config.MAX_NEIGHBOURHOODS * effort
        self._tried: set[bytes] = set()

    def starts(self) -> Iterator[Rows]:
        """The hopeful changes for each basin in turn, once x has followed them."""
        found, discrete, density = self._found, self._found.discrete, self._found.density
        most = int(max(min(1e9 / density.cost, 1e7 / (1 + density.layout.num_discrete)), 64))
        while discrete.groups and found.basins and self._left > 0:
            waiting = [basin for basin in found.basins if basin.neighbours_tried is None]
            basin = max(waiting, key=lambda basin: basin.log_mass, default=None)
            if not basin or not basin.log_mass > found.main.log_mass - config.NEIGHBOURHOOD_DEPTH:
                return
            d, complete = discrete.neighbours(basin.fit.d, basin.distributions, most)
            d = d[[row.tobytes() not in self._tried for row in d]]
            self._tried.update(row.tobytes() for row in d)
            basin.neighbours_tried = complete and not discrete.has_labels
            if len(d):
                self._left -= 1
                rows = Rows(np.tile(basin.fit.transport.center, (len(d), 1)), d)
                x, values = lbfgs(density, rows, found.scale)
                # Labels may have to follow the change before it pays, so the best few go on too.
                is_hopeful = ~found.is_hopeless(values) | (
                    np.argsort(np.argsort(-values)) < _HOPEFUL
                )
                if discrete.is_informed.any():
                    is_hopeful &= ~found.is_within(basin, Rows(x, d))
                yield Rows(x, d).take(is_hopeful)
