"""Effective sample size and R-hat, as ArviZ computes them. Importing it takes a second."""

import numpy as np
import scipy
from jaxtyping import Float

from ddhmc_jax._jax.devices import in_threads, num_cores

Series = Float[np.ndarray, "columns chains draws"]
PerColumn = Float[np.ndarray, " columns"]

_BATCH_NUMBERS = 2**18
_LEVELS = 0.05, 0.5, 0.95


def worst_ess_and_rhat(draws: Float[np.ndarray, "chains draws columns"]) -> tuple[float, float]:
    """The lowest bulk or tail ESS, and the highest rank-normalised split R-hat.

    Both are from Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Columns that never
    change are left out.
    """
    chains, count, columns = draws.shape
    if count < 8:
        return 0.0, np.inf
    width = max(min(_BATCH_NUMBERS // (chains * count), -(-columns // num_cores())), 4)

    def worst(start: int) -> tuple[float, float]:
        series = _split(np.moveaxis(draws[..., start : start + width], -1, 0).astype(float))
        normal, ordered = _rank_normalised(series)
        low, middle, high = (ordered[:, int(q * ordered.shape[1]), None, None] for q in _LEVELS)
        folded = _rank_normalised(np.abs(series - middle))[0]
        with np.errstate(all="ignore"):
            sizes = effective_sizes(np.concatenate([normal, series <= low, series <= high]))
            ratios = np.concatenate([_rhat(normal), _rhat(folded)])
        return np.fmin.reduce(sizes, initial=chains * count), np.fmax.reduce(ratios, initial=1)

    ess, rhat = np.transpose(in_threads(worst, range(0, columns, width)))
    return float(ess.min()), float(rhat.max())


def effective_size(draws: Float[np.ndarray, "chains draws"]) -> float:
    """Of the mean. It is at least one, and at most the number of draws."""
    if draws.shape[1] < 4 or not np.ptp(draws.astype(float)):
        return draws.size
    return float(np.clip(effective_sizes(draws[None].astype(float))[0], 1, draws.size))


def effective_sizes(series: Series) -> PerColumn:
    """``draws / (2 Σ ρ_t - 1)``, summed over Geyer's (1992) initial monotone sequence."""
    _, chains, count = series.shape
    size = 1 << (2 * count - 1).bit_length()
    spectrum = np.fft.rfft(series - series.mean(-1, keepdims=True), size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    autocovariance = np.fft.irfft(power, size)[:, :count] / count
    within = autocovariance[:, :1] * count / (count - 1)
    between = series.mean(-1).var(1, ddof=1, keepdims=True) if chains > 1 else 0
    correlation = 1 - (within - autocovariance) / (autocovariance[:, :1] + between)
    correlation[:, 0] = np.where(np.isnan(correlation[:, 0]), np.nan, 1)
    pairs = correlation[:, : count // 2 * 2].reshape(len(series), -1, 2).sum(-1)
    time = 2 * np.minimum.accumulate(pairs.clip(0), axis=1).sum(1) - 1
    return chains * count / np.maximum(time, 1 / np.log10(chains * count))


def _split(series: Series) -> Series:
    half = series.shape[-1] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def _rank_normalised(series: Series) -> tuple[Series, Float[np.ndarray, "columns all"]]:
    """Normal scores of the ranks, with ties averaged. Also the sorted values."""
    flat = series.reshape(len(series), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, places = np.take_along_axis(flat, order, 1), np.arange(count)
    changes = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(np.where(np.pad(changes, ((0, 0), (1, 0))), places, 0), 1)
    ends = np.where(np.pad(changes, ((0, 0), (0, 1))), places, count - 1)
    last = np.minimum.accumulate(ends[:, ::-1], 1)[:, ::-1]
    scores = scipy.special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    normal = np.empty_like(flat)
    np.put_along_axis(normal, order, np.where(last - first < count - 1, scores[first + last], 0), 1)
    return normal.reshape(series.shape), ordered


def _rhat(series: Series) -> PerColumn:
    within, count = series.var(-1, ddof=1).mean(1), series.shape[-1]
    return np.sqrt((count - 1) / count + series.mean(-1).var(1, ddof=1) / within)
