"""Where the ascents begin."""

from functools import partial

import numpy as np

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable, joined
from ddhmc_jax.search.dependence import Domain


class Starts:
    """Draws from the prior, with a share from a small box about the position.

    The box rescues a prior so vague that its draws have no finite density.

    Attributes:
        scale: The spread of the draws, which is the search's unit of length.
        discrete_draws: A sample of their discrete values.
    """

    def __init__(
        self, model: Searchable, density: BatchedDensity, rng: np.random.Generator
    ) -> None:
        self.density, self.rng, self._prior = density, rng, model.prior
        self.domain = Domain(model.layout, model.ranges)
        x, self.discrete_draws = self.draw(256)
        x = x[np.isfinite(x).all(1)]
        spread = (
            np.ptp(np.quantile(x, [0.25, 0.75], 0), 0) / 1.349 if len(x) >= 16 and x.size else 0.0
        )
        self.scale = np.where(spread > 0, spread, np.ones(density.dim))

    def draw(self, count: int) -> Rows:
        if self._prior is not None:
            seeds = self.rng.integers(2**32, size=(count, 2), dtype=np.uint32)
            x, d = self.density.in_batches(partial(self._prior.mapped, None), seeds)
            return Rows(x.astype(float), d)
        reach = np.exp(self.rng.uniform(0, np.log(30), (count, 1)))
        x, d = (a + reach * self.rng.normal(size=(count, a.size)) for a in self.density.origin)
        sizes = self.domain.sizes
        uniform = self.domain.low + self.rng.integers(np.maximum(sizes, 1), size=d.shape)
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
