"""The sparse input that best explains a series."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ddhmc_jax._checks import as_count, as_finite, as_flag, as_positive, check_type
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace, real_dtype
from ddhmc_jax._padding import bucket
from ddhmc_jax.lds.interior import Constraints, minimise
from ddhmc_jax.lds.riccati import banded
from ddhmc_jax.lds.series import as_series, default_penalty
from ddhmc_jax.lds.system import LDS

REWEIGHTING_FLOOR = 0.005
MAX_STATES = 2**26
_MOST_SATURATED = 0.25
_PAPER = Constraints(is_bounded=True, is_nonnegative=False)


class Deconvolution(NamedTuple):
    """The result of :func:`deconvolve`.

    Attributes:
        u: The input, with exact zeros. The last frame's has no effect, and is zero.
        reconstruction: The output that it gives, with the baseline and in missing frames too.
        objective: The value reached, under the last weights.
        gap: The duality gap, as a share of the objective. The optimum is at most that much lower.
        baseline: Each channel's level at rest.
    """

    u: Float[AnyArray, " frames"]
    reconstruction: Float[AnyArray, "frames channels"]
    objective: Float[AnyArray, ""]
    gap: Float[AnyArray, ""]
    baseline: Float[AnyArray, " channels"]

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.u) != 1:
            return f"Deconvolution(u of shape {np.shape(self.u)})"
        spikes = f"{np.count_nonzero(self.u)} spikes in {len(self.u)} frames"
        return f"Deconvolution({spikes}, objective {self.objective:.4g}, gap {self.gap:.0e})"


def deconvolve(
    y: Any,
    system: LDS,
    penalty: Any = None,
    *,
    bound: float | None = None,
    baseline: Any = None,
    nonnegative: bool = False,
    x0: Any = None,
    weights: Any = 1.0,
    reweightings: int = 0,
    tolerance: float = 1e-6,
) -> Deconvolution:
    """Minimise ``|y - baseline - system.simulate(u, x0)|² + penalty Σ w |u|`` over inputs u.

    Time and memory are linear in the frames. It computes in float64 whatever JAX's precision, and
    returns NumPy arrays unless traced. It works under ``jit`` and ``vmap``, but not ``grad``.

    Args:
        y: Of shape (frames, channels) or (frames,), with NaN where a value is missing.
        system: A system that is not unstable.
        penalty: By default, a value that follows the unit, frame rate and noise of ``y``.
        bound: The largest ``|u|``. By default there is none.
        baseline: The level of ``y`` at rest, or one for each channel. By default it is fitted.
            ``bound=1.0, baseline=0.0`` is the paper's problem.
        nonnegative: Whether spikes can only be positive, as in calcium imaging.
        x0: The first state, by default zero.
        weights: One, or one for each frame.
        reweightings: How often to solve again with ``w = weights / (|u| + 0.005 s)``, which gives
            fewer and less shrunken spikes. s is the bound, or a rough size of the largest spike.
        tolerance: The relative duality gap to reach.

    Example:
        >>> import ddhmc_jax as dd
        >>> system = dd.LDS([[0.5]], [1.0], [8.0])
        >>> y = 7 + system.simulate([0, 20, 0, 0])
        >>> dd.deconvolve(y, system, penalty=0.1).u.round(1).tolist()
        [0.0, 20.0, 0.0, 0.0]

    References:
        Raptis, Wnuk and Soatto (2010), equation 5 and section 3.2.
    """
    y, weights = as_series("y", y), as_finite("weights", weights)
    check_system(system, y)
    if weights.shape not in ((), y.shape[:1]) or not (is_traced(weights) or np.all(weights > 0)):
        raise ValueError(f"`weights` must be one positive number, or {len(y)} of them.")
    tolerance, rounds = (
        as_positive("tolerance", tolerance),
        as_count("reweightings", reweightings, 0, 100),
    )
    penalty = None if penalty is None else as_positive("penalty", penalty)
    bound = None if bound is None else as_positive("bound", bound)
    constraints = Constraints(bound is not None, as_flag("nonnegative", nonnegative))
    level = as_finite("baseline", 0.0 if baseline is None else baseline)
    if level.shape not in ((), y.shape[1:]):
        raise ValueError(f"`baseline` must be None, one number, or {y.shape[1]} of them.")
    dtype, xp = (
        real_dtype(),
        namespace(y, system, penalty, x0, weights, level, bound, jnp.zeros(())),
    )
    with jax.enable_x64():
        y, system = jax.tree.map(lambda array: xp.asarray(array, float), (y, system))
        level = _channel_means(y) if baseline is None else level
        free = level + (0.0 if x0 is None else system.simulate(np.zeros(len(y)), x0))
        y, response = y - free, system.impulse_response(len(y))
        # The solver's input is in units of this size.
        size = bound if bound is not None else _largest_spike(y, response)
        if penalty is None:
            cost = weights * default_penalty(y, 0.0 if rounds else size * response, nonnegative)
        else:
            cost = weights * penalty * (1.0 if rounds else size)
        unit = LDS(system.A, size * system.B, system.C)
        solve = partial(
            solved,
            y,
            unit,
            tolerance=tolerance,
            constraints=constraints,
            fits_baseline=baseline is None,
        )
        result = solve(xp.broadcast_to(cost, len(y)))
        for _ in range(rounds):
            result = solve(cost / (abs(result.u) + REWEIGHTING_FLOOR))
        result = result._replace(
            u=size * result.u,
            reconstruction=result.reconstruction + free,
            baseline=result.baseline + level,
        )
        if xp is jnp:
            return jax.tree.map(lambda array: array.astype(dtype), result)
    if not result.gap <= tolerance:
        message = f"The duality gap stalled at {result.gap:.1e}. Raise `penalty` or `tolerance`."
        warnings.warn(message, stacklevel=2)
    if (saturated := np.mean(np.abs(result.u) == bound)) > _MOST_SATURATED:
        message = f"{saturated:.0%} of the input is at its bound. Leave out `bound` or `baseline`."
        warnings.warn(message, stacklevel=2)
    return result


def _channel_means(y: Float[AnyArray, "frames channels"]) -> Float[AnyArray, " channels"]:
    xp = namespace(y)
    return xp.nansum(y, 0) / xp.maximum((~xp.isnan(y)).sum(0), 1)


def _largest_spike(y: AnyArray, response: AnyArray) -> Float[AnyArray, ""]:
    xp = namespace(y, response)
    height, gain = xp.abs(xp.nan_to_num(y)).max(), xp.abs(response).max()
    return xp.where(height * gain > 0, height / xp.where(gain > 0, gain, 1), 1.0)[()]


def check_system(system: LDS, y: Float[AnyArray, "frames channels"]) -> None:
    check_type("system", system, LDS)
    if y.shape[1] != len(system.C):
        raise ValueError(
            f"`y` must have shape (frames, {len(system.C)}), like the output, not {y.shape}."
        )
    if len(y) * system.order > MAX_STATES:
        raise ValueError(
            f"The frames of `y` times the order pass {MAX_STATES:,}. Cut it in pieces."
        )
    if not is_traced(system.A) and system.spectral_radius > 1 + 1e-6:
        raise ValueError(
            f"`system` is unstable: A has an eigenvalue of modulus {system.spectral_radius:.6g}. "
            "Bring all within the unit circle."
        )


def solved(
    y: AnyArray,
    system: LDS,
    cost: AnyArray,
    tolerance: float,
    constraints: Constraints = _PAPER,
    fits_baseline: bool = False,
) -> Deconvolution:
    """From rest, on checked float64 input."""
    xp, count = namespace(y, system, cost, jnp.zeros(())), len(y)
    seen = ~xp.isnan(y)
    given, y = y, xp.where(seen, y - _channel_means(y) if fits_baseline else y, 0)
    paired, axes, constant = banded(system), None, 0.0
    if xp is np and (seen == seen[:, :1]).all():
        # With as many channels as states, series of any width share one compilation.
        spare = (0, max(len(paired.B) - y.shape[1], 0))
        axes, C = np.linalg.qr(np.pad(paired.C, (spare, (0, 0))))
        whole = np.pad(y, ((0, 0), spare))
        y, seen, paired = whole @ axes, seen[:, :1], paired._replace(C=C)
        constant, axes = float(np.sum((whole - y @ axes.T) ** 2)), axes[: len(system.C)]
    spare = (0, bucket(count) - count if xp is np else 0)
    y, seen = (xp.pad(array.astype(y.dtype), (spare, (0, 0))) for array in (y, seen))
    with jax.enable_x64():
        cost = xp.pad(cost, spare, mode="edge")
        found = minimise(paired, y, seen, cost, tolerance, constant, constraints, fits_baseline)
        u, response, objective, gap = (xp.asarray(part) for part in found)
    response = response if axes is None else response @ axes.T
    is_valid = xp.where(xp.isfinite(gap) & (seen > 0).any(), 1, xp.nan)
    u, response = is_valid * u[:count], is_valid * response[:count]
    level = _channel_means(given - response) if fits_baseline else xp.zeros(given.shape[1])
    return Deconvolution(u, response + level, objective[()], gap[()], is_valid * level)
