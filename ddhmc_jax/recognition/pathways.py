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
from ddhmc_jax.recognition.timing import resampled, spaced

_PATH_POINTS = 32


@dataclass(frozen=True)
class Pathway:
    """One way to compare clips.

    Args:
        name: What the gallery calls it.
        feature: A function from a :class:`Clip` to an array.
        distance: A JAX function of two features of one shape. Or the name of one of
            :func:`dtw`'s costs: the feature is then a series, and the distance is the mean cost
            of a frame once it is warped.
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
            check_choice("distance", self.distance, EUCLIDEAN + KENDALL)
        check_choice("kind", self.kind, ("form", "motion"))
        check_choice("ends", self.ends, ("free", "fixed"))


def default_pathways(clip: Clip) -> tuple[str, ...]:
    if clip.masks is not None:
        return "shape", "hes", "gei", "gai", "hog"
    return ("shape", "hes") if clip.points else ("hog",)


def built_in(name: str, example: Clip, rate: float, shared: SharedSystems | None) -> Pathway:
    check_choice("pathways", name, ("shape", "hes", "gei", "gai", "hog", "spikes"))
    if name == "spikes" and shared is not None:
        return Pathway(name, partial(_spike_rates, shared=shared), "sqeuclidean", ends="fixed")
    if name == "shape":
        is_upright = example.positions.shape[-1] == 3 and example.up is not None
        cost = "kendall_upright" if is_upright and len(example.points) > 2 else "kendall"
        return Pathway(name, partial(_shapes, rate=rate), cost, "form")
    return {
        "hes": Pathway(name, partial(_energy_curves, rate=rate)),
        "hog": Pathway(name, partial(_gradients, rate=rate), kind="form"),
        "gei": Pathway(name, gei, gai_distance, "form"),
        "gai": Pathway(name, _action_image, gai_distance),
    }[name]


def _energy_curves(clip: Clip, rate: float) -> Float[np.ndarray, "frames points"]:
    """The root of each point's kinetic energy, in body sizes a second."""
    positions = _facing_right(clip)
    body = positions - positions.mean(1 if positions.shape[1] > 1 else 0, keepdims=True)
    size = np.sqrt(np.median(np.einsum("tpd,tpd->t", body, body)) / positions.shape[1])
    ruler = float(clip.outline.ruler) if clip.masks is not None else size or 1.0
    smoothing = min(round(clip.fps / rate, 1), MAX_SMOOTHING)
    energy = np.asarray(hes(positions / ruler, clip.fps, smoothing=smoothing))
    return resampled(np.sqrt(energy), clip.fps, rate)


def _facing_right(clip: Clip) -> Float[np.ndarray, "frames points dims"]:
    if not clip.points:
        raise ValueError("It has grey frames but no points. Use the 'hog' pathway, or give masks.")
    if clip.masks is None or not clip.outline.travels_left:
        return clip.positions
    return clip.positions[:, -np.arange(len(clip.points))] * [-1, 1]


def _shapes(clip: Clip, rate: float) -> Float[np.ndarray, "frames points dims"]:
    """One or two points have no shape, so theirs is that of their path."""
    positions = _facing_right(clip)
    if positions.shape[1] < 3:
        return spaced(positions, _PATH_POINTS).reshape(1, -1, positions.shape[-1])
    if positions.shape[-1] == 3 and clip.up is not None:
        # A rotation that takes the vertical to +y.
        sign = 1 if clip.up[0] == "+" else -1
        positions = np.roll(positions, 1 - "xyz".index(clip.up[1]), -1) * [sign, sign, 1]
    return resampled(positions, clip.fps, rate)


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
    boxes = None
    if clip.masks is not None:
        outline = clip.outline
        x, top, height = (
            np.asarray(a)[: len(clip)] for a in (outline.center, outline.top, outline.height)
        )
        x = x[:, 0] + 0.5
        if outline.travels_left:
            images, x = images[..., ::-1], images.shape[2] - x
        boxes = np.stack([x - 0.4 * height, top - 0.05 * height, 0.8 * height, 1.1 * height], 1)
    return resampled(hog(images, boxes=boxes), clip.fps, rate)
