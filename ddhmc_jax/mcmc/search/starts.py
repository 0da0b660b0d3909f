"""Where the ascents begin."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree
from scipy.stats import iqr

from ddhmc_jax.mcmc.search.landscape import Landscape
from ddhmc_jax.mcmc.search.program import Program

StartSampler = Callable[[PRNGKeyArray], PyTree]

_POOL = 4


class Starts:
    """Draws from the user's sampler, with a share from a small box about the position.

    The box rescues a prior so vague that its draws have no finite density.

    Attributes:
        center: The median of the draws.
        scale: Their spread, which is the search's unit of length.
    """

    def __init__(
        self, landscape: Landscape, sample_start: StartSampler | None, rng: np.random.Generator
    ) -> None:
        self.landscape, self.rng, self._sample = landscape, rng, None
        if sample_start is not None:

            def from_seed(seed: jax.Array) -> PyTree:
                return sample_start(jax.random.wrap_key_data(seed, impl="threefry2x32"))

            self._sample = Program(from_seed, np.zeros(2, np.uint32)).batched(quick=True)
        draws = self.draw(256)
        draws = draws[np.isfinite(draws).all(1)]
        draws = draws if len(draws) >= 16 else self._box(256)
        self.center = np.median(draws, axis=0)
        spread = np.asarray(iqr(draws, axis=0, scale="normal"))
        self.scale = np.where(spread > 0, spread, 1.0)

    def draw(self, count: int) -> Float[np.ndarray, "rows dim"]:
        if self._sample is None:
            reach = np.exp(self.rng.uniform(0, np.log(30), (count, 1)))
            return self.landscape.origin + reach * self.rng.normal(size=(count, self.landscape.dim))
        width = _POOL * self.landscape.width
        seeds = self.rng.integers(2**32, size=(-(-count // width), width, 2), dtype=np.uint32)
        draws = np.concatenate([self.landscape.flatten(self._sample(piece)) for piece in seeds])
        if draws.shape[1] != self.landscape.dim:
            raise ValueError("`sample_start` must return a pytree with the shapes of `position`.")
        return draws[:count]

    def screened(self, count: int) -> Float[np.ndarray, "rows dim"]:
        """At most ``count`` starts of finite density, half of them the best of a larger pool."""
        pool = self._finite(self.draw(_POOL * count))
        (points, heights), half = pool, count // 2
        best = half + np.argsort(-heights[half:])[:half]
        drawn = np.concatenate([points[:half], points[best]])
        from_box = max(count // 8, count - len(drawn))
        return np.concatenate([self.near_origin(from_box), drawn])[:count]

    def near_origin(self, count: int) -> Float[np.ndarray, "rows dim"]:
        points = np.concatenate([self._box(_POOL * count), self.landscape.origin[None]])
        return self._finite(points)[0][:count]

    def _box(self, count: int) -> np.ndarray:
        return self.landscape.origin + self.rng.uniform(-2, 2, (count, self.landscape.dim))

    def _finite(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heights, _ = self.landscape(points)
        return points[np.isfinite(heights)], heights[np.isfinite(heights)]
