"""A measured series: its shape, its scale and its wraps."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax.arrays import AnyArray, as_numbers, is_traced, namespace
from ddhmc_jax.lds.system import MAX_FRAMES

_PENALTY = 0.01


def as_series(name: str, y: Any) -> Float[AnyArray, "frames channels"]:
    """NaN marks what is missing."""
    y = as_numbers(name, y)
    if y.ndim not in (1, 2) or len(y) > MAX_FRAMES:
        raise ValueError(
            f"`{name}` must have shape (frames, channels), with at most {MAX_FRAMES:,} frames, "
            f"not {y.shape}."
        )
    if not is_traced(y):
        y = y.astype(float, copy=False)
        if np.isinf(y).any() or np.isnan(y).all():
            raise ValueError(f"`{name}` holds an infinite value, or nothing but NaN.")
    return y.reshape(len(y), -1)


def default_penalty(y: Float[AnyArray, "frames channels"]) -> Any:
    """A spike must pay for itself over the time in which the series changes.

    That is the mean square times the frames that the series takes to move by its own size, so it
    follows both the unit and the frame rate.
    """
    xp = namespace(y)
    size, speed = (
        xp.nansum(values**2) / xp.maximum((~xp.isnan(values)).sum(), 1)
        for values in (y, y[1:] - y[:-1])
    )
    frames = xp.minimum(xp.sqrt(size / xp.where(speed > 0, speed, 1)), len(y))
    return xp.where(size > 0, _PENALTY * size * xp.where(speed > 0, frames, 1), 1.0)


def apparent_period(y: Float[np.ndarray, "frames channels"]) -> float | None:
    """360 or 2π, if some channel moves smoothly but for jumps of nearly that."""
    for channel in y.T:
        channel = channel[~np.isnan(channel)]
        steps = np.abs(np.diff(channel))
        for period in (360.0, 2 * np.pi) if len(steps) else ():
            jumps = steps[steps > period / 4]
            wraps = len(jumps) and jumps.min() > 0.8 * period and np.ptp(channel) <= 1.001 * period
            if wraps and np.median(steps) < 0.05 * period:
                return period
    return None


def unwrapped(y: Float[np.ndarray, "frames channels"], period: float) -> np.ndarray:
    """Gaps stay NaN, and are crossed the short way round."""
    y = y.copy()
    for column in np.flatnonzero(~np.all(np.abs(np.diff(y, axis=0)) <= period / 2, axis=0)):
        seen = ~np.isnan(y[:, column])
        y[seen, column] = np.unwrap(y[seen, column], period=period)
    return y
