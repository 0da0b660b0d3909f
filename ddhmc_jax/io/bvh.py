"""Biovision hierarchy files."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tables import tidy_rate
from ddhmc_jax.io.skeleton import Joint, forward_kinematics, posed, skeleton_clip
from ddhmc_jax.io.sources import number_rows, numbers, read_lines

_CHANNEL = re.compile(r"([xyz])(position|rotation)", re.IGNORECASE)


def read_bvh(path: Path, fps: float | None) -> Clip:
    """End sites follow the joints, as ``joint_end``."""
    lines = read_lines(path)
    rest = ((number, line) for number, line in enumerate(lines, 1) if line and not line.isspace())
    joints, width = _hierarchy(rest, len(lines))
    declared, frame_time = (_stated(rest, name, len(lines)) for name in ("Frames", "Frame Time"))
    numbered = list(rest)
    line_numbers, rows = zip(*numbered, strict=True) if numbered else ((), ())
    channels = number_rows(rows, line_numbers, width) if rows else None
    if channels is None or len(rows) != declared:
        raise ValueError(
            f"line {len(lines)}: The header declares {declared:g} frames, but there are "
            f"{len(rows)}. The file may be cut short."
        )
    recording = posed(joints, channels)
    rate = tidy_rate(1 / frame_time) if frame_time > 1e-9 else None
    recording = recording._replace(
        fps=rate, up=_up(joints, recording.sightings[0].positions, width)
    )
    return skeleton_clip(joints, channels, recording, fps)


def _hierarchy(lines: Iterator[tuple[int, str]], last_line: int) -> tuple[list[Joint], int]:
    joints: list[Joint] = []
    ends: list[Joint] = []
    open_joints: list[tuple[list[Joint], int]] = []
    named, names, width = None, set(), 0
    statements = (
        (number, words)
        for number, line in lines
        for piece in re.split(r"([{}])", line)
        if (words := piece.split())
    )
    for number, (keyword, *words) in statements:
        keyword = keyword.upper()
        parent = open_joints[-1][1] if open_joints else None
        in_joint = bool(open_joints) and open_joints[-1][0] is joints
        if named is None and (keyword == "ROOT" if parent is None else keyword in ("JOINT", "END")):
            if parent is not None and not in_joint:
                raise ValueError(f"line {number}: An End Site cannot hold a joint.")
            is_end = keyword == "END" and parent is not None
            name = f"{joints[parent or 0].name}_end" if is_end else " ".join(words)
            name = f"{name}_{len(names)}" if name in names or not name else name
            names.add(name)
            named = (ends if is_end else joints), Joint(name, parent, np.zeros(3))
        elif keyword == "{" and named is not None:
            named[0].append(named[1])
            open_joints.append((named[0], len(named[0]) - 1))
            named = None
        elif keyword == "}" and open_joints and named is None:
            open_joints.pop()
        elif keyword == "OFFSET" and open_joints:
            holder, index = open_joints[-1]
            holder[index] = holder[index]._replace(offset=numbers(words, number, 3))
        elif keyword == "CHANNELS" and in_joint and parent is not None:
            matches = [match for word in words[1:] if (match := _CHANNEL.fullmatch(word))]
            if words[:1] != [str(len(matches))] or len(words) != len(matches) + 1:
                raise ValueError(f"line {number}: Expected a count and that many channel names.")
            moves: dict[str, list[tuple[int, int]]] = {"position": [], "rotation": []}
            for width, match in enumerate(matches, width + 1):  # noqa: B020
                moves[match[2].lower()].append(("xyz".index(match[1].lower()), width - 1))
            joints[parent] = joints[parent]._replace(
                shifts=moves["position"], turns=moves["rotation"]
            )
        elif keyword == "MOTION" and width and not open_joints and named is None:
            return joints + ends, width
        elif joints or named:
            raise ValueError(f"line {number}: Did not expect '{keyword[:40]}' in the hierarchy.")
    missing = "its MOTION section" if joints else "a ROOT joint"
    raise ValueError(f"line {last_line}: The file ends without {missing}.")


def _stated(lines: Iterator[tuple[int, str]], name: str, last_line: int) -> float:
    number, line = next(islice(lines, 1), (last_line, ""))
    label, _, value = line.partition(":")
    if label.lower().split() != name.lower().split():
        raise ValueError(f"line {number}: Expected '{name}:', but found '{line[:40]}'.")
    return float(numbers(value.split(), number, 1)[0])


def _up(joints: list[Joint], positions: np.ndarray, width: int) -> str:
    """The format's +y, unless the head lies along another axis both at rest and in motion."""
    heads = [index for index, joint in enumerate(joints) if "head" in joint.name.casefold()]
    if not heads:
        return "+y"
    rest = forward_kinematics([joint._replace(shifts=()) for joint in joints], np.zeros((1, width)))
    rises = (np.nansum(pose[:, heads[0]] - pose[:, 0], axis=0) for pose in (rest, positions))
    axes = {("+" if r[np.abs(r).argmax()] > 0 else "-") + "xyz"[np.abs(r).argmax()] for r in rises}
    return axes.pop() if len(axes) == 1 else "+y"
