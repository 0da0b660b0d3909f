"""Series on a common clock."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from ddhmc_jax.clips.clip import Clip

_TYPICAL_FRAMES = 48
_LISTED = 12
_LONGEST_FILL = 0.3


def common_rate(clips: Sequence[Clip]) -> float:
    """The rate at which series are compared: the slowest clip's, or less if clips are long."""
    slowest = min(clip.fps for clip in clips)
    frames = np.median([len(clip) / clip.fps for clip in clips]) * slowest
    return slowest / max(int(frames / _TYPICAL_FRAMES), 1)


def resampled(series: Any, fps: float, rate: float) -> Float[np.ndarray, "frames *rest"]:
    count = int((len(series) - 1) * rate / fps + 1e-6) + 1
    return interpolated(series, np.arange(count) * fps / rate)


def interpolated(
    series: Any, times: Float[np.ndarray, " times"]
) -> Float[np.ndarray, "times *rest"]:
    """Linear between frames, and level after the last."""
    series = np.asarray(series)
    before = np.minimum((times + 1e-6).astype(int), len(series) - 1)
    share = (times - before).clip(0, 1).reshape(-1, *(1,) * (series.ndim - 1))
    share = share.astype(np.result_type(series, np.float32))
    return (1 - share) * series[before] + share * series[np.minimum(before + 1, len(series) - 1)]


def runs(codes: Int[np.ndarray, " frames"]) -> list[tuple[int, int, int]]:
    """The first frame, the frame after the last, and the code of each stretch of equal codes."""
    edges = [0, *(1 + np.flatnonzero(np.diff(codes))).tolist(), len(codes)]
    return [(start, stop, int(codes[start])) for start, stop in pairwise(edges)]


def listed_spans(segments: list[tuple[int, int, Any]], fps: float) -> str:
    spans = [f"{a / fps:.1f}-{b / fps:.1f} s: {label!r}" for a, b, label in segments[:_LISTED]]
    return ", ".join(spans + ["..."] * (len(segments) > _LISTED))


def in_gaps(
    missing: Bool[np.ndarray, "frames channels"], fps: float
) -> Bool[np.ndarray, " frames"]:
    """The frames of each stretch in which most is missing for too long to be filled in."""
    is_lost = 2 * missing.sum(1) > missing.shape[1]
    return scipy.ndimage.binary_opening(is_lost, np.ones(int(_LONGEST_FILL * fps) + 1))


def evenly(items: Any, most: int) -> Any:
    """Every so many of them, so that at most ``most`` remain."""
    return items[:: -(-len(items) // most)]


def spaced(series: Any, count: int) -> Float[np.ndarray, "count *rest"]:
    """So many frames, from the first to the last."""
    if len(series) == 1:
        return np.repeat(series, count, axis=0)
    return resampled(series, len(series) - 1, count - 1)
