"""Acclaim motion files."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import MAX_COORDINATES, leap_in
from ddhmc_jax.io.asf import Skeleton, find_skeleton, read_asf
from ddhmc_jax.io.skeleton import posed, skeleton_clip
from ddhmc_jax.io.sources import number_rows, numbers, read_lines

# Vicon writes the bones of the CMU and HDM05 skeleton in this order, which is not the skeleton's.
_VICON_ORDER = [
    *("root", "lowerback", "upperback", "thorax", "lowerneck", "upperneck", "head"),
    *(
        side + bone
        for side in "rl"
        for bone in ("clavicle", "humerus", "radius", "wrist", "hand", "fingers", "thumb")
    ),
    *(side + bone for side in "rl" for bone in ("femur", "tibia", "foot", "toes")),
]


def read_amc(path: Path, fps: float | None, skeleton_path: Path | None) -> Clip:
    lines = read_lines(path)
    first = next((i for i, line in enumerate(lines) if line.strip().isdecimal()), len(lines))
    if first == len(lines):
        raise ValueError(f"line {first}: The file ends before its first frame.")
    header = {
        words[0].upper(): (number, words[1:])
        for number, line in enumerate(lines[:first], 1)
        if (words := line.split())
    }
    mentioned = " ".join(header.get("#!OML:ASF", (0, []))[1])
    skeleton = read_asf(skeleton_path or find_skeleton(path, mentioned))
    if ":RADIANS" in header or ":DEGREES" in header:
        skeleton = skeleton._replace(radians=":RADIANS" in header)
    if fps is None and ":SAMPLES-PER-SECOND" in header:
        line, words = header[":SAMPLES-PER-SECOND"]
        fps = numbers(words, line, 1)[0]
    return _clip(skeleton, *_frames(lines, first, skeleton), fps)


def from_channels(
    array: Float[np.ndarray, "frames columns"], path: Path, fps: float | None
) -> Clip:
    """An array of AMC channels, in the order of a motion file. One last column may be spare."""
    skeleton = read_asf(path)
    order = _VICON_ORDER if set(_VICON_ORDER) == set(skeleton.channels) else skeleton.channels
    columns = [column for name in order for column in skeleton.channels[name]]
    if array.shape[1] - len(columns) not in (0, 1):
        raise ValueError(f"It has {array.shape[1]} columns, but {path.name} has {len(columns)}.")
    channels = np.empty((len(array), len(columns)))
    channels[:, columns] = array[:, : len(columns)]
    return _clip(skeleton, channels, 0, fps)


def _frames(lines: list[str], first: int, skeleton: Skeleton) -> tuple[np.ndarray, int]:
    """The channels, with NaN in dropped frames, and the first frame's number."""
    rows: dict[str, list[str]] = {name: [] for name in skeleton.channels}
    places: dict[str, list[int]] = {name: [] for name in rows}
    frames, starts = [], []
    for number, line in enumerate(lines[first:], first + 1):
        name, _, rest = line.partition(" ")
        if name not in rows or not rest:
            name, *words = line.casefold().split() or ["#"]
            rest = " ".join(words)
            if name.isdecimal() and len(name) < 16 and not words:
                frames.append(int(name))
                starts.append(number)
                continue
            if name.startswith("#") or (not words and any(j.name == name for j in skeleton.joints)):
                continue
            if name not in rows:
                raise ValueError(
                    f"line {number}: '{name[:40]}' is no moving bone of {skeleton.path.name}. "
                    "Check that this is the motion's skeleton."
                )
        rows[name].append(rest)
        places[name].append(number)

    if not frames:
        raise ValueError(f"line {first + 1}: The frame's number is too large.")
    width, span = sum(map(len, skeleton.channels.values())), frames[-1] - frames[0] + 1
    for index in np.flatnonzero(np.diff(frames) <= 0)[:1] + 1:
        raise ValueError(f"line {starts[index]}: Frame {frames[index]} is out of order.")
    if (index := leap_in(np.array(frames))) is not None:
        raise ValueError(f"line {starts[index]}: The frames leap to {frames[index]:,}. Mend that.")
    if span * max(width, 3 * len(skeleton.joints)) > MAX_COORDINATES:
        raise ValueError(f"line {starts[-1]}: {span:,} frames are too many for one clip.")
    frame_lines = np.array(starts)
    channels, offsets = np.full((span, width), np.nan), np.subtract(frames, frames[0])
    for name, columns in skeleton.channels.items():
        counts = np.bincount(np.searchsorted(frame_lines, places[name]) - 1, minlength=len(frames))
        for index in np.flatnonzero(counts != 1)[:1]:
            raise ValueError(
                f"line {starts[index]}: Frame {frames[index]} has {counts[index]} rows for "
                f"'{name}'. The file may be cut short, or not belong to {skeleton.path.name}."
            )
        values = number_rows(rows[name], places[name], len(columns))
        channels[offsets, columns.start : columns.stop] = values
    return channels, frames[0]


def _clip(skeleton: Skeleton, channels: np.ndarray, start: int, fps: float | None) -> Clip:
    for joint in skeleton.joints:
        for axis, column in joint.shifts:
            channels[:, column] *= skeleton.metres
            channels[:, column] += skeleton.origin[axis] if joint.parent is None else 0
        for _, column in joint.turns if skeleton.radians else ():
            channels[:, column] = np.degrees(channels[:, column])
    recording = posed(skeleton.joints, channels, start)._replace(up="+y", unit="m")
    return skeleton_clip(skeleton.joints, channels, recording, fps)
