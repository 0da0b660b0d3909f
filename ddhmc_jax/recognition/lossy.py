"""Labels by lossy coding: merge groups while that shortens their joint description."""

from itertools import groupby, pairwise

import numpy as np
from jaxtyping import Float, Int

MAX_BLOCKS = 3000
_FIRST_SIZE = 2
_SPREAD = 50.0
_NEIGHBOUR_DISTORTION = 25
_DISTORTIONS = range(30, 131, 10)


def lossy_labels(blocks: Float[np.ndarray, "blocks features"]) -> Int[np.ndarray, " blocks"]:
    """Neighbours merge first, then any groups. The distortion is the lower of the two most stable.

    References:
        Ma, Derksen, Hong and Wright (2007); Raptis, Wnuk and Soatto (2010), section 6.2.
    """
    blocks = blocks - blocks.mean(0)
    blocks = blocks * _SPREAD / (np.sqrt(blocks.var(0).sum()) or 1)
    groups = [
        tuple(group)
        for group in np.array_split(range(len(blocks)), max(len(blocks) // _FIRST_SIZE, 1))
    ]
    groups = _merged(blocks, groups, _NEIGHBOUR_DISTORTION, neighbours=True)
    results = [frozenset(map(frozenset, _merged(blocks, groups, d, False))) for d in _DISTORTIONS]
    runs = [(len(list(run)), result) for result, run in groupby(results)]
    labels = np.zeros(len(blocks), int)
    stable = sorted(range(len(runs)), key=lambda index: -runs[index][0])[:2]
    for label, group in enumerate(runs[min(stable)][1]):
        labels[list(group)] = label
    return labels


def _merged(
    blocks: np.ndarray, groups: list[tuple], distortion: float, neighbours: bool
) -> list[tuple]:
    groups, known, dims = list(groups), {}, blocks.shape[1]

    def bits(group: tuple) -> float:
        if group not in known:
            points = blocks[list(group)]
            mean, count = points.mean(0), len(points)
            variances = np.linalg.svd(points - mean, compute_uv=False) ** 2 / count
            spread = (count + dims) / 2 * np.log2(1 + dims * variances / distortion**2).sum()
            place = dims / 2 * np.log2(1 + mean @ mean / distortion**2)
            known[group] = spread + place - count * np.log2(count / len(blocks))
        return known[group]

    def saving(pair: tuple[int, int]) -> float:
        first, second = groups[pair[0]], groups[pair[1]]
        return bits(first) + bits(second) - bits(first + second)

    while len(groups) > 1:
        indices = range(len(groups))
        pairs = pairwise(indices) if neighbours else ((i, j) for j in indices for i in range(j))
        best = max(pairs, key=saving)
        if saving(best) <= 0:
            break
        groups[best[0]] += groups.pop(best[1])
    return groups
