"""A NumPyro model of spike times and sizes, to put error bars on a deconvolution."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float
from numpyro import distributions as dist

from ddhmc_jax._checks import as_count, as_positive
from ddhmc_jax.lds.deconvolution import check_system, deconvolve
from ddhmc_jax.lds.series import as_series, noise_level
from ddhmc_jax.lds.system import LDS

MAX_FRAMES, MAX_TERMS = 2**13, 2**24
_SIZE_PRIOR = 0.5
_PENALTIES = (2.0, 0.5, 8.0)


class SpikeModel(NamedTuple):
    """A model with no arguments, and guesses for it: ``DDHMC(*spike_model(y, system))``."""

    model: Callable[[], None]
    guesses: list[dict[str, Any]]


def spike_model(
    y: Any, system: LDS, count: int | None = None, *, noise: float | None = None, x0: Any = None
) -> SpikeModel:
    """The series as a known system's response to a few spikes, plus Gaussian noise.

    The sites are ``time``, in frames and in order; ``size``, with a Normal(0, 0.5) prior; and
    ``noise``, unless it is given. Times are uniform, through their ``gaps``. A spike between two
    frames is shared between them. The guesses come from :func:`deconvolve` at three penalties.

    Args:
        y: Of shape (frames, channels) or (frames,), with NaN where a value is missing.
        system: The system.
        count: The number of spikes. By default, as many as the deconvolution finds. Compare
            counts by :func:`log_evidence`.
        noise: Its standard deviation, if known.
        x0: The first state, by default zero.

    Example:
        >>> import ddhmc_jax as dd
        >>> system = dd.LDS([[0.5]], [1], [8])
        >>> kernel = dd.DDHMC(*dd.spike_model([0, 0, 4, 2, 1], system, noise=0.1))
    """
    y = as_series("y", y)
    check_system(system, y)
    if not 3 <= len(y) <= MAX_FRAMES:
        raise ValueError(f"`y` must have from 3 to {MAX_FRAMES:,} frames, not {len(y):,}.")
    y = y - system.simulate(np.zeros(len(y)), x0)
    response = np.vstack([np.zeros(y.shape[1]), system.impulse_response(len(y))])
    if noise is None:
        level = max(float(noise_level(y)), 1e-3 * np.nanmax(np.abs(y))) or 1.0
    else:
        level = as_positive("noise", noise)
    price = level**2 * np.log(len(y))
    trains = [
        _spikes(deconvolve(y, system, k * price, baseline=0.0, reweightings=3, tolerance=1e-4).u)
        for k in _PENALTIES
    ]
    count = max(len(trains[0]), 1) if count is None else as_count("count", count)
    if count * y.size > MAX_TERMS:
        raise ValueError(
            f"{count} spikes times the size of `y` pass {MAX_TERMS:,}. Cut `y` in pieces."
        )
    guesses = [
        _guess(train, count, len(y)) | ({"noise": level} if noise is None else {})
        for train in trains
    ]
    return SpikeModel(partial(_model, y, response, count, level, noise is None), guesses)


def _spikes(u: Float[np.ndarray, " frames"]) -> Float[np.ndarray, "spikes 2"]:
    """The time and size of each run of one sign."""
    runs = np.split(np.arange(len(u)), np.flatnonzero(np.diff(np.sign(u))) + 1)
    spikes = [(np.average(run, weights=u[run]), u[run].sum()) for run in runs if u[run[0]]]
    return np.reshape(spikes, (-1, 2))


def _guess(spikes: Float[np.ndarray, "spikes 2"], count: int, frames: int) -> dict[str, Any]:
    """The largest spikes. If they are too few, the largest is split."""
    found = spikes.tolist() or [[frames / 2, 0.0]]
    found.sort(key=lambda spike: -abs(spike[1]))
    while len(found) < count:
        time, size = found.pop(0)
        found += [[time - 0.4, size / 2], [time + 0.4, size / 2]]
    times, sizes = np.transpose(sorted(found[:count]))
    gaps = np.maximum(np.diff(times, prepend=0, append=frames - 1), 0.05)
    return {"gaps": gaps / gaps.sum(), "size": sizes}


def _model(
    y: np.ndarray, response: np.ndarray, count: int, level: float, learns_noise: bool
) -> None:
    gaps = jnp.asarray(numpyro.sample("gaps", dist.Dirichlet(np.ones(count + 1))))
    time = jnp.asarray(numpyro.deterministic("time", (len(y) - 1) * jnp.cumsum(gaps)[:-1]))
    size = jnp.asarray(numpyro.sample("size", dist.Normal(0.0, _SIZE_PRIOR).expand([count])))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(level), 1.0)) if learns_noise else level
    frame = jnp.floor(time)
    lags, late = np.arange(len(y)) - frame.astype(int)[:, None], size * (time - frame)
    parts = (size - late, lags), (late, lags - 1)
    mean = sum(jnp.sum(w[:, None, None] * jnp.asarray(response)[at.clip(0)], 0) for w, at in parts)
    numpyro.sample("y", dist.Normal(mean, noise).mask(~np.isnan(y)), obs=np.nan_to_num(y))
