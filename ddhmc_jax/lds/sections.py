"""A system as second-order sections side by side, refined by variable projection.

Given the poles and the first state, the outputs' weights are linear. So Levenberg-Marquardt moves
only the former, in coordinates where every value is stable.
"""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from ddhmc_jax.lds.subspace import LARGEST_RADIUS
from ddhmc_jax.lds.system import LDS

_STEPS = 3
_TRIES = 6
_RIDGE = 1e-10


class Sections(NamedTuple):
    """Each row holds two unbounded reflection coefficients, and two inputs before the first frame.

    In an odd order, the last section has one pole.
    """

    parameters: Float[np.ndarray, "sections 4"]
    order: int
    damping: float = 1e-3

    @property
    def reflections(self) -> Float[np.ndarray, "sections 2"]:
        reflections = np.tanh(self.parameters[:, :2])
        reflections[-1, 1] *= 1 - self.order % 2
        return reflections

    @property
    def denominators(self) -> Float[np.ndarray, "sections 3"]:
        first, second = self.reflections.T
        return np.stack(
            [1 + 0 * first, LARGEST_RADIUS * first * (1 + second), LARGEST_RADIUS**2 * second], 1
        )


class _Projection(NamedTuple):
    signals: Float[np.ndarray, "sections longer"]
    states: Float[np.ndarray, "regressors frames"]
    inverse_gram: Float[np.ndarray, "regressors regressors"]
    weights: Float[np.ndarray, "regressors channels"]
    residual: Float[np.ndarray, "frames channels"]


def sections_like(A: Float[np.ndarray, "order order"]) -> Sections:
    poles = np.linalg.eigvals(A) / LARGEST_RADIUS
    reals = np.append(np.sort(poles[poles.imag == 0].real)[::-1], [0] * (len(A) % 2))
    pairs = np.vstack([np.stack([poles, poles.conj()], 1)[poles.imag > 0], reals.reshape(-1, 2)])
    second = pairs.prod(1).real
    reflections = np.stack([-pairs.sum(1).real / (1 + second + 1e-12), second], 1)
    return Sections(
        np.pad(np.arctanh(reflections.clip(-1 + 1e-5, 1 - 1e-5)), ((0, 0), (0, 2))), len(A)
    )


def refined(
    sections: Sections, y: Float[np.ndarray, "frames channels"], u: Float[np.ndarray, " frames"]
) -> tuple[Sections, LDS, Float[np.ndarray, " order"], Float[np.ndarray, " channels"]]:
    """Better sections, and the system, first state and offset that they stand for."""
    seen = np.isfinite(y.sum(1))
    y = np.where(seen[:, None], y, 0)
    now = _projected(sections, y, u, seen)
    for _ in range(_STEPS):
        hessian, gradient = _normal_equations(sections, now, seen)
        scales = np.diag(np.diag(hessian) + 1e-12 * hessian.max() + 1e-300)
        for _ in range(_TRIES):
            step = np.linalg.solve(hessian + sections.damping * scales, gradient).reshape(-1, 4)
            step /= max(np.abs(step[:, :2]).max(), 1)
            trial = Sections(
                sections.parameters + step, sections.order, max(sections.damping / 5, 1e-9)
            )
            tried = _projected(trial, y, u, seen)
            if np.sum(tried.residual**2) < np.sum(now.residual**2):
                sections, now = trial, tried
                break
            sections = sections._replace(damping=min(8 * sections.damping, 1e3))
    count, kept = len(sections.parameters), slice(sections.order)
    A = np.zeros((count, 2, count, 2))
    A[range(count), 0, range(count)] = -sections.denominators[:, 1:]
    A[range(count), 1, range(count), 0] = 1
    system = LDS(
        A.reshape(2 * count, -1)[kept, kept], np.tile([1.0, 0], count)[kept], now.weights[kept].T
    )
    return sections, system, now.signals[:, 1::-1].ravel()[kept], now.weights[-1]


def _filtered(sections: Sections, inputs: Float[np.ndarray, "sections longer"]) -> np.ndarray:
    return np.array(
        [
            scipy.signal.lfilter([1.0], a, row)
            for a, row in zip(sections.denominators, inputs, strict=True)
        ]
    )


def _as_states(
    signals: Float[np.ndarray, "sections *kinds longer"], seen: np.ndarray
) -> np.ndarray:
    """A section's state is its signal, one and two frames ago."""
    return np.stack([signals[..., 1:-1], signals[..., :-2]], -2) * seen


def _projected(sections: Sections, y: np.ndarray, u: np.ndarray, seen: np.ndarray) -> _Projection:
    inputs = np.hstack([sections.parameters[:, 2:], np.tile(u, (len(sections.parameters), 1))])
    signals = _filtered(sections, inputs)
    states = np.vstack([_as_states(signals, seen).reshape(-1, len(y))[: sections.order], seen])
    gram = states @ states.T
    inverse = np.linalg.inv(gram + np.diag(_RIDGE * np.diag(gram) + 1e-30))
    weights = inverse @ (states @ y)
    return _Projection(signals, states, inverse, weights, y - states.T @ weights)


def _normal_equations(
    sections: Sections, at: _Projection, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton's, with Kaufman's Jacobian."""
    count = len(sections.parameters)
    twice, impulse = (
        _filtered(sections, at.signals),
        _filtered(sections, np.tile(np.eye(1, len(seen) + 2), (count, 1))),
    )

    def delayed(signals: np.ndarray, lag: int) -> np.ndarray:
        return np.pad(signals[:, :-lag], ((0, 0), (lag, 0)))

    first, second = sections.reflections.T[..., None]
    by_a1, by_a2 = -LARGEST_RADIUS * delayed(twice, 1), -(LARGEST_RADIUS**2) * delayed(twice, 2)
    by_second = (1 - second**2) * (first * by_a1 + by_a2)
    by_second[-1] *= 1 - sections.order % 2
    changes = (1 - first**2) * (1 + second) * by_a1, by_second, impulse, delayed(impulse, 1)
    rows = _as_states(np.stack(changes, 1), seen).reshape(8 * count, -1)
    rows -= rows @ at.states.T @ at.inverse_gram @ at.states
    weights = np.pad(at.weights[:-1], ((0, sections.order % 2), (0, 0))).reshape(count, 1, 2, -1)
    weights = np.repeat(weights, 4, axis=1).reshape(8 * count, -1)
    hessian = (rows @ rows.T * (weights @ weights.T)).reshape(4 * count, 2, -1, 2).sum((1, 3))
    return hessian, np.sum(rows @ at.residual * weights, 1).reshape(-1, 2).sum(1)
