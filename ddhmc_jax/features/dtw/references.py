"""Many references, sorted by length and packed once into tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax._checks import as_finite
from ddhmc_jax._jax.compat import eval_context, real_dtype
from ddhmc_jax._jax.devices import in_threads, num_cores
from ddhmc_jax._padding import aligned, bucket, padded, padded_offsets
from ddhmc_jax._progress import progress
from ddhmc_jax.features.dtw.pair import Pair, front_for, pair_distance
from ddhmc_jax.features.dtw.rules import EUCLIDEAN, Rules
from ddhmc_jax.features.dtw.tile import query_room, tile_distances, uses_products

_LANES = 256
_FEW_LANES = 32
_SHORTEST = 256
_CANCELLATION = 1e-3
_THREADED_CELLS, _BATCH = 2**21, 128
"""Fewer cells times channels than this are not worth a thread."""

Series = Sequence[np.ndarray] | np.ndarray


class _Tile(NamedTuple):
    members: Int[np.ndarray, " count"]
    frames: Float[np.ndarray, "most_frames *frame"]
    starts: Int[np.ndarray, " lanes"]
    lengths: Int[np.ndarray, " #lanes"]


class References:
    """``series`` have frames of one shape. They are kept, not copied."""

    def __init__(self, series: Series, rules: Rules, name: str = "references") -> None:
        self.series, self.rules, self.name, self.dtype = series, rules, name, real_dtype()
        self.lengths = np.fromiter(map(len, series), np.int32, len(series))
        self.order = np.argsort(-self.lengths, kind="stable")
        first = self._prepared(name, series, 0)
        # Moving to the data's own origin, before any rounding, keeps float32's digits.
        self.origin = None
        if first.itemsize > self.dtype.itemsize and not callable(rules.cost):
            frame = series[0][0]
            self.origin = first[0] if rules.cost in EUCLIDEAN else np.resize(frame[0], frame.shape)
        # Long vectors suit the recurrence, but a tile of large frames must fit in the cache.
        lanes = (
            min(bucket(len(series) // 4, _FEW_LANES), _LANES) if first[0].size <= 3 else _FEW_LANES
        )
        self.tiles = [
            self._tile(self.order[start : start + lanes], lanes, first.shape[1:])
            for start in range(0, len(series), lanes)
        ]

    def distances(
        self, queries: Series | None, radius: int, progress_bar: bool | None = False
    ) -> Float[np.ndarray, "queries references"]:
        """With no queries, the references against themselves."""
        rules, rank = self.rules, np.argsort(self.order)
        mirrored = queries is None and not (rules.free or rules.asymmetric or callable(rules.cost))
        queries = self.series if queries is None else queries
        result = np.zeros((len(queries), len(self.series)), self.dtype)
        columns = np.minimum(self.lengths, 2 * radius + 1 if rules.banded else np.inf).sum()
        cells = sum(map(len, queries)) * columns * self.tiles[0].frames[0].size
        workers = num_cores() if cells > _THREADED_CELLS and not callable(rules.cost) else 1

        def fill(index: int) -> None:
            # Mirrored this way round, the last tile, which is part empty, serves few queries.
            tiles = self.tiles[: rank[index] // len(self.tiles[0].starts) + 1 if mirrored else None]
            query = self._prepared("queries", queries, index)
            self._fill(result[index], query, tiles, radius, workers if len(queries) == 1 else 1)

        def fill_all(indices: range) -> None:
            for index in indices:
                fill(index)

        # The first query compiles alone. Threads that met it together would each compile it.
        fill(0)
        for start in progress(range(1, len(queries), _BATCH), "queries", progress_bar):
            batch = range(start, min(start + _BATCH, len(queries)))
            in_threads(fill_all, [batch[k::workers] for k in range(min(workers, len(batch)))])
        if mirrored:
            result = np.where(rank[:, None] >= rank, result, result.T)
            np.fill_diagonal(result, 0)
        return result

    def _fill(
        self, row: np.ndarray, query: np.ndarray, tiles: list[_Tile], radius: int, workers: int
    ) -> None:
        room = bucket(query_room(len(query)), _SHORTEST)
        frames = np.zeros((room, *query.shape[1:]), self.dtype)
        is_moved = self.origin is not None and self.rules.cost in EUCLIDEAN
        frames[: len(query)] = query - self.origin if is_moved else query
        sizes = np.array([len(query), radius], np.int32)

        def run(share: list[_Tile]) -> None:
            # All are dispatched before any is awaited, which hides the hand-over to XLA's threads.
            with eval_context():
                found = [tile_distances(self.rules, frames, *tile[1:], sizes) for tile in share]
            for tile, distances in zip(share, found, strict=True):
                row[tile.members] = np.asarray(distances)[: len(tile.members)]

        in_threads(run, [tiles[k::workers] for k in range(min(workers, len(tiles)))])
        for member in np.flatnonzero(np.isnan(row)).tolist():
            self._prepared(self.name, self.series, member)
        if uses_products(self.rules, query[0].size):
            with eval_context():
                self._redo_near(query, row, np.concatenate([t.members for t in tiles]), radius)

    def _prepared(self, name: str, series: Series, index: int) -> np.ndarray:
        name = f"{name}[{index}]"
        return self.rules.prepared(name, as_finite(name, series[index]))

    def _tile(self, members: np.ndarray, lanes: int, frame: tuple[int, ...]) -> _Tile:
        lengths = self.lengths[members]
        if isinstance(self.series, np.ndarray):
            pieces = [self.series[members[0] : members[-1] + 1].reshape(-1, *self.series.shape[2:])]
        else:
            pieces = [self.series[index] for index in members.tolist()]
        # What is never written is never read.
        stored = aligned((lanes * bucket(lengths[0], _SHORTEST), *frame), self.dtype)
        place = stored[: lengths.sum()].reshape(-1, *pieces[0].shape[1:])
        if self.origin is None:
            np.concatenate(pieces, out=place)
        else:
            joined = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
            np.subtract(joined, self.origin.reshape(place.shape[1:]), out=place)
        starts = padded(np.cumsum(lengths, dtype=np.int32) - lengths, lanes)
        is_even = self.rules.banded and lengths[0] == lengths[-1]
        return _Tile(members, stored, starts, lengths[:1] if is_even else padded(lengths, lanes))

    def _redo_near(
        self, query: np.ndarray, row: np.ndarray, members: np.ndarray, radius: int
    ) -> None:
        """Where the product has lost too many digits, take the differences instead."""
        size = np.sum((query - query[0]) ** 2) / len(query)
        steps = len(query) if self.rules.free else np.maximum(self.lengths[members], len(query))
        square = row[members] ** 2 / (steps if self.rules.cost == "sqeuclidean" else steps**2.0)
        for member in members[square < _CANCELLATION * size]:
            other = self._prepared(self.name, self.series, member)
            pair = packed_pair(self.rules, query, other, radius)
            row[member] = 0 if np.array_equal(query, other) else pair_distance(*pair)


def packed_pair(rules: Rules, query: np.ndarray, reference: np.ndarray, radius: int) -> tuple:
    origin = query[0] * (rules.cost in EUCLIDEAN)
    frames = (padded_offsets(series, origin) for series in (query, reference))
    pair = Pair(*frames, *np.array([len(query), len(reference), radius], np.int32))  # pyright: ignore[reportArgumentType]
    return front_for(rules, pair), pair
