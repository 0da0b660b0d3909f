"""Starts where the known modes do not explain the density. One evaluation vets each."""

import numpy as np

from ddhmc_jax.search import config
from ddhmc_jax.search.batched import Rows, joined
from ddhmc_jax.search.modes import Basin
from ddhmc_jax.search.starts import Starts


def surprising(starts: Starts, modes: list[Basin], pool: int, count: int) -> Rows:
    """Of a pool from the prior, the draws that lie highest above the modes' Gaussians.

    The measure is ``(log π - log q) / (1 + distance²/2)``, for the nearest Gaussian q. Some of the
    pool is drawn in toward the prior's centre, where more basins meet.
    """
    density, kept, scores = starts.density, [], []
    for size in np.diff([*range(0, pool, config.BATCH // density.dim + 1), pool]).tolist():
        x, d = starts.draw(size)
        x = starts.center + (x - starts.center) * starts.rng.uniform(0.5, 1.5, (size, 1)).clip(
            max=1
        )
        falls = np.array([np.sum(m.fit.transport.inverse(x) ** 2, axis=1) / 2 for m in modes])
        expected = np.array([m.fit.elbo - m.fit.transport.log_det for m in modes])[:, None] - falls
        evaluate = density.values if pool > config.SMALL_POOL else lambda *rows: density(*rows)[0]
        score = (evaluate(x, d) - expected.max(0)) / (1 + falls.min(0))
        best = np.argsort(-score)[:count]
        kept.append(Rows(x, d).take(best))
        scores.append(score[best])
    scores = np.concatenate(scores)
    best = np.argsort(-scores)[:count]
    return joined(*kept).take(best[np.isfinite(scores[best])])
