"""Find the plates whose entries can be relabelled without changing the density."""

import math
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.symmetries import Axes, Permutation
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.dependence import Domain

_AXIS, _SIMPLEX, _LABEL = range(3)
_POINTS = 3


class _Part(NamedTuple):
    """One way in which a leaf may belong to a plate."""

    leaf: int
    kind: int
    axis: int = 0


def find_permutations(density: BatchedDensity, domain: Domain, points: Rows) -> list[Permutation]:
    """Try a swap and a cycle on every set of parts of one size, at a few points, smallest first.

    They describe no mode yet: ``about_mode`` does that.
    """
    layout, found = density.layout, []
    points = points.take(slice(_POINTS))
    heights = density(*points)[0]
    tolerance = 1e-3 + 64 * np.finfo(density.dtype).eps * np.abs(heights)
    lengths = {
        length + extra for leaf in layout.leaves for length in leaf.shape for extra in (0, 1)
    }
    for size in sorted(lengths & set(range(2, config.MOST_SLOTS + 1))):
        parts = list(_parts(layout, domain, size))
        subsets = list(islice(_subsets(parts), config.MOST_SUBSETS))
        if not (trials := [_permutation(layout, domain, size, subset) for subset in subsets]):
            continue
        orders = np.array([1, 0, *range(2, size)]), np.roll(np.arange(size), 1)
        images = [
            t.apply(order, *row)
            for t in trials
            for order in orders
            for row in zip(*points, strict=True)
        ]
        values = density(*map(np.stack, zip(*images, strict=True)))[0].reshape(len(trials), 2, -1)
        holds = np.all(np.abs(values - heights) < tolerance, (1, 2))
        for index in sorted(np.flatnonzero(holds), key=lambda index: len(subsets[index])):
            if trials[index].features.size:
                found.append(trials[index])
    return found


def about_mode(
    permutations: list[Permutation], draws: Rows, flipped: np.ndarray
) -> Iterator[Permutation]:
    """Those that move a mode elsewhere, leaving out any that overlaps a smaller one."""
    used: set[tuple[int, int]] = set()
    for permutation in permutations:
        own = {(permutation.size, feature) for feature in permutation.features[0].tolist()}
        if used.isdisjoint(own) and (described := _about(permutation, draws, flipped)):
            used |= own
            yield described


def _about(permutation: Permutation, draws: Rows, flipped: np.ndarray) -> Permutation | None:
    """With the slots described by draws from a mode, or None if that mode is its own image.

    ``flipped`` marks the coordinates whose sign does not tell slots apart.
    """
    features = permutation.features
    items = np.stack([permutation.described(*row)[features] for row in zip(*draws, strict=True)])
    unsigned = np.isin(features, np.flatnonzero(flipped)).any(0)
    items = np.where(unsigned, np.abs(items), items)
    is_whole = np.all(items == items.round(), 0)
    centers, widths = items.mean(0), items.std(0) + 0.5 * is_whole + 1e-9
    gaps = (centers[:, None] - centers) ** 2 / (widths[:, None] ** 2 + widths**2)
    if np.max(np.sum(gaps - 1, axis=-1)) < config.DISTINCT_COPIES:
        return None
    # Narrow slots choose first.
    turns = np.argsort(np.log(widths).sum(1))
    return permutation._replace(
        centers=centers[turns], widths=widths[turns], unsigned=unsigned, turns=turns
    )


def _parts(layout: Layout, domain: Domain, size: int) -> Iterator[_Part]:
    for leaf, (like, is_real) in enumerate(zip(layout.leaves, layout.is_real, strict=True)):
        yield from (_Part(leaf, _AXIS, axis) for axis, n in enumerate(like.shape) if n == size)
        if is_real and like.size and (like.shape or (1,))[-1] == size - 1:
            yield _Part(leaf, _SIMPLEX)
        if not is_real and like.size and np.all(domain.sizes[layout.places(leaf)] == size):
            yield _Part(leaf, _LABEL)


def _subsets(parts: list[_Part]) -> Iterator[tuple[_Part, ...]]:
    """From both ends of the sizes, since most plates take nearly all the parts or nearly none."""
    counts = sorted(range(1, len(parts) + 1), key=lambda count: math.comb(len(parts), count))
    return (subset for count in counts for subset in combinations(parts, count))


def _permutation(
    layout: Layout, domain: Domain, size: int, parts: tuple[_Part, ...]
) -> Permutation:
    depth = max(sum(p.leaf == part.leaf and p.kind == _AXIS for p in parts) for part in parts)
    axes = {
        True: Axes(*np.zeros((2, max(depth, 1), layout.dim), np.int32)),
        False: Axes(*np.zeros((2, max(depth, 1), layout.num_discrete), np.int32)),
    }
    labels = np.zeros(layout.num_discrete, bool)
    simplexes, features, whole = [np.zeros((0, size - 1), int)], [], []
    for leaf in sorted({part.leaf for part in parts}):
        own = [part for part in parts if part.leaf == leaf]
        places, is_real = layout.places(leaf), layout.is_real[leaf]
        permuted = [part.axis for part in own if part.kind == _AXIS]
        for row, axis in enumerate(permuted):
            axes[is_real].slots[row, places] = np.indices(places.shape)[axis]
            axes[is_real].strides[row, places] = math.prod(places.shape[axis + 1 :])
        if any(part.kind == _LABEL for part in own):
            labels[places] = True
        elif any(part.kind == _SIMPLEX for part in own):
            done, rows = sum(map(len, simplexes)), places.reshape(-1, size - 1)
            simplexes.append(rows)
            weights = layout.dim + size * done + np.arange(len(rows) * size)
            features += [] if permuted else [weights.reshape(-1, size).T]
        elif len(permuted) == 1:
            columns = np.moveaxis(places, permuted[0], 0).reshape(size, -1)
            (features if is_real else whole).append(columns)
    simplexes = np.concatenate(simplexes)
    features += [columns + layout.dim + len(simplexes) * size for columns in whole]
    features = np.concatenate([np.zeros((size, 0), int), *features], axis=1)
    blank = np.ones(features.shape)
    return Permutation(
        reals=axes[True],
        integers=axes[False],
        simplexes=simplexes,
        labels=labels,
        lowest=domain.low,
        features=features,
        centers=blank,
        widths=blank,
        unsigned=blank[0] < 0,
        turns=np.arange(size),
    )
