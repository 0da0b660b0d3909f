"""Tracks as the body sees them, so that where it stands and which way it faces change nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.timing import evenly, resampled

_CLIPS, _FRAMES, _PASSES = 200, 12, 4
_STILL, _DETACHED = 0.02, 3.0
"""In body sizes: how little a reference point moves, and how much its distance must vary."""
_FEWEST_POINTS = 4


class MeanPose(NamedTuple):
    """What a gallery's bodies are aligned with.

    Attributes:
        points: The places of the body's own points in a clip.
        pose: Their mean, centred and of unit size.
        weights: Each one's say in the heading, which is greatest for the trunk.
        axes: Those that turn: the level ones, or all if no vertical is known.
    """

    points: Int[np.ndarray, " points"]
    pose: Float[np.ndarray, "points dims"]
    weights: Float[np.ndarray, " points"]
    axes: Int[np.ndarray, " turning"]

    def rotations(
        self, centered: Float[np.ndarray, "frames points dims"]
    ) -> Float[np.ndarray, "frames dims dims"]:
        """From the room's axes to the body's, by weighted Procrustes alignment (Kabsch 1976)."""
        target = self.weights[:, None] * self.pose[:, self.axes]
        left, _, right = np.linalg.svd(centered[..., self.axes].mT @ target)
        left[..., -1] *= np.sign(np.linalg.det(left @ right))[:, None]
        rotations = np.tile(np.eye(centered.shape[-1]), (len(centered), 1, 1))
        rotations[:, self.axes[:, None], self.axes] = left @ right
        return rotations


class BodyMotion(NamedTuple):
    """In the body's axes and in body sizes. ``travel`` is its velocity, then its rate of turn."""

    poses: Float[np.ndarray, "frames points dims"]
    travel: Float[np.ndarray, "frames channels"]


def upright(clip: Clip) -> Float[np.ndarray, "frames points dims"]:
    """The positions, after a rotation that takes any known vertical to +y."""
    if clip.positions.shape[-1] == 2 or clip.up in (None, "+y"):
        return clip.positions
    sign = 1 if clip.up[0] == "+" else -1
    return np.roll(clip.positions, 1 - "xyz".index(clip.up[1]), -1) * [sign, sign, 1]


def body_size(positions: Float[np.ndarray, "frames points dims"]) -> float:
    """The points' typical distance from their centroid, or for one point, its path's extent."""
    body = positions - positions.mean(1 if positions.shape[1] > 1 else 0, keepdims=True)
    return float(np.sqrt(np.median(np.einsum("tpd,tpd->t", body, body)) / body.shape[1])) or 1.0


def body_points(clips: Sequence[Clip]) -> Int[np.ndarray, " points"]:
    """All but reference points.

    One is a skeleton's root that carries a single joint. Another stands still in most clips, at
    the origin or at very different distances from the rest.
    """
    samples, example = [evenly(clip.positions, _FRAMES) for clip in evenly(clips, _CLIPS)], clips[0]
    is_still, is_origin, reaches = [], [], []
    for x in samples:
        reach = np.linalg.norm(x - np.median(x, axis=1, keepdims=True), axis=2)
        size = np.median(reach) or 1.0
        is_still.append(np.ptp(x, axis=0).max(1) < _STILL * size)
        is_origin.append(~x.any((0, 2)))
        reaches.append(reach / size)
    is_detached = np.ptp(np.concatenate(reaches), axis=0) > _DETACHED
    is_fixed = np.mean(np.array(is_still) & (is_origin | is_detached), axis=0) > 0.5
    parents, children = np.reshape(example.bones, (-1, 2)).T.tolist()
    is_root = [parents.count(point) == 1 and point not in children for point in example.points]
    own = np.flatnonzero(~(is_fixed | is_root))
    return own if len(own) >= _FEWEST_POINTS else np.arange(len(example.points))


def mean_pose(clips: Sequence[Clip]) -> MeanPose:
    """Generalised Procrustes analysis (Gower 1975), with points weighted by their steadiness."""
    points = body_points(clips)
    samples = [evenly(upright(clip), _FRAMES)[:, points] for clip in evenly(clips, _CLIPS)]
    shapes = np.concatenate([(x - x.mean(1, keepdims=True)) / body_size(x) for x in samples])
    dims = shapes.shape[-1]
    axes = np.array([0, 2] if dims == 3 and clips[0].up else range(dims))
    found = MeanPose(points, shapes[0], np.full(len(points), 1 / len(points)), axes)
    for _ in range(_PASSES):
        centered = shapes - (found.weights @ shapes)[:, None]
        aligned = centered @ found.rotations(centered)
        variances = aligned[..., axes].var(0).sum(1)
        weights = 1 / (variances + np.median(variances) / 4 + 1e-6)
        weights /= weights.sum()
        found = found._replace(pose=aligned.mean(0) - weights @ aligned.mean(0), weights=weights)
    # The body's widest direction becomes an axis, whichever way the first clip faced.
    level = found.pose[:, axes]
    principal = np.linalg.eigh(level.T @ level)[1]
    principal[:, 0] *= np.sign(np.linalg.det(principal))
    found.pose[:, axes] = level @ principal
    return found


def body_motion(clip: Clip, mean: MeanPose, rate: float) -> BodyMotion:
    if len(clip) < 2:
        raise ValueError("Motion needs at least 2 frames.")
    positions = upright(clip)[:, mean.points]
    if clip.fps > rate:
        width = np.sqrt((clip.fps / rate) ** 2 - 1) / 3
        positions = scipy.ndimage.gaussian_filter1d(positions, width, axis=0, mode="nearest")
    rate = max(rate, clip.fps / (len(clip) - 1))
    positions = resampled(positions, clip.fps, rate)
    positions = positions / body_size(positions)
    center = mean.weights @ positions
    centered = positions - center[:, None]
    rotations = mean.rotations(centered)
    velocity = (np.gradient(center, axis=0)[:, None] @ rotations)[:, 0]
    rows, columns = mean.axes[np.array(np.triu_indices(len(mean.axes), 1))]
    spin = rotations.mT @ np.gradient(rotations, axis=0)
    turn = (spin - spin.mT)[:, rows, columns] / 2
    return BodyMotion(centered @ rotations, rate * np.hstack([velocity, turn]))
