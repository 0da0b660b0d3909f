"""A measured series: its shape, its scale and its wraps."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax._checks import as_numbers
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace
from ddhmc_jax.lds.system import MAX_FRAMES

_PENALTY, _NOISE_PRICE = 0.01, 4.0
_LOWEST_PRICE, _SMALL_SPIKE = 1.6, 0.025
"""In deviations of the noise, and as a share of the largest spike: calcium traces."""
_TAPS, _WINDOWS = 8, 4096
_NORMAL_QUARTILE = 0.3186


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


def default_penalty(
    y: Float[AnyArray, "frames channels"], response: AnyArray = 0.0, nonnegative: bool = False
) -> Any:
    """A spike must pay for itself over the time in which the series changes, and outdo the noise.

    The first is the variance times the frames that the series takes to move by its own size, so it
    follows both the unit and the frame rate. Without reweighting, pass the impulse ``response``:
    the price must then also beat all that noise gains by it. Where that price would hide small
    ``nonnegative`` spikes, it is lowered, at the cost of a few tiny false ones.
    """
    xp, noise = namespace(y, response), noise_level(y)

    def mean(values: AnyArray, axis: int | None = None) -> Any:
        return xp.nansum(values, axis) / xp.maximum((~xp.isnan(values)).sum(axis), 1)

    size, speed = mean((y - mean(y, 0)) ** 2), mean((y[1:] - y[:-1]) ** 2)
    frames = xp.minimum(xp.sqrt(size / xp.where(speed > 0, speed, size + (size == 0))), len(y))
    against_noise = _NOISE_PRICE * np.log(len(y)) * noise**2
    moves = size > 1e-24 * mean(y**2)
    penalty = xp.where(moves, xp.maximum(_PENALTY * size * frames, against_noise), 1.0)
    gain = xp.sqrt(xp.sum(response**2))
    price = np.sqrt(2 * np.log(len(y))) * noise
    if nonnegative:
        price = xp.minimum(price, xp.maximum(_LOWEST_PRICE * noise, _SMALL_SPIKE * gain))
    return xp.maximum(penalty, 2 * price * gain)


def noise_level(y: Float[AnyArray, "frames channels"]) -> Any:
    """The standard deviation of white noise, or zero if the series is too short to tell.

    Every filter of unit norm passes the noise whole. Each channel gets the one that passes least
    of the rest, and a low quantile then ignores the spikes.
    """
    xp, count = namespace(y), len(y) - _TAPS + 1
    if count < 2 * _TAPS:
        return 0.0
    starts = np.linspace(0, count - 1, min(count, _WINDOWS)).astype(int)
    windows = y[starts[:, None] + np.arange(_TAPS)].transpose(2, 0, 1)
    windows = windows - windows.mean(2, keepdims=True)
    whole = xp.nan_to_num(windows)
    # The first eigenvector is the constant, which was taken out.
    filters = xp.linalg.eigh(whole.mT @ whole)[1][..., 1:2]
    passed = xp.sort(xp.abs(windows @ filters)[..., 0], axis=1)
    quartiles = passed[np.arange(len(passed)), (~xp.isnan(passed)).sum(1) // 4] / _NORMAL_QUARTILE
    return xp.sqrt(xp.mean(xp.nan_to_num(quartiles) ** 2))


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
