"""The models that a kernel has served, so that it searches once and its runs keep their data."""

from typing import Any, NamedTuple

import jax
import numpy as np

from ddhmc_jax.infer.state import Start
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.sampling.model import Model

_MOST_ENTRIES, _MOST_BYTES = 32, 2**28


class Served(NamedTuple):
    """``start`` is the launch after a pilot for ``num_warmup``. Pickling drops the model."""

    model: Model | None
    launch: Launch
    start: Start | None = None
    num_warmup: int | None = None


class History:
    """The latest few, by fingerprint."""

    def __init__(self) -> None:
        self._entries: dict[bytes, Served] = {}

    def get(self, fingerprint: Any) -> Served | None:
        return self._entries.get(np.asarray(fingerprint).tobytes())

    def put(self, fingerprint: np.ndarray, served: Served) -> None:
        entries = self._entries
        entries.pop(fingerprint.tobytes(), None)
        entries[fingerprint.tobytes()] = served
        while len(entries) > _MOST_ENTRIES or (len(entries) > 2 and self._bytes() > _MOST_BYTES):
            del entries[next(iter(entries))]

    def _bytes(self) -> int:
        held = [(s.model and s.model.outer.density, s.launch[:2]) for s in self._entries.values()]
        return sum(leaf.nbytes for leaf in jax.tree.leaves(held))

    def __getstate__(self) -> dict[str, Any]:
        return {"_entries": {k: served._replace(model=None) for k, served in self._entries.items()}}
