"""A system from a series and a guess at its input, by subspace identification."""

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from ddhmc_jax.lds.system import LDS

LARGEST_RADIUS = 0.9995
_BLOCK_ROWS = 20
_MOST_OUTPUTS = 12
_LAGS = 10
_FIRST_SHARE = 0.1


def innovation_start(y: Float[np.ndarray, "frames channels"]) -> Float[np.ndarray, " frames"]:
    """The largest surprises of an autoregression, along their main direction, a frame earlier."""
    y = _leading(y)
    lags = int(np.clip(len(y) // (4 * y.shape[1]), 1, _LAGS))
    windows = _windows(y, lags + 1)
    past, now = np.hsplit(
        np.nan_to_num(windows) * ~np.isnan(windows).any(1, keepdims=True), [-y.shape[1]]
    )
    surprises = now - past @ np.linalg.lstsq(past, now, rcond=1e-10)[0]
    u = np.pad(_leading(surprises)[:, 0], (lags - 1, 1))
    u = np.where(np.abs(u) >= np.quantile(np.abs(u), 1 - _FIRST_SHARE), u, 0)
    return u / (u[np.abs(u).argmax()] or 1)


def stable_dynamics(
    y: Float[np.ndarray, "frames channels"], u: Float[np.ndarray, " frames"], order: int
) -> tuple[Float[np.ndarray, "order order"], Float[np.ndarray, "channels order"]]:
    """A and C by PO-MOESP. Eigenvalues beyond the largest radius are drawn in to it."""
    axes = _axes(y)
    width = axes.shape[1]
    rows = max(min(len(y) // (2 * width + 4), _BLOCK_ROWS), -(-order // width) + 1)
    inputs, outputs = _windows(u[:, None], 2 * rows), _windows(y @ axes, 2 * rows)
    data = np.hstack([inputs[:, ::-1], outputs])
    data = data[~np.isnan(data).any(1)]
    # The Gram matrix's factor is the LQ factor, at a fraction of the time and memory.
    gram = data.T @ data
    lower = np.linalg.cholesky(gram + np.diag(1e-11 * np.diag(gram) + 1e-13 * gram.max() + 1e-300))
    left = np.linalg.svd(lower[-rows * width :, rows : -rows * width], full_matrices=False).U[
        :, :order
    ]
    A = np.linalg.lstsq(left[:-width], left[width:])[0]
    values, vectors = np.linalg.eig(A)
    values *= LARGEST_RADIUS / np.maximum(np.abs(values), LARGEST_RADIUS)
    A = (vectors * values @ np.linalg.pinv(vectors)).real
    return A * LARGEST_RADIUS / max(
        np.abs(np.linalg.eigvals(A)).max(), LARGEST_RADIUS
    ), axes @ left[:width]


def fitted_input(
    y: Float[np.ndarray, "frames channels"],
    u: Float[np.ndarray, " frames"],
    A: np.ndarray,
    C: np.ndarray,
) -> tuple[LDS, Float[np.ndarray, " order"]]:
    """B and the first state, by least squares on the simulation error."""
    units, seen = np.eye(len(A)), ~np.isnan(y)
    columns = [LDS(A, unit, C).simulate(u)[seen] for unit in units]
    columns += [LDS(A, unit, C).impulse_response(len(y))[seen] for unit in units]
    B, x0 = np.split(np.linalg.lstsq(np.transpose(columns), y[seen], rcond=1e-10)[0], 2)
    return LDS(A, B, C), x0


def _axes(y: Float[np.ndarray, "frames channels"]) -> Float[np.ndarray, "channels axes"]:
    """The principal directions in which the series moves at all."""
    rows = np.nan_to_num(y)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    return axes[:, variances >= 1e-12 * variances[-1]][:, ::-1][:, :_MOST_OUTPUTS]


def _leading(y: Float[np.ndarray, "frames channels"]) -> Float[np.ndarray, "frames axes"]:
    return y @ _axes(y)


def _windows(y: Float[np.ndarray, "frames channels"], length: int) -> np.ndarray:
    return sliding_window_view(y, length, axis=0).swapaxes(1, 2).reshape(-1, length * y.shape[1])
