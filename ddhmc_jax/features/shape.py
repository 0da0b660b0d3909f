"""Kendall's shape: what is left of a set of points without position, size and rotation."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_finite, as_flag
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace

# Abramowitz and Stegun, 4.4.46: arccos s = sqrt(1 - s) p(s) to 2e-8, at twice the speed.
_ARCCOS = (
    *(-0.0012624911, 0.0066700901, -0.0170881256, 0.0308918810),
    *(-0.0501743046, 0.0889789874, -0.2145988016, 1.5707963050),
)
_NEWTON_STEPS = 8


def shape_distance(a: Any, b: Any, *, upright: bool = False) -> Float[Array, "*batch"]:
    """The angle between two shapes, from 0 to π/2, once they are centred, scaled and rotated.

    Reflections count as different. Near zero, the angle is good to the square root of the
    precision: 5e-4 in float32.

    Args:
        a: Points of shape (..., points, dims), with 2 or 3 dims.
        b: Corresponding points. Leading axes broadcast.
        upright: In 3-D, allow rotation about the y axis only.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> triangle = np.array([[0.0, 0], [2, 0], [0, 1]])
        >>> bool(dd.shape_distance(triangle, 3 * triangle @ [[0, 1], [-1, 0]] + 7) < 1e-3)
        True

    References:
        Kendall (1984). Theobald (2005) for the rotation in 3-D.
    """
    a, b = as_finite("a", a), as_finite("b", b)
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"`a` and `b` must end in the same axes, not {a.shape} and {b.shape}.")
    upright = bool(as_flag("upright", upright))
    return shape_angle_between(preshape("a", a, upright), preshape("b", b, upright), upright)


def preshape(
    name: str, points: Float[AnyArray, "*batch points dims"], upright: bool
) -> Float[AnyArray, "*batch points dims"]:
    """Centred and of unit norm."""
    if points.ndim < 2 or points.shape[-1] not in ((3,) if upright else (2, 3)):
        dims = "3" if upright else "2 or 3"
        raise ValueError(f"`{name}` must end in axes (points, {dims}), not {points.shape}.")
    xp, (count, dims) = namespace(points), points.shape[-2:]
    # Products with a table of axes are many times faster than sums over so short an axis.
    flat, axes = points.reshape(-1, count * dims), np.tile(np.eye(dims, dtype=points.dtype), count)
    with jax.default_matmul_precision("highest"):
        centered = (flat @ axes.T / -count) @ axes
        centered += flat
        size = xp.sqrt(xp.einsum("ij,ij->i", centered, centered))
    has_size = size > 4 * xp.finfo(size.dtype).eps * xp.abs(flat[:, :dims]).sum(1) * count**0.5
    if not is_traced(size) and not has_size.all():
        raise ValueError(f"`{name}` has no shape where all its points coincide. Use more points.")
    centered *= 1 / xp.where(has_size, size, xp.nan)[:, None]
    return centered.reshape(points.shape)


@partial(jax.jit, static_argnums=2)
def shape_angle_between(a: Array, b: Array, upright: bool) -> Array:
    return shape_angle([jnp.sum(probe * b, (-2, -1)) for probe in probes(a, upright)])


def probes(shape: Float[Array, "*batch points dims"], upright: bool) -> list[Array]:
    """Copies of a shape whose inner products with another give the best rotation's."""
    axes, zero = list(jnp.moveaxis(shape, -1, 0)), jnp.zeros_like(shape[..., 0])
    if len(axes) == 2:
        copies = [axes, [-axes[1], axes[0]]]
    elif upright:
        x, y, z = axes
        copies = [[x, zero, z], [-z, zero, x], [zero, y, zero]]
    else:
        copies = [[zero] * j + [axis] + [zero] * (2 - j) for axis in axes for j in range(3)]
    return [jnp.stack(copy, -1) for copy in copies]


def shape_angle(products: Sequence[Array]) -> Array:
    upright = len(products) == 3
    if len(products) == 9:
        cosine = _best_trace([products[:3], products[3:6], products[6:]])
    else:
        cosine = root(products[0] ** 2 + products[1] ** 2) + (products[2] if upright else 0)
    size = jnp.abs(cosine)
    angle = root(1 - size) * reduce(lambda total, term: total * size + term, _ARCCOS)
    return jnp.where(cosine < 0, np.pi - angle, angle) if upright else angle


def root(square: Array) -> Array:
    """A square root that is zero at and below zero, where its gradient is zero too."""
    return jnp.where(square <= 0, 0, jnp.sqrt(jnp.where(square <= 0, 1, square)))


def _best_trace(m: Sequence[Sequence[Array]]) -> Array:
    """The largest trace of a rotation times m, which is the largest root of a quartic."""
    minors = [
        [m[i - 2][j - 2] * m[i - 1][j - 1] - m[i - 2][j - 1] * m[i - 1][j - 2] for j in range(3)]
        for i in range(3)
    ]
    p, q = (sum(entry**2 for row in matrix for entry in row) for matrix in (m, minors))
    determinant = sum(m[0][j] * minors[0][j] for j in range(3))
    trace = root(p + 2 * root(3 * jnp.asarray(q)))
    for _ in range(_NEWTON_STEPS):
        excess = trace**2 - p
        slope = 4 * trace * excess - 8 * determinant
        # Points in a line make a double root, where a step would be all rounding.
        usable = slope > jnp.finfo(trace.dtype).eps ** 0.5 * p * trace
        value = excess**2 - 4 * q - 8 * determinant * trace
        trace -= jnp.where(usable, value / jnp.where(usable, slope, 1), 0)
    return trace
