"""Whether floating point holds a density."""

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.mcmc.transports import Affine
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity

_NUDGE = 1e-4


class PrecisionError(ValueError):
    """Float32 has too few digits for the density."""


def check_precision(logdensities: Float[np.ndarray, " points"], dtype: np.dtype) -> None:
    heights = np.abs(logdensities)
    if dtype != np.float64 and np.any((heights > config.FLOAT32_LIMIT) & np.isfinite(heights)):
        raise PrecisionError(
            f"Near the mode, the log density passes {config.FLOAT32_LIMIT:.0e}. Float32 "
            "rounds it so coarsely that the draws would be biased. Call `numpyro.enable_x64()` or "
            "`jax.config.update('jax_enable_x64', True)` first, or use `dd.sample`."
        )


def rounding_errors(
    density: BatchedDensity,
    transport: Affine,
    d: Int[np.ndarray, " discrete"],
    z: Float[np.ndarray, "points dim"],
    directions: Float[np.ndarray, "points dim"],
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]:
    """How far a tiny step's change of density strays from the trapezoid rule, and the density.

    A tenth of the change is forgiven. The error is NaN where both ends have zero density.
    """
    x = transport.forward(z).astype(density.dtype)
    nudged = (transport.forward(z + _NUDGE * directions) + 4 * np.spacing(x)).astype(density.dtype)
    values, gradients = density(np.concatenate([x, nudged]), d)
    before, after = values.reshape(2, -1)
    predicted = np.vecdot(gradients.reshape(2, *x.shape).mean(0), nudged - x)
    return np.abs(after - before - predicted) - 0.1 * np.abs(predicted), before


def rounding_noise(
    density: BatchedDensity, transport: Affine, d: Int[np.ndarray, " discrete"]
) -> float:
    """In nats, how much rounding shakes the density in a mode, or coarsens its narrowest width.

    It is NaN if the density is lost in a part of the mode, for which rounding may be to blame.
    """
    z, directions = np.random.default_rng(0).normal(size=(2, density.width, density.dim))
    errors, values = rounding_errors(density, transport, d, z, directions)
    grain = np.spacing(np.abs(transport.center).astype(density.dtype))
    inverse_widths = np.linalg.norm(np.atleast_2d(transport.inverse_scale), axis=0)
    noise = np.finfo(density.dtype).eps * np.abs(values) + errors.clip(0)
    typical = np.median(noise) + np.max(grain * inverse_widths, initial=0) / 5
    return float(typical) if np.isfinite(noise).all() else np.nan
