"""Where the ascents begin."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable, as_rows, joined
from ddhmc_jax.search.dependence import Domain

_KNOTS = np.array([-12, *range(-4, 5), 12], float)


class Starts:
    """Draws from the prior, with a share from a small box about the position.

    The box rescues a prior so vague that its draws have no finite density.

    Attributes:
        center, scale: Of the draws. The scale is the search's unit of length.
        discrete_draws: A sample of their discrete values.
        effort: The factor on all the search's budgets.
    """

    def __init__(
        self, model: Searchable, density: BatchedDensity, rng: np.random.Generator, effort: float
    ) -> None:
        self.model, self.density, self.rng, self.effort = model, density, rng, effort
        # The same for any variables, so that the prior is compiled once.
        self._width = int(np.clip(config.BATCH // 16 // (density.dim + 1), 1, 128))
        self.domain = Domain(model.layout, model.ranges)
        x, self.discrete_draws = self.draw(256)
        x = x[np.isfinite(x).all(1)]
        if len(x) < 16 or not x.size:
            x = density.origin.x + rng.normal(size=(16, density.dim))
        knots = np.quantile(x, expit(_KNOTS[1:-1]), axis=0) if x.size else x[: len(_KNOTS) - 2]
        ends = knots[[0, -1]] + 4 * (knots[[0, -1]] - knots[[2, -3]])
        self._knots = np.concatenate([ends[:1], knots, ends[1:]])
        self.center, spread = self._knots[5], (self._knots[6] - self._knots[4]) / 1.23
        self.scale = np.where(spread > 0, spread, 1.0)

    def quantile(self, coordinates: np.ndarray | int, levels: np.ndarray) -> np.ndarray:
        """Of each coordinate's draws, interpolated in the logit of the level."""
        place = np.interp(logit(levels), _KNOTS, np.arange(len(_KNOTS)))
        below = place.astype(int).clip(max=len(_KNOTS) - 2)
        low, high = self._knots[below, coordinates], self._knots[below + 1, coordinates]
        return low + (place - below) * (high - low)

    def draw(self, count: int) -> Rows:
        return self.inward(self.draw_outer(count))

    def inward(self, rows: Rows) -> Rows:
        """Positions of the model as the user wrote it, as starts."""
        x, d = rows
        for step in self.model.maps:
            x, d = step.start(x, d, self.rng)
        return Rows(x.astype(float), d)

    def draw_outer(self, count: int) -> Rows:
        outer = self.model.outer
        if outer.prior is not None:
            seeds = self.rng.integers(2**32, size=(count, 2), dtype=np.uint32)
            x, d = self.density.in_batches(
                partial(outer.prior.mapped, None), seeds, width=self._width
            )
            return Rows(x.astype(float), d)
        origin, domain = as_rows(outer.layout, outer.position), Domain(outer.layout, outer.ranges)
        reach = np.exp(self.rng.uniform(0, np.log(30), (count, 1)))
        x, d = (a + reach * self.rng.normal(size=(count, a.size)) for a in origin)
        sizes = domain.sizes
        uniform = domain.low + self.rng.integers(np.maximum(sizes, 1), size=d.shape)
        return Rows(x, np.where(sizes > 0, uniform, d.round()).astype(np.int32))

    def screened(self, count: int) -> Rows:
        """At most ``count`` starts of finite density, half of them the best of a larger pool."""
        pool = self.draw(config.POOL * count)
        (rows, heights), half = self._finite(pool), count // 2
        best = half + np.argsort(-heights[half:])[:half]
        drawn = joined(rows.take(slice(half)), rows.take(best))
        box = self.density.origin.x + self.rng.uniform(-1, 1, pool.x.shape) * config.BOX_RADIUS
        box[-1] = self.density.origin.x
        from_box = max(int(count * config.BOX_SHARE), count - drawn.size)
        boxed, _ = self._finite(Rows(box, pool.d).take(slice(-config.POOL * from_box, None)))
        return joined(boxed.take(slice(from_box)), drawn).take(slice(count))

    def _finite(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        heights, _ = self.density(*rows)
        # Latent counts must often all exceed observed ones, which their prior draws seldom do.
        for raised in 4 ** np.arange(9) if np.any(self.domain.sizes == 0) else ():
            if np.isfinite(heights).any():
                break
            rows = Rows(rows.x, (rows.d + raised * (self.domain.sizes == 0)).astype(np.int32))
            heights, _ = self.density(*rows)
        return rows.take(np.isfinite(heights)), heights[np.isfinite(heights)]
