"""Forward kinematics, and the limbs of a skeleton."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import Recording, filled, whole
from ddhmc_jax.lds.series import unwrapped

_LEG = re.compile(r"leg|femur|tibia|thigh|knee|shin|foot|ankle|toe")
_ARM = re.compile(r"arm|clavicle|collar|shoulder|shldr|humerus|radius|elbow|wrist|hand")
_LEFT = re.compile(r"left|(?<![a-z])l|l$")


class Joint(NamedTuple):
    """Parents come before their children.

    Attributes:
        offset: From the parent's point, in the parent's frame.
        shifts: The axis and channel of each translation, which replaces that part of the offset.
        turns: The axis and channel of each rotation, outermost first.
        axes: The frame in which the rotations act, if it is not the parent's.
        tip: From the joint to its point, in its own frame.
    """

    name: str
    parent: int | None
    offset: Float[np.ndarray, "3"]
    shifts: Sequence[tuple[int, int]] = ()
    turns: Sequence[tuple[int, int]] = ()
    axes: Float[np.ndarray, "3 3"] | None = None
    tip: Float[np.ndarray, "3"] | None = None


def turned(
    frame: Float[np.ndarray, "3 3 *frames"], axis: int, cos: np.ndarray, sin: np.ndarray
) -> Float[np.ndarray, "3 3 *frames"]:
    """Rotate a frame, given as its three axes, about one of them."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    result = np.empty((3, 3, *np.shape(cos)))
    result[axis] = frame[axis]
    result[first] = cos * frame[first] + sin * frame[second]
    result[second] = cos * frame[second] - sin * frame[first]
    return result


def forward_kinematics(
    joints: Sequence[Joint], channels: Float[np.ndarray, "frames channels"]
) -> Float[np.ndarray, "frames joints 3"]:
    """Rotations are in degrees."""
    channels = np.ascontiguousarray(channels.T)
    radians = np.radians(channels)
    cos, sin = np.cos(radians), np.sin(radians)
    points = np.zeros((len(joints), 3, channels.shape[1]))
    frames: list[np.ndarray] = []
    for index, joint in enumerate(joints):
        frame = np.eye(3)[..., None] if joint.parent is None else frames[joint.parent]
        offset: list = list(joint.offset)
        for axis, channel in joint.shifts:
            offset[axis] = channels[channel]
        points[index] = frame[0] * offset[0] + frame[1] * offset[1] + frame[2] * offset[2]
        if joint.parent is not None:
            points[index] += points[joint.parent]
        if joint.turns:
            frame = frame if joint.axes is None else np.tensordot(joint.axes, frame, 1)
            for axis, channel in joint.turns:
                frame = turned(frame, axis, cos[channel], sin[channel])
            frame = frame if joint.axes is None else np.tensordot(joint.axes.T, frame, 1)
        if joint.tip is not None:
            points[index] += np.tensordot(joint.tip, frame, 1)
        frames.append(frame)
    return points.transpose(2, 0, 1)


def skeleton_clip(
    joints: Sequence[Joint],
    channels: Float[np.ndarray, "frames channels"],
    recording: Recording,
    fps: float | None,
) -> Clip:
    """``recording`` holds the points. Channels are NaN where they are missing."""
    turns = [
        (index, *turn)
        for index, joint in enumerate(joints)
        for turn in sorted(joint.turns, key=lambda turn: turn[1])
    ]
    turns.sort(key=lambda turn: turn[2])
    angles = channels[:, [channel for *_, channel in turns]]
    limb_of, limbs = _limbs(joints), {}
    for column, (index, *_) in enumerate(turns):
        limbs[limb_of[index]] = (*limbs.get(limb_of[index], ()), column)
    clip = Clip.from_recording(recording, fps, 0.0)
    bones = [(joints[j.parent].name, j.name) for j in joints if j.parent is not None]
    return replace(
        clip,
        angles=_continuous(angles),
        angle_names=tuple(f"{joints[index].name}.r{'xyz'[axis]}" for index, axis, _ in turns),
        limbs=limbs,
        bones=tuple(bone for bone in bones if set(bone) <= set(clip.points)),
    )


def posed(joints: Sequence[Joint], channels: np.ndarray, start: int = 0) -> Recording:
    with np.errstate(over="ignore", invalid="ignore"):
        positions = forward_kinematics(joints, channels)
    return Recording([whole(positions, [joint.name for joint in joints], start=start)])


def _continuous(angles: Float[np.ndarray, "frames channels"]) -> np.ndarray:
    angles, seen = unwrapped(angles, 360), ~np.isnan(angles)
    return angles if seen.all() else np.nan_to_num(filled(angles[..., None], seen)[..., 0])


def _limbs(joints: Sequence[Joint]) -> list[str]:
    """A limb starts at a joint with a mirror image, if an arm's or leg's name lies below it."""
    names = [joint.name.casefold() for joint in joints]
    known, sides = set(names), {}
    for name in names:
        for match in _LEFT.finditer(name):
            mirror = name[: match.start()] + ("r", "right")[len(match[0]) > 1] + name[match.end() :]
            if mirror in known:
                sides |= {name: "left", mirror: "right"}
    kinds = ["leg" if _LEG.search(n) else "arm" if _ARM.search(n) else "" for n in names]
    for joint, index in zip(joints[::-1], range(len(joints))[::-1], strict=True):
        if joint.parent is not None:
            kinds[joint.parent] = kinds[joint.parent] or kinds[index]
    limbs: list[str] = []
    parents = [joint.parent for joint in joints]
    for joint, name, kind in zip(joints, names, kinds, strict=True):
        # A root that carries one movable joint is a reference, and that joint turns the body.
        if joint.parent is None or (joint.shifts and joint.parent == 0 and parents.count(0) == 1):
            limbs.append("orientation")
        elif limbs[joint.parent] not in ("orientation", "torso"):
            limbs.append(limbs[joint.parent])
        else:
            limbs.append(f"{sides[name]} {kind}" if name in sides and kind else "torso")
    return limbs
