"""Segments by a kernel optimal partition, and labels by merging those that are alike."""

import numpy as np
import scipy
from jaxtyping import Float, Int

from ddhmc_jax.recognition.labels import sums_by_code

_LANDMARKS = 512
_RANK = 96
_PENALTY = 20.0
_SHORTEST, _LONGEST = 10, 600
_ALIKE = 0.5


def partition_labels(
    blocks: Float[np.ndarray, "blocks features"], window: int, least_gap: float
) -> Int[np.ndarray, " blocks"]:
    """Lengths and the penalty count blocks. The penalty is that many blocks' total variance.

    Labels whose features differ by a root mean square under ``least_gap`` are merged too.
    """
    points = _embedded(blocks)
    sums = np.vstack([np.zeros(points.shape[1]), points.cumsum(0)])
    edges = _without_blurs(_best_edges(sums), window)
    labels = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    return _merged(blocks, _merged(points, labels, _ALIKE), least_gap**2 * blocks.shape[1])


def _embedded(blocks: Float[np.ndarray, "blocks features"]) -> Float[np.ndarray, "blocks rank"]:
    """Nyström's features of a Gaussian kernel, which spare the quadratic kernel matrix."""
    chosen = np.linspace(0, len(blocks) - 1, min(len(blocks), _LANDMARKS)).astype(int)
    squares = scipy.spatial.distance.pdist(blocks[chosen], "sqeuclidean")
    if not np.any(squares > 1e-18 * np.sum(blocks[0] ** 2)):
        return np.zeros((len(blocks), 1))
    kernel = np.exp(
        -scipy.spatial.distance.cdist(blocks, blocks[chosen], "sqeuclidean")
        / np.median(squares[squares > 0])
    )
    values, vectors = np.linalg.eigh(kernel[chosen])
    kept = np.flatnonzero(values > 1e-9 * values[-1])[-_RANK:]
    points = kernel @ (vectors[:, kept] / np.sqrt(values[kept]))
    variance = 1 - np.sum(points.mean(0) ** 2)
    return (points - points.mean(0)) / np.sqrt(max(variance, 1e-9))


def _best_edges(sums: Float[np.ndarray, "edges rank"]) -> Int[np.ndarray, " edges"]:
    """Dynamic programming. A cap on length keeps it linear; merging joins what the cap cuts."""
    count, norms = len(sums) - 1, np.sum(sums**2, axis=1)
    totals, starts = np.append(0, np.full(count, np.inf)), np.zeros(count + 1, int)
    for end in range(_SHORTEST, count + 1):
        span = slice(max(end - _LONGEST, 0), end - _SHORTEST + 1)
        squares = norms[end] + norms[span] - 2 * sums[span] @ sums[end]
        options = totals[span] - squares / (end - np.arange(span.start, span.stop))
        starts[end], totals[end] = span.start + options.argmin(), options.min() + _PENALTY
    edges = [count]
    while edges[-1]:
        edges.append(int(starts[edges[-1]]))
    return np.array(edges[::-1])


def _without_blurs(edges: Int[np.ndarray, " edges"], window: int) -> Int[np.ndarray, " kept"]:
    """The window smears a sharp change into a short segment, which its neighbours then share."""
    is_short = np.diff(edges) <= window
    blurs = 1 + np.flatnonzero(is_short[1:-1] & ~is_short[:-2] & ~is_short[2:])
    edges = edges.copy()
    edges[blurs] = (edges[blurs] + edges[blurs + 1]) // 2
    return np.delete(edges, blurs + 1)


def _merged(
    points: Float[np.ndarray, "blocks features"], labels: Int[np.ndarray, " blocks"], alike: float
) -> Int[np.ndarray, " blocks"]:
    """Join the labels with the nearest means, while their squared distance is at most ``alike``."""
    _, labels, lengths = np.unique(labels, return_inverse=True, return_counts=True)
    sums = sums_by_code(points, labels)
    names, means = np.arange(len(sums)), sums / lengths[:, None]
    gaps = scipy.spatial.distance.cdist(means, means, "sqeuclidean")
    np.fill_diagonal(gaps, np.inf)
    while gaps.min() <= alike:
        kept, gone = np.unravel_index(gaps.argmin(), gaps.shape)
        names[names == gone] = kept
        sums[kept] += sums[gone]
        lengths[kept] += lengths[gone]
        means[kept], means[gone] = sums[kept] / lengths[kept], np.inf
        gaps[kept] = gaps[:, kept] = np.sum((means - means[kept]) ** 2, axis=1)
        gaps[gone] = gaps[:, gone] = gaps[kept, kept] = np.inf
    return names[labels]
