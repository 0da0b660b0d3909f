"""Symmetry moves and block jumps, and the density as it looks from one frame."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ddhmc_jax._jax.control import choose
from ddhmc_jax.mcmc.density import Point, Target, total
from ddhmc_jax.mcmc.gibbs import UNIFORMS_PER_ENTRY, sweep
from ddhmc_jax.mcmc.symmetries import Blocks, Frames, Permutation, Symmetry, draw_frames, unfold


def num_uniforms(symmetry: Symmetry) -> int:
    """For its frame, and then for its move."""
    is_blocks = isinstance(symmetry, Blocks)
    return symmetry.size + (UNIFORMS_PER_ENTRY * symmetry.size if is_blocks else symmetry.size + 1)


def fold(
    symmetries: tuple[Symmetry, ...],
    target: Target,
    x: Array,
    d: Array,
    logdensity: Array,
    uniforms: tuple[Array, ...],
) -> tuple[Frames, Array, Array]:
    """Move along each symmetry, and return the new frames with the canonical point.

    A permutation is proposed uniformly, with a Metropolis test. The blocks, which come last, get
    a Metropolis-within-Gibbs sweep of their options.
    """
    for_frames = tuple(u[: s.size] for s, u in zip(symmetries, uniforms, strict=True))
    for_moves = tuple(u[s.size :] for s, u in zip(symmetries, uniforms, strict=True))
    for symmetry, numbers in zip(symmetries, for_moves, strict=True):
        if isinstance(symmetry, Permutation):
            trial = symmetry.apply(symmetry.random(numbers[1:]), x, d)
            value = target.logdensity(*trial)
            accepted = jnp.log(numbers[0]) < value - logdensity
            x, d, logdensity = choose(accepted, (*trial, value), (x, d, logdensity))
    frames, x, d = draw_frames(symmetries, x, d, for_frames)
    if isinstance(blocks := symmetries[-1], Blocks):
        options = over_options(symmetries, frames[:-1], target, d)
        start = logdensity + unfold(symmetries, frames, x, d)[2]
        sizes = (len(blocks.signs),)
        swept = sweep(options, (blocks.group,), sizes, x, frames[-1], start, for_moves[-1])
        frames = *frames[:-1], swept.d
    return frames, x, d


def over_options(
    symmetries: tuple[Symmetry, ...], outer: Frames, target: Target, d: Array
) -> Target:
    """``π ρ`` with the blocks' options in the place of the discrete values."""
    blocks = symmetries[-1]
    assert isinstance(blocks, Blocks)

    def terms(x: Array, options: Array) -> list[Array]:
        y, outer_d, log_rho = unfold(symmetries[:-1], outer, *blocks.apply(options, x, d))
        return [*target.term_arrays(y, outer_d), blocks.log_rhos(options, x), log_rho]

    return Target(terms, jax.value_and_grad(lambda x, options: total(terms(x, options), x.dtype)))


def in_frames(symmetries: tuple[Symmetry, ...], frames: Frames, target: Target) -> Target:
    """π as a density of the canonical point."""

    def terms(x: Array, d: Array) -> list[Array]:
        return target.term_arrays(*unfold(symmetries, frames, x, d)[:2])

    def value_and_gradient(x: Array, d: Array) -> tuple[Float[Array, ""], Array]:
        y, pull, outer_d = jax.vjp(lambda x: unfold(symmetries, frames, x, d)[:2], x, has_aux=True)
        value, gradient = target.value_and_gradient(y, outer_d)
        return value, pull(gradient)[0]

    return Target(terms, value_and_gradient)


def unfolded(symmetries: tuple[Symmetry, ...], frames: Frames, point: Point) -> Point:
    """A point of ``in_frames`` as one of π."""

    def back(y: Array) -> Array:
        for symmetry, frame in zip(symmetries, frames, strict=True):
            y = symmetry.undo(frame, y, point.d)[0]
        return y

    y, d, _ = unfold(symmetries, frames, point.x, point.d)
    return Point(y, d, point.logdensity, jax.vjp(back, y)[1](point.gradient)[0])
