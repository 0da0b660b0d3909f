"""Series on a common clock."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax.clips.clip import Clip

_TYPICAL_FRAMES = 48


def common_rate(clips: Sequence[Clip]) -> float:
    """The rate at which series are compared: the slowest clip's, or less if clips are long."""
    slowest = min(clip.fps for clip in clips)
    frames = np.median([len(clip) / clip.fps for clip in clips]) * slowest
    return slowest / max(int(frames / _TYPICAL_FRAMES), 1)


def resampled(series: Any, fps: float, rate: float) -> Float[np.ndarray, "frames *rest"]:
    series = np.asarray(series)
    times = np.arange(int((len(series) - 1) * rate / fps + 1e-6) + 1) * fps / rate
    before = np.minimum((times + 1e-6).astype(int), len(series) - 1)
    share = (times - before).reshape(-1, *(1,) * (series.ndim - 1))
    return (1 - share) * series[before] + share * series[np.minimum(before + 1, len(series) - 1)]


def spaced(series: Any, count: int) -> Float[np.ndarray, "count *rest"]:
    """So many frames, from the first to the last."""
    if len(series) == 1:
        return np.repeat(series, count, axis=0)
    return resampled(series, len(series) - 1, count - 1)
