"""Pathways: a feature of a clip, and a distance between two features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from ddhmc_jax._checks import check_choice
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.features.dtw.rules import EUCLIDEAN, KENDALL
from ddhmc_jax.features.energy import MAX_SMOOTHING, hes
from ddhmc_jax.features.hog import hog
from ddhmc_jax.features.templates import gai, gai_distance, gei
from ddhmc_jax.recognition.body import SharedSystems
from ddhmc_jax.recognition.heading import MeanPose, body_motion, body_size, upright
from ddhmc_jax.recognition.timing import interpolated, resampled, spaced

LEARNED = "learned"
BUILT_IN = "shape", "hes", "travel", "statistics", "gei", "gai", "hog", "spikes"
_PATH_POINTS = 32
_TRAVEL_SECONDS = 0.15
_LONE_MATCH = 0.85
"""The shape's angle plus the energies' relative error that parts HDM05's classes best."""


@dataclass(frozen=True)
class Pathway:
    """One way to compare clips.

    Args:
        name: What the gallery calls it.
        feature: A function from a :class:`Clip` to an array.
        distance: A JAX function of two features of one shape. Or the name of one of
            :func:`dtw`'s costs: the feature is then a series, and the distance is the mean cost
            of a frame once it is warped. Or ``"learned"``, for the distance to each class in a
            metric that is fitted to the gallery's labels.
        kind: ``"form"`` or ``"motion"``, which says what the kernels and fusion rules use it for.
        ends: ``"free"`` warps all of the query onto any stretch of a clip, and ``"fixed"`` onto
            the whole of it.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> length = dd.Pathway("length", lambda c: len(c) / c.fps, lambda a, b: abs(a - b))
        >>> clips = [dd.Clip.from_tracks(np.zeros((n, 2)), fps=10) for n in (10, 40)]
        >>> dd.Gallery(clips, pathways=[length]).distances(clips[0], "length").tolist()
        [0.0, 3.0]
    """

    name: str
    feature: Callable[[Clip], Any]
    distance: str | Callable[[Any, Any], Any] = "euclidean"
    kind: str = "motion"
    ends: str = "free"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.feature):
            raise TypeError("A pathway's `name` must be text, and its `feature` a function.")
        if not callable(self.distance):
            check_choice("distance", self.distance, (*EUCLIDEAN, *KENDALL, LEARNED))
        check_choice("kind", self.kind, ("form", "motion"))
        check_choice("ends", self.ends, ("free", "fixed"))

    @property
    def warps(self) -> bool:
        return isinstance(self.distance, str) and self.distance != LEARNED


def default_pathways(clip: Clip, has_classes: bool) -> tuple[str, ...]:
    if clip.masks is not None:
        return "shape", "hes", "gei", "gai", "hog", *["statistics"] * has_classes
    if len(clip.points) > 2:
        return "shape", "hes", "travel", *["statistics"] * has_classes
    return ("shape", "hes") if clip.points else ("hog",)


def built_in(
    name: str, example: Clip, rate: float, shared: SharedSystems | None, mean: MeanPose | None
) -> Pathway:
    check_choice("pathways", name, BUILT_IN)
    if name == "spikes" and shared is not None:
        return Pathway(name, partial(_spike_rates, shared=shared), "sqeuclidean", ends="fixed")
    if name == "statistics" and example.masks is not None:
        return Pathway(name, _coarse_gei, LEARNED, "form")
    if name in ("travel", "statistics"):
        if mean is None:
            raise ValueError(f"The '{name}' pathway needs tracks of at least 3 points.")
        if name == "travel":
            return Pathway(name, partial(_travel, mean=mean, rate=rate))
        rate = min(2 * rate, example.fps)
        return Pathway(name, partial(_statistics, mean=mean, rate=rate), LEARNED, "form")
    points = slice(None) if mean is None else mean.points
    is_upright = example.positions.shape[-1] == 3 and example.up is not None
    cost = "kendall_upright" if is_upright and len(example.points) > 2 else "kendall"
    return {
        "shape": Pathway(name, partial(_shapes, rate=rate, points=points), cost, "form"),
        "hes": Pathway(name, partial(_energy_curves, rate=rate, points=points)),
        "hog": Pathway(name, partial(_gradients, rate=rate), kind="form"),
        "gei": Pathway(name, gei, gai_distance, "form"),
        "gai": Pathway(name, _action_image, gai_distance),
    }[name]


def lone_match(pathway: Pathway, feature: np.ndarray) -> float:
    """How far a built-in pathway may put a match of a clip that has no peers, or infinity."""
    if pathway.name == "hes":
        return _LONE_MATCH * (float(np.linalg.norm(feature, axis=1).mean()) or 1e-3)
    return _LONE_MATCH if pathway.name == "shape" else np.inf


def _energy_curves(clip: Clip, rate: float, points: Any) -> Float[np.ndarray, "frames points"]:
    """The root of each point's kinetic energy, in body sizes a second."""
    positions = _facing_right(clip)[:, points]
    ruler = float(clip.outline.ruler) if clip.masks is not None else body_size(positions)
    smoothing = min(round(clip.fps / rate, 1), MAX_SMOOTHING)
    energy = np.asarray(hes(positions, clip.fps / ruler, smoothing=smoothing))
    return resampled(np.sqrt(energy), clip.fps, rate)


def _facing_right(clip: Clip) -> Float[np.ndarray, "frames points dims"]:
    if not clip.points:
        raise ValueError("It has grey frames but no points. Call `silhouettes`, or use 'hog'.")
    if clip.masks is None or not clip.outline.travels_left:
        return upright(clip)
    return clip.positions[:, -np.arange(len(clip.points))] * [-1, 1]


def _shapes(clip: Clip, rate: float, points: Any) -> Float[np.ndarray, "frames points dims"]:
    """One or two points have no shape, so theirs is that of their path."""
    positions = _facing_right(clip)
    if positions.shape[1] < 3:
        return spaced(positions, _PATH_POINTS).reshape(1, -1, positions.shape[-1])
    return resampled(positions, clip.fps, rate)[:, points]


def _travel(clip: Clip, mean: MeanPose, rate: float) -> Float[np.ndarray, "frames channels"]:
    """The body's velocity and rate of turn in its own axes, with large values compressed."""
    travel = body_motion(clip, mean, rate).travel
    smooth = scipy.ndimage.gaussian_filter1d(travel, _TRAVEL_SECONDS * rate, axis=0, mode="nearest")
    return np.arcsinh(smooth)


def _statistics(clip: Clip, mean: MeanPose, rate: float) -> Float[np.ndarray, " features"]:
    """Where each coordinate lies in the body's axes, and how much it and its derivatives vary."""
    poses, travel = body_motion(clip, mean, rate)
    poses = poses.reshape(len(poses), -1)
    velocity = np.gradient(poses, 1 / rate, axis=0)
    acceleration = np.gradient(velocity, 1 / rate, axis=0)
    deciles = interpolated(np.sort(poses, axis=0), np.array([0.1, 0.9]) * (len(poses) - 1))
    # Each floor is a spread too small to mean anything, in body sizes and seconds.
    floored = (poses, 0.01), (velocity, 0.03), (acceleration, 0.3), (travel, 0.05)
    spreads = [np.log(np.std(series, axis=0) + floor) for series, floor in floored]
    return np.concatenate([poses.mean(0), *deciles, travel.mean(0), *spreads])


def _coarse_gei(clip: Clip) -> Float[np.ndarray, "height width"]:
    return scipy.ndimage.uniform_filter(np.asarray(gei(clip)), 2)[1::2, 1::2]


def _spike_rates(clip: Clip, shared: SharedSystems) -> Float[np.ndarray, "frames channels"]:
    """The roots of each limb's positive and negative input, smoothed."""
    u = shared.inputs(clip)
    parts = np.maximum(np.hstack([u, -u]), 0)
    rates = scipy.ndimage.gaussian_filter1d(
        parts, 0.75 * shared.fps / shared.rate, axis=0, mode="nearest"
    )
    return np.sqrt(resampled(rates, shared.fps, shared.rate).clip(0))


def _action_image(clip: Clip) -> Any:
    """The floor keeps a clip that stands still at a finite distance."""
    return clip.fps * np.asarray(gai(clip)) + 1e-5


def _gradients(clip: Clip, rate: float) -> Float[np.ndarray, "frames features"]:
    images = clip.masks if clip.frames is None else clip.frames
    if images is None:
        raise ValueError("It has neither grey frames nor silhouettes.")
    boxes, mirror = None, False
    if clip.masks is not None:
        outline = clip.outline
        x, top, height = (
            np.asarray(a)[: len(clip)] for a in (outline.center, outline.top, outline.height)
        )
        x, mirror = x[:, 0] + 0.5, bool(outline.travels_left)
        boxes = np.stack([x - 0.4 * height, top - 0.05 * height, 0.8 * height, 1.1 * height], 1)
    return resampled(hog(images, boxes=boxes, mirror=mirror), clip.fps, rate)
