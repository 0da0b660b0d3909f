"""The No-U-Turn sampler (Hoffman and Gelman 2014), for where no Gaussian fits.

BlackJAX's has three nested loops and draws random bits at each step, which doubles the compile
time of the whole kernel. This is the same multinomial algorithm (Betancourt 2017) on an explicit
stack. It tests for a U-turn by the span of the positions, where BlackJAX sums the momenta.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.control import put_row, take_row
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.density import Point, Target
from ddhmc_jax.mcmc.integrators import Move, energy, smooth_rate
from ddhmc_jax.mcmc.transports import Affine

MAX_DEPTH = config.MAX_TREE_DEPTH
NUM_UNIFORMS = 2 * MAX_DEPTH + 1

_LEVELS = MAX_DEPTH + 2
_SLOTS = 2 * _LEVELS + 3


class _Leaf(NamedTuple):
    """A point of the trajectory. It is stored once, and trees know it by its slot."""

    z: Float[Array, "*slots dim"]
    p: Float[Array, "*slots dim"]
    gradient: Float[Array, "*slots dim"]
    logdensity: Float[Array, "*slots"]


class _Tree(NamedTuple):
    first: Int[Array, "*levels"]
    pick: Int[Array, "*levels"]
    log_weight: Float[Array, "*levels"]


class _Growth(NamedTuple):
    """``stack[level]`` holds a finished tree of ``2**level`` leaves that awaits its sibling."""

    steps: Int[Array, ""]
    tip: _Leaf
    leaves: _Leaf
    edges: Int[Array, "2"]
    stack: _Tree
    whole: Int[Array, ""]
    acceptance: Float[Array, "2"]
    diverged: Bool[Array, ""]
    stopped: Bool[Array, ""]


def nuts_move(
    target: Target,
    transport: Affine,
    step_size: Float[Array, ""],
    start: Point,
    momentum: Float[Array, " dim"],
    uniforms: Float[Array, " uniforms"],
) -> Move:
    """Propose a point by a move that is reversible with respect to the density.

    One uniform serves all merges of a level: the chosen leaf passes through only one of them,
    and the levels above decide which.
    """
    transport = transport._replace(center=start.x)
    directions = (uniforms[-1] * 2**MAX_DEPTH).astype(jnp.int32)

    def leapfrog(leaf: _Leaf, step: Array) -> _Leaf:
        z, p, gradient, _ = leaf
        p = p + step / 2 * gradient
        z = z + step * p
        _, _, logdensity, gradient = target.point(transport.forward(z), start.d)
        gradient = transport.pullback(gradient)
        return _Leaf(z, p + step / 2 * gradient, gradient, logdensity)

    def grow(growth: _Growth) -> _Growth:
        count, depth = growth.steps + 1, growth.whole
        side = (directions >> depth) & 1
        sign = (2 * side - 1).astype(step_size.dtype)
        leaf = leapfrog(growth.tip, sign * step_size)
        in_use = jnp.concatenate([growth.edges, growth.stack.first, growth.stack.pick])
        slot = jnp.argmin(jnp.any(jnp.arange(_SLOTS)[:, None] == in_use, axis=1)).astype(jnp.int32)
        leaves, edges = put_row(growth.leaves, slot, leaf), put_row(growth.edges, side, slot)
        z, p, force, logdensity = leaf
        log_weight = (logdensity - start.logdensity) + jnp.sum(momentum**2 - p**2) / 2
        diverged = ~(jnp.abs(log_weight) < jnp.inf) | (log_weight < -config.DIVERGENCE)

        def merge(carry: tuple[Array, _Tree, Array]) -> tuple[Array, _Tree, Array]:
            level, new, _ = carry
            old, is_top = take_row(growth.stack, level), level == depth
            first = jnp.where(is_top, take_row(edges, 1 - side), old.first)
            first_z, first_p, _, _ = take_row(leaves, first)
            span = sign * (z - first_z)
            turned = (jnp.sum(span * p) <= 0) | (jnp.sum(span * first_p) <= 0)
            total = jnp.logaddexp(old.log_weight, new.log_weight)
            # The top merge favours the new half, which lies further from the start.
            chance = jnp.exp(new.log_weight - jnp.where(is_top, old.log_weight, total))
            pick = jnp.where(take_row(uniforms, 2 * level + is_top) < chance, new.pick, old.pick)
            return level + 1, _Tree(first, pick, total), turned

        level, tree, stopped = jax.lax.while_loop(
            lambda carry: ((count >> carry[0]) & 1 == 1) & ~carry[2],
            merge,
            (jnp.int32(0), _Tree(slot, slot, log_weight), diverged),
        )
        # A half that turned or diverged on its own is discarded, to the stack's spare row.
        row = jnp.where(stopped & (level <= depth), _LEVELS - 1, level)
        rate = jnp.where(diverged, 0, jnp.exp(jnp.minimum(log_weight, 0)))
        smooth = smooth_rate(step_size, jnp.sum(force**2 - origin.gradient**2))
        acceptance = growth.acceptance + jnp.stack([rate, smooth])
        stack, whole = put_row(growth.stack, row, tree), jnp.maximum(depth, level)
        # Read here, after the write: at the top of the step, XLA would copy all the leaves.
        tip = take_row(leaves, take_row(edges, (directions >> whole) & 1))
        return _Growth(count, tip, leaves, edges, stack, whole, acceptance, diverged, stopped)

    gradient = transport.pullback(start.gradient)
    origin = _Leaf(jnp.zeros_like(momentum), momentum, gradient, start.logdensity)
    leaves = jax.tree.map(lambda part: jnp.broadcast_to(part, (_SLOTS, *part.shape)), origin)
    slots, reals, no = (
        jnp.zeros(_LEVELS, jnp.int32),
        jnp.zeros(_LEVELS, momentum.dtype),
        jnp.bool_(0),
    )
    stack = _Tree(slots, slots, reals)
    growth = _Growth(slots[0], origin, leaves, slots[:2], stack, slots[0], reals[:2], no, no)
    growth = jax.lax.while_loop(lambda g: ~g.stopped & (g.whole < MAX_DEPTH), grow, growth)

    picked = take_row(growth.stack.pick, growth.whole)
    z, p, gradient, logdensity = take_row(growth.leaves, picked)
    end = Point(transport.forward(z), start.d, logdensity, transport.pushforward(gradient))
    rate, smooth = growth.acceptance / growth.steps
    return Move(
        end, jnp.zeros_like(rate), rate, growth.diverged, energy(end, p), growth.steps, smooth
    )
