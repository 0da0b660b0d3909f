"""One pathway's features of many clips, ready to be compared with a query's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_finite
from ddhmc_jax._jax.compat import eval_context, real_dtype
from ddhmc_jax._jax.devices import by_shares
from ddhmc_jax._jax.program import Pinned
from ddhmc_jax._padding import padded
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.features.dtw.references import References
from ddhmc_jax.features.dtw.rules import Rules
from ddhmc_jax.recognition.pathways import Pathway

MAX_MATRIX = 5000
_CHUNK, _QUERIES = 128, 16


class Bank:
    def __init__(
        self, pathway: Pathway, features: Sequence[np.ndarray], spread: bool = False
    ) -> None:
        self.pathway, self.features, self.spread = pathway, list(features), spread
        self._shares: dict[int, Bank] = {}
        self._halved: Bank | None = None
        self._matrix: np.ndarray | None = None
        self.warps = pathway.warps
        self._packed: dict[np.dtype, Any] = {}
        for index, feature in enumerate(features):
            self.check(f"clips[{index}]", feature)

    def check(self, name: str, feature: np.ndarray) -> None:
        expected, found = (shape[self.warps :] for shape in (self.features[0].shape, feature.shape))
        if expected != found or feature.ndim < self.warps:
            raise ValueError(
                f"Pathway '{self.pathway.name}' gives `{name}` a feature of shape {feature.shape}, "
                f"but the gallery's first clip one of shape {self.features[0].shape}."
            )

    def cost(self) -> int:
        """Roughly, the arithmetic of one comparison."""
        return (
            self.features[0].size * len(self.features[0]) ** self.warps
            if self.features[0].ndim
            else 1
        )

    def taking(self, members: Int[np.ndarray, " members"]) -> "Bank":
        return Bank(self.pathway, [self.features[index] for index in members])

    def rough_distances(self, query: np.ndarray) -> Float[np.ndarray, " clips"]:
        """Series are warped at half their frame rate, for a quarter of the work."""
        if self._halved is None:
            self._halved = Bank(self.pathway, [one[::2] for one in self.features], self.spread)
        return self._halved.distances([query[::2]])[0]

    def distances(self, queries: Sequence[np.ndarray]) -> Float[np.ndarray, "queries clips"]:
        if self.spread and 1 < jax.device_count() <= len(self.features):
            return by_shares(
                partial(self._share_distances, queries), len(queries), len(self.features)
            )
        distance, dtype = self.pathway.distance, real_dtype()
        if dtype not in self._packed:
            self._packed[dtype] = self._pack(dtype)
        if isinstance(distance, str):
            lengths = np.array([len(query) for query in queries])[:, None]
            packed = self._packed[dtype]
            frames = lengths if packed.rules.free else (lengths + packed.lengths) / 2
            steps = np.sqrt(frames) if distance == "sqeuclidean" else frames
            return packed.distances(queries, 0) / steps
        with eval_context():
            pinned, chunks = self._packed[dtype]
            rows = [[_against(pinned, query, chunk) for chunk in chunks] for query in queries]
        found = np.array([np.concatenate(row)[: len(self.features)] for row in rows], float)
        if found.ndim != 2 or not np.isfinite(found).all():
            raise ValueError(f"The distance of '{self.pathway.name}' must be one finite number.")
        return found

    def matrix(self, progress_bar: bool | None) -> Float[np.ndarray, "clips clips"]:
        if len(self.features) > MAX_MATRIX:
            raise ValueError(
                f"`gallery` may have at most {MAX_MATRIX:,} clips to compare all pairs."
            )
        if (found := self._matrix) is None:
            self._matrix = found = compared([self], [self.features], progress_bar)[0]
        return found

    def between(
        self,
        queries: Int[np.ndarray, " queries"],
        kept: Int[np.ndarray, " kept"],
        progress_bar: bool | None,
    ) -> Float[np.ndarray, "queries kept"]:
        """From some of the clips to others, as if the bank held those others alone."""
        return self.matrix(progress_bar)[queries[:, None], kept]

    def held_out(
        self,
        probes: Int[np.ndarray, " probes"],
        members: Int[np.ndarray, " members"],
        in_all_pairs: bool,
        progress_bar: bool | None,
    ) -> Float[np.ndarray, "probes members"]:
        """From some of the members to all of them. ``in_all_pairs`` says that the matrix pays."""
        if in_all_pairs:
            return self.between(members[probes], members, progress_bar)
        queries = [self.features[index] for index in members[probes]]
        return compared([self.taking(members)], [queries], progress_bar)[0]

    def _share_distances(self, queries: Sequence[np.ndarray], members: np.ndarray) -> np.ndarray:
        if (first := int(members[0])) not in self._shares:
            self._shares[first] = self.taking(members)
        return self._shares[first].distances(queries)

    def _pack(self, dtype: np.dtype) -> Any:
        if isinstance(self.pathway.distance, str):
            free = self.pathway.ends == "free"
            rules = Rules(self.pathway.distance, banded=False, free=free, asymmetric=free)
            return References(self.features, rules, "clips")
        starts = range(0, len(self.features), _CHUNK)
        chunks = (np.array(self.features[start : start + _CHUNK], dtype) for start in starts)
        with eval_context():
            # The temperatures are fitted to the distance as it is now, so it stays so.
            example = jax.ShapeDtypeStruct(self.features[0].shape, dtype)
            pinned = Pinned(self.pathway.distance, example, example)
            return pinned, [jax.device_put(padded(chunk, _CHUNK)) for chunk in chunks]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packed": {}, "_shares": {}, "_halved": None}


def compared(
    banks: Sequence[Bank], features: Sequence[Sequence[np.ndarray]], progress_bar: bool | None
) -> Float[np.ndarray, "pathways queries clips"]:
    pairs = list(zip(banks, features, strict=True))
    rows = [
        [bank.distances(queries[start : start + _QUERIES]) for bank, queries in pairs]
        for start in progress(range(0, len(features[0]), _QUERIES), "distances", progress_bar)
    ]
    return np.concatenate(rows, axis=1)


def feature_of(pathway: Pathway, name: str, clip: Clip) -> np.ndarray:
    try:
        with eval_context():
            feature = as_finite("feature", pathway.feature(clip))
        if pathway.warps and feature.ndim:
            Rules(pathway.distance, False, True, True).prepared("feature", feature)
    except ValueError as error:
        raise ValueError(f"Pathway '{pathway.name}' fails on `{name}`, {clip}: {error}") from error
    return feature


@partial(jax.jit, static_argnums=0)
def _against(distance: Callable[[Array, Array], Array], query: Array, chunk: Array) -> Array:
    return jax.vmap(distance, (None, 0))(query, chunk)
