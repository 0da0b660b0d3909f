"""The length of a gait cycle."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ddhmc_jax.clips.outline import Outline, as_outline

_LEAST_CORRELATION = 0.3
_NEAR_BEST = 0.7


def gait_cycle(masks: Any) -> Float[Array, ""]:
    """The frames in one cycle of two steps, seen from the side. NaN if the legs keep no rhythm.

    The legs spread once a step, so a step is the first strong peak in the autocorrelation of the
    width of the silhouette's lowest third. The clip must hold about a cycle or more.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> spread = 8 + 5 * np.cos(2 * np.pi * np.arange(60) / 12)
        >>> masks = np.abs(np.arange(-20, 20)) < spread[:, None, None] * np.ones((30, 1))
        >>> round(float(dd.gait_cycle(masks)))
        24
    """
    return period_of(as_outline(masks))


@jax.jit
def period_of(outline: Outline) -> Float[Array, ""]:
    lags = jnp.arange(len(outline.stride))
    spread = jnp.where(lags < outline.length, outline.stride / outline.height, 0)
    spread = jnp.where(lags < outline.length, spread - spread.sum() / outline.length, 0)
    products = jnp.fft.irfft(jnp.abs(jnp.fft.rfft(spread, 2 * len(lags))) ** 2)[: len(lags)]
    correlation = products / products[0] * outline.length / jnp.maximum(outline.length - lags, 1)
    before, after = jnp.roll(correlation, 1), jnp.roll(correlation, -1)
    is_peak = (correlation > before) & (correlation >= after) & (3 * lags <= 2 * outline.length)
    heights = jnp.where(is_peak & (jnp.cumsum(correlation < 0) > 0), correlation, 0)
    lag = jnp.argmax(heights >= _NEAR_BEST * heights.max())
    shift = (after - before)[lag] / (2 * (2 * correlation - before - after)[lag])
    has_rhythm = (heights[lag] > _LEAST_CORRELATION) & (products[0] > 1e-6 * outline.length)
    return jnp.where(has_rhythm, 2 * (lag + shift), jnp.nan)
