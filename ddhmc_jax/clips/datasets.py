"""Arrays, and the xarray data sets of the ``movement`` package, as sightings."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ddhmc_jax._checks import as_numbers
from ddhmc_jax.clips.tables import frames_at, tidy_rate
from ddhmc_jax.clips.tracks import Recording, Sightings, whole

_AXES = ("frames", "objects", "points")
_COORDINATES = ("xy", "xyz", "xyc", "xyzc")


def from_array(
    positions: Any, points: Sequence[str] | None, confidence: Any, axes: str | None = None
) -> Recording:
    array = as_numbers("positions", positions)
    if axes is not None:
        array, confidence = _in_order(np.asarray(array), confidence, axes)
    if not 2 <= array.ndim <= 4 or array.shape[-1] not in (2, 3):
        raise ValueError(
            "`positions` must have shape (frames, points, dims), (frames, dims) or "
            f"(frames, objects, points, dims), with 2 or 3 dims, not {array.shape}."
        )
    trust = (
        np.ones(array.shape[:-1]) if confidence is None else as_numbers("confidence", confidence)
    )
    if trust.shape != array.shape[:-1]:
        raise ValueError(f"`confidence` must have shape {array.shape[:-1]}, not {trust.shape}.")
    shape = (len(array), *(1,) * (4 - array.ndim), *array.shape[1:])
    array, trust = np.asarray(array).reshape(shape), trust.reshape(shape[:-1])
    names = None if points is None else list(map(str, points if np.iterable(points) else [points]))
    if names is not None and not len(set(names)) == len(names) == shape[2]:
        raise ValueError(f"`points` must hold {shape[2]} different names, not {names}.")
    owners = [str(index) if shape[1] > 1 else "" for index in range(shape[1])]
    return Recording(
        [
            whole(array[:, index], names, owner)._replace(confidence=trust[:, index])
            for index, owner in enumerate(owners)
        ]
    )


def _in_order(array: np.ndarray, confidence: Any, axes: str) -> tuple[np.ndarray, Any]:
    """The positions as (frames, objects, points, dims), and their confidences."""
    names = re.findall(r"\w+", str(axes).casefold())
    others = [name for name in names if name not in _AXES]
    is_valid = len(set(names)) == len(names) == array.ndim and "frames" in names
    if not (is_valid and len(others) == 1 and others[0] in _COORDINATES):
        raise ValueError(
            f"`axes` must name the {array.ndim} axes of shape {array.shape}, from {_AXES} and one "
            f"of {_COORDINATES}, not {axes!r}."
        )
    if array.shape[axis := names.index(others[0])] != len(others[0]):
        raise ValueError(
            f"`axes` has '{others[0]}', but that axis has {array.shape[axis]} entries."
        )
    if confidence is not None:
        trust, shape = as_numbers("confidence", confidence), np.delete(array.shape, axis).tolist()
        if list(trust.shape) != shape or others[0].endswith("c"):
            raise ValueError(f"`confidence` must have shape {shape}, with no c in `axes`.")
        array = np.concatenate([array, np.expand_dims(trust, axis)], axis)
    absent = [name for name in _AXES if name not in names]
    order = [(names + absent).index(name) for name in (*_AXES, *others)]
    array, dims = (
        array.reshape(array.shape + (1,) * len(absent)).transpose(order),
        len(others[0].strip("c")),
    )
    return array[..., :dims], array[..., dims] if array.shape[-1] > dims else None


def from_dataset(source: Any) -> Recording:
    """``source`` is a data set with ``position`` and perhaps ``confidence``, or the positions."""
    variables = getattr(source, "data_vars", {"position": source})
    position = variables.get("position")
    if position is None or not {"time", "space"} <= set(position.dims):
        raise ValueError("`positions` must have a `position` variable over `time` and `space`.")
    axes = ["time"]
    for axis in ("individual", "keypoint"):
        axes.append(f"{axis}s" if f"{axis}s" in position.dims else axis)
        if axes[-1] not in position.dims:
            position = position.expand_dims({axis: [""]})
    position = position.transpose(*axes, "space")
    values = np.asarray(position, float)
    trust = np.ones(values.shape[:-1])
    if "confidence" in variables:
        confidence = variables["confidence"].broadcast_like(position.isel(space=0))
        trust = np.asarray(confidence.transpose(*axes), float)

    times, fps = np.asarray(position["time"], float), source.attrs.get("fps")
    frames = times.round()
    if source.attrs.get("time_unit") == "seconds":
        frames = frames_at(times)
        # The attribute outlives resampling, so the times come first.
        fps = tidy_rate(np.ptp(frames) / np.ptp(times)) if np.ptp(times) else fps
        frames += round(times[0] * (fps or 0))
    elif np.any(frames != times):
        frames = frames_at(times)
    owners, points = ([str(name) for name in position[axis].values] for axis in axes[1:])
    sightings = [
        Sightings(owner, points, frames.astype(np.int64), values[:, index], trust[:, index])
        for index, owner in enumerate(owners)
    ]
    unit = source.attrs.get("space_unit", "px" if values.shape[-1] == 2 else None)
    unit = "px" if unit in ("pixel", "pixels") else unit
    return Recording(sightings, fps, "-y" if unit == "px" else None, unit)
