"""Products with the convolution H, and solves with ``2 H'H + diag(d)``, in linear time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace
from ddhmc_jax.lds.system import LDS

_WORST_MODES = 1e4


class Banded(NamedTuple):
    """A system whose A is a few wrapped diagonals, evenly spaced: all, or two in modal form."""

    forward: Float[AnyArray, "diagonals order"]
    backward: Float[AnyArray, "diagonals order"]
    B: Float[AnyArray, " order"]
    C: Float[AnyArray, "channels order"]


class Factor(NamedTuple):
    pivots: Float[Array, " frames"]
    gains: Float[Array, "frames order"]


def banded(system: LDS) -> Banded:
    """Blocks of two states make a Riccati step quadratic in the order, and not cubic."""
    A, B, C = system.A, system.B, system.C
    order, count = system.order, system.order
    if not is_traced(A) and (basis := _pairing_basis(A)) is not None:
        inverse = np.pad(np.linalg.inv(basis), ((0, order % 2), (0, 0)))
        basis, order, count = np.pad(basis, ((0, 0), (0, order % 2))), order + order % 2, 2
        A, B, C = inverse @ A @ basis, inverse @ B, C @ basis
    rows = np.arange(order)
    columns = (rows + np.arange(0, order, order // count)[:, None]) % order
    A = namespace(A).asarray(A)
    return Banded(A[rows, columns], A[columns, rows], B, C)


def _pairing_basis(A: Float[np.ndarray, "order order"]) -> Float[np.ndarray, "order order"] | None:
    """Coordinates in which each state meets only the one half the order away."""
    values, vectors = np.linalg.eig(A)
    pairs, reals = vectors[:, np.imag(values) > 0], np.real(vectors[:, np.imag(values) == 0])
    half = reals.shape[1] // 2 + len(A) % 2
    modal = np.hstack([np.real(pairs), reals[:, :half], np.imag(pairs), reals[:, half:]])
    if np.linalg.cond(modal) < _WORST_MODES:
        return modal
    block, units = np.arange(len(A)) // 2, np.eye(len(A))
    return None if A[block[:, None] != block].any() else np.hstack([units[:, ::2], units[:, 1::2]])


def respond(system: Banded, u: Float[Array, " frames"]) -> Float[Array, "frames channels"]:
    """``H u``."""

    def step(x: Array, spike: Array) -> tuple[Array, Array]:
        return _times(system.forward, x) + system.B * spike, x

    return jax.lax.scan(step, jnp.zeros_like(system.B), u)[1] @ system.C.T


def correlate(system: Banded, y: Float[Array, "frames channels"]) -> Float[Array, " frames"]:
    """``H'y``."""

    def step(v: Array, force: Array) -> tuple[Array, Array]:
        return _times(system.backward, v) + force, jnp.sum(system.B * v)

    return jax.lax.scan(step, jnp.zeros_like(system.B), y @ system.C, reverse=True)[1]


def factor(
    system: Banded, seen: Float[Array, "frames #channels"], d: Float[Array, " frames"]
) -> Factor:
    outers = 2 * system.C[:, :, None] * system.C[:, None]
    outers = outers if seen.shape[1] > 1 else outers.sum(0, keepdims=True)

    def step(cost: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        h = jnp.sum(cost * system.B[:, None], 0)
        gain = h / (frame[1] + jnp.sum(system.B * h))
        half = _times(system.backward, cost - h[:, None] * gain)
        whole = _times(system.backward, jax.lax.optimization_barrier(half.T))
        whole = jax.lax.optimization_barrier(whole)
        # Rounding would otherwise let an antisymmetric part grow.
        return (whole + whole.T) / 2 + jnp.sum(frame[0][:, None, None] * outers, 0), h

    # With a second output, XLA breaks up the loop on several cores.
    h = jax.lax.scan(step, jnp.zeros_like(outers[0]), (seen, d), reverse=True)[1]
    pivots = d + h @ system.B
    return Factor(pivots, h / pivots[:, None])


def solve(
    system: Banded, factor: Factor, right: Float[Array, " frames"]
) -> Float[Array, " frames"]:
    def back(v: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        force = frame[0] + jnp.sum(system.B * v)
        return _times(system.backward, v - frame[1] * force), force

    def forth(x: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        spike = frame[0] - jnp.sum(frame[1] * x)
        return _times(system.forward, x + system.B * spike), spike

    rest = jnp.zeros_like(system.B)
    forces = jax.lax.scan(back, rest, (right, factor.gains), reverse=True)[1]
    return jax.lax.scan(forth, rest, (forces / factor.pivots, factor.gains))[1]


def _times(diagonals: Float[Array, "diagonals order"], x: Float[Array, "order *rest"]) -> Array:
    count, order = diagonals.shape
    blocks = x.reshape(count, order // count, -1)
    weights = diagonals.reshape(count, count, -1, 1)
    rows = [
        sum(weights[s, i] * blocks[(i + s) % count] for s in range(count)) for i in range(count)
    ]
    return jnp.stack(rows).reshape(x.shape)
