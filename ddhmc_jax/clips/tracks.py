"""Sightings of named points, and the one rule for what was not seen."""

import inspect
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace

UP_AXES = ("+x", "-x", "+y", "-y", "+z", "-z")

MIN_CONFIDENCE = 0.5
MAX_COORDINATES = 2**27
_LONGEST_GAP, _SPARSEST = 10**5, 100


class MissingDataWarning(UserWarning):
    """Some points or frames of a clip were not seen."""


class Sightings(NamedTuple):
    """Some points of one object, in the frames that have a row for them."""

    owner: str
    points: Sequence[str]
    frames: Int[np.ndarray, " rows"]
    positions: Float[np.ndarray, "rows points dims"]
    confidence: Float[np.ndarray, "rows points"] | None = None


class Recording(NamedTuple):
    """What a source holds, before any gap is filled."""

    sightings: list[Sightings]
    fps: float | None = None
    up: str | None = None
    unit: str | None = None


class Tracks(NamedTuple):
    """Finite positions in every frame. ``Clip`` documents the fields."""

    positions: Float[np.ndarray, "frames points dims"]
    missing: Bool[np.ndarray, "frames points"]
    points: tuple[str, ...]
    owners: tuple[str, ...]
    unseen: tuple[str, ...] = ()
    start: int = 0


def whole(
    positions: Float[np.ndarray, "frames points dims"],
    points: Sequence[str] | None = None,
    owner: str = "",
    start: int = 0,
) -> Sightings:
    names = [str(index) for index in range(positions.shape[1])] if points is None else points
    return Sightings(owner, names, start + np.arange(len(positions)), positions)


def leap_in(frames: Int[np.ndarray, " rows"]) -> int | None:
    """The row after a gap in the frame numbers that can only be a slip, if there is one."""
    if np.ptp(frames) < max(_LONGEST_GAP, _SPARSEST * len(frames)):
        return None
    order = np.argsort(frames)
    return int(order[np.diff(frames[order]).argmax() + 1])


def assemble(sightings: Sequence[Sightings], min_confidence: float = MIN_CONFIDENCE) -> Tracks:
    """Lay the sightings on one grid of frames, and fill what is missing."""
    frames = np.concatenate([part.frames for part in sightings])
    if (row := leap_in(frames)) is not None:
        raise ValueError(f"The frames leap to {frames[row]:,}. Mend that number, or split there.")
    start, count = int(frames.min()), int(np.ptp(frames)) + 1
    owners = [part.owner for part in sightings for _ in part.points]
    names = [point for part in sightings for point in part.points]
    if len(set(owners)) > 1:
        names = ["/".join(filter(None, pair)) for pair in zip(owners, names, strict=True)]
    dims = sightings[0].positions.shape[-1]
    if count * len(names) * dims > MAX_COORDINATES:
        raise ValueError(
            f"{count:,} frames of {len(names):,} points pass the limit of {MAX_COORDINATES:,} "
            "coordinates in one clip. Check the frame numbers, or take one object at a time."
        )
    positions = np.full((count, len(names), dims), np.nan)
    doubted, column = np.zeros((count, len(names)), bool), 0
    for part in sightings:
        cells = part.frames - start, slice(column, column + len(part.points))
        positions[cells] = part.positions
        if part.confidence is not None:
            doubted[cells] = part.confidence < min_confidence
        column += len(part.points)
    if np.isinf(positions).any():
        raise ValueError("`positions` holds an infinite value. Mark missing points with NaN.")

    absent = np.isnan(positions @ np.ones(dims))
    missing = absent | doubted
    if absent.all():
        raise ValueError("`positions` holds no sighting: every point is empty or NaN.")
    # With nothing to interpolate from, the tracker's estimates are all there is.
    seen = ~absent if missing.all() else ~missing
    kept = seen.any(0)
    if not seen.all():
        positions = filled(positions[:, kept], seen[:, kept])
    names, owners = np.array(names, object), np.array(owners, object)
    named = (tuple(part) for part in (names[kept], owners[kept], names[~kept]))
    return Tracks(positions, missing[:, kept], *named, start=start)


def filled(
    values: Float[AnyArray, "frames points dims"], seen: Bool[AnyArray, "frames points"]
) -> Float[AnyArray, "frames points dims"]:
    """Join sightings by straight lines. Before the first and after the last, stand still."""
    xp, count = namespace(values, seen), len(values)
    index = xp.arange(count)[:, None]
    before = xp.maximum.accumulate(xp.where(seen, index, -1), axis=0)
    after = xp.minimum.accumulate(xp.where(seen, index, count)[::-1], axis=0)[::-1]
    before, after = xp.where(before < 0, after, before), xp.where(after == count, before, after)
    share = ((index - before) / xp.maximum(after - before, 1)).astype(values.dtype)
    points = xp.arange(seen.shape[1])
    first, last = (values[ends.clip(0, count - 1), points] for ends in (before, after))
    return first + share[..., None] * (last - first)


def report_missing(name: str, missing: Bool[np.ndarray, "..."], unseen: Sequence[str]) -> None:
    notes = []
    if missing.size and missing.all():
        notes.append("no point reaches `min_confidence`, so the tracker's estimates are kept")
    elif missing.any():
        kind = "positions" if missing.ndim == 2 else "frames"
        notes.append(f"{missing.sum():,} of {missing.size:,} {kind} were missing and are filled in")
    if unseen:
        notes.append(f"{listed(unseen)} were never seen and are left out")
    if notes:
        message = f"{name or 'Clip'}: {'; '.join(notes)}. See `clip.missing`."
        warn_missing(message)


def warn_missing(message: str) -> None:
    """Warn at the user's own line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("ddhmc_jax."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, MissingDataWarning, stacklevel=level)


def listed(names: Any, most: int = 12) -> str:
    names = list(names)
    return str(names) if len(names) <= most else f"{names[:most]} and {len(names) - most} more"


def natural_order(name: str) -> list[Any]:
    """A sort key that ignores case and puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
