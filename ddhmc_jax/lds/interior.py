"""Mehrotra's interior-point method for ``|H u - y|² + Σ c |u|`` with ``|u| <= 1``."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax.lds.riccati import Banded, correlate, factor, respond, solve

_MAX_ITERATIONS = 60
_TO_BOUNDARY = 0.995
_FIRST_TARGET, _TIGHTENING = 0.1, 0.03


class Solution(NamedTuple):
    u: Float[Array, " frames"]
    response: Float[Array, "frames channels"]
    objective: Float[Array, ""]
    gap: Float[Array, ""]


class _Iterate(NamedTuple):
    """With ``u = p - q``, the slacks are p, q, 1 - p and 1 - q."""

    slacks: Float[Array, "4 frames"]
    multipliers: Float[Array, "4 frames"]
    gradient: Float[Array, " frames"]
    steps: Int[Array, ""]


@on_cpu
@jax.jit
def minimise(
    system: Banded,
    y: Float[Array, "frames channels"],
    seen: Float[Array, "frames #channels"],
    c: Float[Array, " frames"],
    tolerance: Float[Array, ""],
    constant: Float[Array, ""],
) -> Solution:
    """``y`` is zero where unseen, and ``constant`` adds to the objective.

    The gap is that of the returned input, with its exact zeros.
    """
    at_rest, energy = -2 * correlate(system, y), jnp.sum(y**2)

    def relative_gap(u: Array, gradient: Array, squares: Array) -> tuple[Array, Array]:
        squares, cost = squares + constant, jnp.sum(c * jnp.abs(u))
        gap = cost + jnp.sum(gradient * u + jnp.maximum(jnp.abs(gradient) - c, 0))
        return squares + cost, jnp.where(
            gap == 0, 0, gap / jnp.maximum(squares + cost, 1e-14 * energy)
        )

    def certified(iterate: _Iterate) -> Solution:
        is_tight = iterate.slacks * c < iterate.multipliers
        p, q = jnp.where(is_tight[:2], 0.0, jnp.where(is_tight[2:], 1.0, iterate.slacks[:2]))
        response = respond(system, p - q)
        residual = seen * response - y
        gradient = 2 * correlate(system, residual)
        judged = relative_gap(p - q, gradient, jnp.sum(residual**2))
        return Solution(p - q, response, *judged)

    def tighten(carry: tuple[_Iterate, Solution, Array]) -> tuple[_Iterate, Solution, Array]:
        iterate, best, target = carry

        def is_loose(iterate: _Iterate) -> Array:
            u = iterate.slacks[0] - iterate.slacks[1]
            squares = energy + jnp.sum(u * (iterate.gradient + at_rest)) / 2
            is_far = relative_gap(u, iterate.gradient, squares)[1] > target
            return (iterate.steps == carry[0].steps) | (is_far & (iterate.steps < _MAX_ITERATIONS))

        iterate = jax.lax.while_loop(is_loose, lambda i: _newton_step(system, seen, c, i), iterate)
        found = certified(iterate)
        best = jax.tree.map(lambda new, old: jnp.where(found.gap < best.gap, new, old), found, best)
        return iterate, best, target * _TIGHTENING

    def goes_on(carry: tuple[_Iterate, Solution, Array]) -> Array:
        return (carry[1].gap > tolerance) & (carry[0].steps < _MAX_ITERATIONS)

    slacks, zero = jnp.full((4, len(y)), 0.5, y.dtype), jnp.int32(0)
    start = _Iterate(slacks, 2 * slacks * (c + 1e-3 * jnp.abs(at_rest).mean()), at_rest, zero)
    nothing = Solution(0 * c, 0 * y, *relative_gap(0 * c, at_rest, energy))
    return jax.lax.while_loop(goes_on, tighten, (start, nothing, _FIRST_TARGET * tolerance))[1]


def _newton_step(system: Banded, seen: Array, c: Array, iterate: _Iterate) -> _Iterate:
    slacks, multipliers, gradient, steps = iterate
    ratios = multipliers / slacks
    ease_p, ease_q = 1 / (ratios[:2] + ratios[2:])
    stiffness = 1 / (ease_p + ease_q)
    factors = factor(system, seen, stiffness)

    def direction(aim: Array) -> tuple[Array, Array, Array]:
        push_p, push_q = aim[0] - aim[2] - c - gradient, aim[1] - aim[3] - c + gradient
        right = stiffness * (push_p * ease_p - push_q * ease_q)
        du = solve(system, factors, right)
        dg = right - stiffness * du
        # The stiffer part is computed first, where rounding is least amplified.
        dq = jnp.where(ease_p > ease_q, (push_q + dg) * ease_q, (push_p - dg) * ease_p - du)
        dp = jnp.where(ease_p > ease_q, du + dq, (push_p - dg) * ease_p)
        ds = jnp.stack([dp, dq, -dp, -dq])
        return ds, aim - multipliers - ratios * ds, dg

    def longest(ds: Array, dz: Array, share: float) -> Array:
        return share / jnp.maximum(jnp.maximum(-ds / slacks, -dz / multipliers).max(), share)

    ds, dz, _ = direction(jnp.zeros_like(slacks))
    step, mean = longest(ds, dz, 1.0), jnp.mean(slacks * multipliers)
    reached = jnp.mean((slacks + step * ds) * (multipliers + step * dz))
    ds, dz, dg = direction(((reached / mean) ** 3 * mean - ds * dz) / slacks)
    step = longest(ds, dz, _TO_BOUNDARY)
    return _Iterate(slacks + step * ds, multipliers + step * dz, gradient + step * dg, steps + 1)
