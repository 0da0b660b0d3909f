"""Users' clips with their names, labels and groups."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.clips.clip import Clip

Clips = Iterable[Clip] | Mapping[Any, Clip]

MAX_CLIPS = 250_000


def named_clips(clips: Any, argument: str = "clips") -> list[tuple[str, Any]]:
    if isinstance(clips, Clip | str) or not isinstance(clips, Iterable):
        raise TypeError(
            f"`{argument}` must be a list or dict of clips, not a {type(clips).__name__}."
        )
    named = (
        clips.items()
        if isinstance(clips, Mapping)
        else ((getattr(c, "name", ""), c) for c in clips)
    )
    if not (given := list(islice(named, MAX_CLIPS + 1))) or len(given) > MAX_CLIPS:
        count = "too long" if given else "empty"
        raise ValueError(f"`{argument}` is {count}. Pass from 1 to {MAX_CLIPS:,} clips.")
    for index, (_, clip) in enumerate(given):
        if not isinstance(clip, Clip):
            raise TypeError(f"`{argument}[{index}]` must be a Clip, not a {type(clip).__name__}.")
    return [(str(name), clip) for name, clip in given]


def joined_labels(
    name: str, known: tuple | None, values: Any, given: list[tuple[str, Any]]
) -> tuple | None:
    if (known is None) != (values is None):
        raise ValueError(f"`{name}` must be given for all of a gallery's clips, or for none.")
    return None if known is None else known + as_labels(name, values, [key for key, _ in given])


def as_labels(name: str, values: Any, keys: Sequence[str]) -> tuple[Any, ...]:
    """Plain Python values, one for each key. A dict is looked up by the clips' names."""
    if isinstance(values, Mapping):
        values = list(map({str(key): value for key, value in values.items()}.get, keys))
    is_listed = isinstance(values, Iterable) and not isinstance(values, str)
    values = (
        [np.asarray(v).item() if getattr(v, "shape", None) == () else v for v in values]
        if is_listed
        else []
    )
    if len(values) != len(keys):
        raise ValueError(f"`{name}` must list {len(keys)} values, one for each clip or frame.")
    for index, value in enumerate(values):
        if not isinstance(value, str | int | float | tuple) or value != value:
            raise ValueError(f"`{name}[{index}]` must be text or a number, not {value!r}.")
    return tuple(values)


def codes_of(values: Sequence[Any] | None, count: int) -> Int[np.ndarray, " clips"]:
    codes: dict[Any, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values or range(count)])


def sums_by_code(
    rows: Float[np.ndarray, "rows features"], codes: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "codes features"]:
    """Every code up to the largest must occur."""
    counts = np.bincount(codes)
    return np.add.reduceat(rows[np.argsort(codes)], np.cumsum(counts) - counts)
