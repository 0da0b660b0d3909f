"""Mehrotra's interior-point method for ``|H u + b - y|² + Σ c |u|``, with bounds on u."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax.lds.riccati import Banded, correlate, factor, respond, solve

_MAX_ITERATIONS = 80
_TO_BOUNDARY = 0.995
_FIRST_TARGET, _TIGHTENING = 0.1, 0.03


class Constraints(NamedTuple):
    """Whether ``|u| <= 1``, and whether ``u >= 0``."""

    is_bounded: Bool[Array, ""] | bool = True
    is_nonnegative: Bool[Array, ""] | bool = False


class Solution(NamedTuple):
    u: Float[Array, " frames"]
    response: Float[Array, "frames channels"]
    objective: Float[Array, ""]
    gap: Float[Array, ""]


class _Iterate(NamedTuple):
    """With ``u = p - q``, the slacks are p, q and their distances from the bound."""

    slacks: Float[Array, "4 frames"]
    multipliers: Float[Array, "4 frames"]
    gradient: Float[Array, " frames"]
    steps: Int[Array, ""]


def minimise(
    system: Banded,
    y: Float[Array, "frames channels"],
    seen: Float[Array, "frames #channels"],
    c: Float[Array, " frames"],
    tolerance: float,
    constant: float,
    constraints: Constraints,
    fits_baseline: bool,
) -> Solution:
    """``y`` is zero where unseen, and ``constant`` adds to the objective.

    The baseline b is zero, or is eliminated by centring each channel. The gap is that of the
    returned input, with its exact zeros.
    """
    return _COMPILED[fits_baseline](system, y, seen, c, tolerance, constant, constraints)


def _minimise(
    fits_baseline: bool,
    system: Banded,
    y: Array,
    seen: Array,
    c: Array,
    tolerance: Array,
    constant: Array,
    constraints: Constraints,
) -> Solution:
    counts = jnp.maximum(seen.sum(0), 1)

    def centred(values: Array) -> Array:
        return values - seen * values.sum(0) / counts if fits_baseline else values

    y, means = centred(y), None
    if fits_baseline:
        units = jnp.eye(y.shape[1], dtype=y.dtype)[:, None] * seen / jnp.sqrt(counts)
        means = jax.vmap(partial(correlate, system))(units)
    at_rest, energy = -2 * correlate(system, y), jnp.sum(y**2)
    # The optimum costs no more than u = 0. That gives a bound that it cannot reach, and a price
    # for negative input that no gradient can repay.
    upper = jnp.where(constraints.is_bounded, 1.0, 1 + 2 * energy / c)
    steepest = 2 * jnp.sqrt(energy * jnp.sum(respond(system, jnp.zeros_like(c).at[0].set(1)) ** 2))
    prices = jnp.stack([c, c + constraints.is_nonnegative * steepest])

    def relative_gap(u: Array, gradient: Array, squares: Array) -> tuple[Array, Array]:
        """The dual point is the residual, shrunk until it is feasible if u has no bound."""
        cost = jnp.sum(jnp.where(u > 0, prices[0], -prices[1]) * u)
        pulls, slope = jnp.stack([-gradient, gradient]), jnp.sum(gradient * u)
        share = 1 / jnp.maximum(jnp.max(pulls / prices), 1)
        gap = cost + jnp.where(
            constraints.is_bounded,
            slope + jnp.sum(upper * jnp.maximum(pulls - prices, 0)),
            share * slope + (1 - share) ** 2 * squares,
        )
        objective = squares + constant + cost
        return objective, jnp.where(gap == 0, 0, gap / jnp.maximum(objective, 1e-14 * energy))

    def certified(iterate: _Iterate) -> Solution:
        is_tight = iterate.slacks * c < iterate.multipliers
        p, q = jnp.where(is_tight[:2], 0.0, jnp.where(is_tight[2:], upper, iterate.slacks[:2]))
        u = p - jnp.where(constraints.is_nonnegative, 0, q)
        residual = centred(seen * (response := respond(system, u))) - y
        gradient = 2 * correlate(system, residual)
        return Solution(u, response, *relative_gap(u, gradient, jnp.sum(residual**2)))

    def tighten(carry: tuple[_Iterate, Solution, Array]) -> tuple[_Iterate, Solution, Array]:
        iterate, best, target = carry

        def is_loose(iterate: _Iterate) -> Array:
            u = iterate.slacks[0] - iterate.slacks[1]
            squares = energy + jnp.sum(u * (iterate.gradient + at_rest)) / 2
            is_far = relative_gap(u, iterate.gradient, squares)[1] > target
            return (iterate.steps == carry[0].steps) | (is_far & (iterate.steps < _MAX_ITERATIONS))

        step = partial(_newton_step, partial(_solver, system, seen, means), prices)
        found = certified(iterate := jax.lax.while_loop(is_loose, step, iterate))
        best = jax.tree.map(lambda new, old: jnp.where(found.gap < best.gap, new, old), found, best)
        return iterate, best, target * _TIGHTENING

    def goes_on(carry: tuple[_Iterate, Solution, Array]) -> Array:
        return (carry[1].gap > tolerance) & (carry[0].steps < _MAX_ITERATIONS)

    half = jnp.full_like(prices, 0.5)
    slacks = jnp.concatenate([half, upper - half])
    products = jnp.tile(prices + 1e-3 * jnp.abs(at_rest).mean(), (2, 1)) / 2
    start = _Iterate(slacks, products / slacks, at_rest, jnp.int32(0))
    nothing = Solution(0 * c, 0 * y, *relative_gap(0 * c, at_rest, energy))
    return jax.lax.while_loop(goes_on, tighten, (start, nothing, _FIRST_TARGET * tolerance))[1]


_COMPILED = {fits: on_cpu(jax.jit(partial(_minimise, fits))) for fits in (False, True)}


def _solver(
    system: Banded, seen: Array, means: Float[Array, "channels frames"] | None, stiffness: Array
) -> Callable[[Array], Array]:
    """Solves with ``2 H'H - 2 V'V + diag(stiffness)``, by Woodbury's identity for the means V."""
    plain = partial(solve, system, factor(system, seen, stiffness))
    if means is None:
        return plain
    solved = jax.vmap(plain)(means)
    inverse = jnp.linalg.inv(jnp.eye(len(means)) / 2 - solved @ means.T)
    return lambda right: plain(right) + inverse @ (solved @ right) @ solved


def _newton_step(solver: Callable, prices: Float[Array, "2 frames"], iterate: _Iterate) -> _Iterate:
    slacks, multipliers, gradient, steps = iterate
    ratios = multipliers / slacks
    ease_p, ease_q = 1 / (ratios[:2] + ratios[2:])
    stiffness = 1 / (ease_p + ease_q)
    newton = solver(stiffness)

    def direction(aim: Array) -> tuple[Array, Array, Array]:
        push_p = aim[0] - aim[2] - prices[0] - gradient
        push_q = aim[1] - aim[3] - prices[1] + gradient
        right = stiffness * (push_p * ease_p - push_q * ease_q)
        du = newton(right)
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
