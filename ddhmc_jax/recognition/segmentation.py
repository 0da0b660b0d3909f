"""A label for each frame of a long recording, with repeated actions recognised."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from ddhmc_jax._checks import as_flag, as_positive, check_choice
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import filled
from ddhmc_jax.lds.identification import fit_sparse_lds
from ddhmc_jax.lds.series import apparent_period, as_series, unwrapped
from ddhmc_jax.recognition.body import BodyFit, body_parts, fit_body, whole_pose
from ddhmc_jax.recognition.lossy import MAX_BLOCKS, lossy_labels
from ddhmc_jax.recognition.partition import partition_labels
from ddhmc_jax.recognition.timing import in_gaps, listed_spans, runs

MAX_WINDOWS = 10_000
_BLOCKS_A_WINDOW = 20
_BINS = 11
_SAME_SPEEDS = 0.35
"""The root mean square gap in log speed below which pieces are one action: CMU 86."""


@dataclass(frozen=True, repr=False, eq=False)
class Segmentation:
    """The result of :func:`segment`. Labels count from 0 in order of first appearance."""

    labels: Int[np.ndarray, " frames"]
    fps: float

    @property
    def segments(self) -> list[tuple[int, int, int]]:
        """The first frame, the frame after the last, and the label of each."""
        return runs(self.labels)

    def __repr__(self) -> str:
        return f"Segmentation({listed_spans(self.segments, self.fps)})"


def segment(
    clip_or_angles: Any,
    fps: float | None = None,
    *,
    features: str = "speed",
    method: str = "partition",
    window: float = 2.0,
    progress_bar: bool | None = None,
) -> Segmentation:
    """Cut a recording where its character changes, and give like pieces the same label.

    Pieces whose speeds differ by little stay together, so one action stays whole. A stretch of
    missing data takes the labels of its neighbours.

    Args:
        clip_or_angles: A :class:`Clip`, a :class:`BodyFit`, or any array of shape (frames,
            channels). Wrapped angles are unwrapped, and NaN is filled.
        fps: Needed for all but a clip.
        features: What describes a window: ``"speed"``, the log of each channel's or point's mean
            speed; ``"values"``, its mean, for features of your own; ``"spikes"``, the log of each
            limb's mean root input; ``"histograms"``, the paper's histograms of those inputs.
        method: ``"partition"``, a kernel optimal partition, or ``"lossy"``, the paper's coding.
        window: In seconds. It should hold a cycle of each action; shorter actions are missed.
        progress_bar: For the fit that spikes need. By default it shows in terminals and notebooks.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> t = np.arange(900)[:, None] / 30
        >>> angles = np.sin(6 * t) * np.where((t > 10) & (t < 20), [1, 30], [30, 1])
        >>> dd.segment(angles, fps=30).labels[[150, 450, 750]].tolist()
        [0, 1, 0]
    """
    check_choice("features", features, ("speed", "values", "spikes", "histograms"))
    check_choice("method", method, ("partition", "lossy"))
    fps = getattr(clip_or_angles, "fps", None) if fps is None else fps
    if fps is None:
        raise ValueError("`fps` is needed, since only a Clip knows its frame rate.")
    span = as_positive("window", window) * as_positive("fps", fps)
    source, missing = _source(clip_or_angles)
    count = len(source.u if isinstance(source, BodyFit) else source)
    size = max(round(span / _BLOCKS_A_WINDOW), 1)
    most = MAX_BLOCKS if method == "lossy" else MAX_WINDOWS * _BLOCKS_A_WINDOW
    if not 2 <= count <= most * size:
        raise ValueError(
            f"`clip_or_angles` has {count:,} frames, but this method takes from 2 to "
            f"{most * size:,} with this `window`. Cut it in pieces, or widen the window."
        )
    values = _described(source, features, as_flag("progress_bar", progress_bar, True))
    seen = np.flatnonzero(~gaps if (gaps := in_gaps(missing, fps)).mean() < 1 else gaps)
    values, size = values[seen], min(size, len(seen))
    blocks = values[: len(seen) // size * size].reshape(len(seen) // size, size, -1).mean(1)
    width = min(round(span / size), 2 * len(blocks)) | 1
    blocks = scipy.ndimage.uniform_filter1d(blocks, width, axis=0)
    if is_log := features in ("speed", "spikes"):
        blocks = np.log(blocks.clip(0) + (0.1 * blocks.mean() or 1))
    if method == "partition":
        labels = partition_labels(blocks, width, _SAME_SPEEDS * is_log)
    else:
        labels = lossy_labels(blocks)
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    nearest = np.interp(np.arange(count), seen, np.arange(len(seen))).round().astype(int) // size
    labels = np.argsort(np.argsort(firsts))[codes][nearest.clip(max=len(codes) - 1)]
    return Segmentation(labels, float(fps))


def _source(source: Any) -> tuple[Any, Bool[np.ndarray, "frames channels"]]:
    """A clip, a fit or a filled array, and what was missing from it."""
    if isinstance(source, Clip | BodyFit):
        return source, source.missing if isinstance(source, Clip) else np.isnan(source.u)
    y = as_series("clip_or_angles", source)
    y = y[:, seen] if not (seen := ~np.isnan(y).all(0)).all() else y
    y, missing = unwrapped(y, period) if (period := apparent_period(y)) else y, np.isnan(y)
    return filled(y[..., None], ~missing)[..., 0] if missing.any() else y, missing


def _described(
    source: Any, features: str, progress_bar: bool | None
) -> Float[np.ndarray, "frames features"]:
    if features == "speed" and isinstance(source, Clip) and source.points and not source.limbs:
        # Tracks have no axes of their own, so the heading must not count.
        velocities = np.gradient(source.positions, axis=0)
        travel = velocities.mean(1, keepdims=True)
        return np.linalg.norm(np.hstack([velocities - travel, travel]), axis=2)
    if features in ("speed", "values"):
        if isinstance(source, BodyFit):
            source = np.hstack([fit.reconstruction for fit in source.limbs.values()])
        elif isinstance(source, Clip):
            source = whole_pose(body_parts(source))
        return source if features == "values" else np.abs(np.gradient(source, axis=0))
    if isinstance(source, np.ndarray):
        u = fit_sparse_lds(source, period=0, progress_bar=progress_bar).u[:, None]
    else:
        u = (fit_body(source, progress_bar=progress_bar) if isinstance(source, Clip) else source).u
    if features == "spikes":
        # The root keeps a few large spikes from deciding, however sparse the train is.
        sizes = np.sqrt(np.abs(u))
        return sizes / np.maximum(sizes.mean(0), 1e-300)
    bins = np.minimum((u + 1) / 2 * _BINS, _BINS - 1).astype(int)
    return (bins[..., None] == np.arange(_BINS)).reshape(len(u), -1)
