"""Hamiltonian dynamics that solve a Gaussian approximation exactly, and integrate the rest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.control import choose, take_row
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.density import Point, Target
from ddhmc_jax.mcmc.proposal import Tuning
from ddhmc_jax.mcmc.transports import Affine

QUARTER_TURN = jnp.pi / 2


class Move(NamedTuple):
    """A proposed point, with the log acceptance ratio of the dynamics that reached it."""

    point: Point
    log_ratio: Float[Array, ""]
    acceptance_rate: Float[Array, ""]
    is_divergent: Bool[Array, ""]
    energy: Float[Array, ""]
    num_steps: Int[Array, ""]
    smooth_rate: Float[Array, ""]


class Half(NamedTuple):
    """The part of a path in one component: the number of points on it, and their spacing."""

    component: Int[Array, ""]
    num_points: Int[Array, ""]
    step_size: Float[Array, ""]
    d: Int[Array, " discrete"]


class Path(NamedTuple):
    """Two halves. Swapping them gives the path that undoes this one."""

    first: Half
    second: Half
    switches: Bool[Array, ""]

    @property
    def num_steps(self) -> Int[Array, ""]:
        return self.first.num_points + self.second.num_points - 1


def local_path(
    component: Int[Array, ""],
    d: Int[Array, " discrete"],
    step_size: Float[Array, ""],
    noise: Float[Array, "2"],
    empty: Bool[Array, ""] | bool,
) -> Path:
    """About a quarter turn, after which a draw from a Gaussian is independent of the last.

    The number of steps is random, so that a finer path sometimes frees a chain from a stiff spot.
    """
    wanted = QUARTER_TURN / step_size * jnp.exp(config.LENGTH_JITTER * noise[0])
    fewest = jnp.where(step_size > config.ONE_STEP, 1, 2)
    steps = jnp.clip(jnp.round(wanted), fewest, config.MAX_LOCAL_STEPS)
    angle = QUARTER_TURN * jnp.where(steps > 2, config.LONG_TURN, 1.0)
    spacing = jnp.minimum(angle / steps, 4 * step_size) * jnp.exp(config.STEP_JITTER * noise[1])
    second = Half(component, jnp.where(empty, 0, steps).astype(jnp.int32), spacing, d)
    return Path(second._replace(num_points=jnp.int32(1)), second, jnp.bool_(False))


def jump_path(
    tuning: Tuning,
    source: Int[Array, ""],
    goal: Int[Array, ""],
    plain: Bool[Array, ""],
    source_d: Int[Array, " discrete"],
    goal_d: Int[Array, " discrete"],
) -> Path:
    """Switch the residual off in one component and on again in another, each at its own pace.

    This is nonequilibrium candidate Monte Carlo (Nilmeier, Crooks, Minh and Chodera 2011).
    """
    step_sizes = jnp.minimum(tuning.step_size, config.LARGEST_SWITCH_STEP)
    points = 1 + jnp.minimum(tuning.switch_time / step_sizes, config.MAX_SWITCH_STEPS).astype(
        jnp.int32
    )
    ends = (source, source_d), (goal, goal_d)
    halves = [Half(k, *take_row((points, step_sizes), k), d) for k, d in ends]
    plain |= halves[0].num_points + halves[1].num_points == 2
    first, second = (
        choose(plain, half._replace(num_points=1, step_size=0.0), half) for half in halves
    )
    return Path(first, second, jnp.bool_(True))


def energy(point: Point, momentum: Float[Array, " dim"]) -> Float[Array, ""]:
    return jnp.sum(momentum**2) / 2 - point.logdensity


def smooth_rate(step_size: Float[Array, ""], change: Float[Array, ""]) -> Float[Array, ""]:
    """A low estimate of the acceptance that the gradients alone predict.

    On a quadratic, leapfrog's energy error is ``ε²/8`` times the change of the squared force.
    A wall, a step or rounding adds an error that no step size removes, and this leaves it out.
    """
    return jnp.nan_to_num(jnp.exp(-config.SMOOTH_MARGIN * step_size**2 / 8 * jnp.abs(change)))


def split_move(
    target: Target, transports: Affine, path: Path, start: Point, momentum: Float[Array, " dim"]
) -> Move:
    """Split HMC (Shahbaba, Lan, Johnson and Neal 2014), at one gradient a step.

    Exact rotations of ``(z, p)`` alternate with kicks ``p -= ε λ ∇R``, where
    ``R(z) = -log π(T(z)) - |z|²/2``. The strength λ is 1, or in a jump a squared cosine.
    The map from ``(z, p)`` to ``(z', p')`` preserves volume, and the reversed path undoes it.
    """
    first, second, last = path.first, path.second, path.num_steps

    def half_at(index: Array) -> Half:
        return choose(index < first.num_points, first, second)

    def kick(index: Array, transport: Affine, z: Array, point: Point) -> Array:
        half = half_at(index)
        from_end = jnp.where(index < first.num_points, index, last - index).astype(z.dtype)
        strength = jnp.cos(jnp.pi * from_end / (2 * half.num_points - 1)) ** 2
        weight = jnp.where(path.switches, strength, 1) * jnp.where(from_end == 0, 0.5, 1)
        # In one step of a quarter turn, kicks at the ends only add to the energy error.
        duration = jnp.where(last == 1, 0, 2 * jnp.tan(half.step_size / 2))
        return weight * duration * (transport.pullback(point.gradient) + z)

    def step(carry: tuple[Array, Array, Array, Point]) -> tuple[Array, Array, Array, Point]:
        index, z, p, _ = carry
        angle = (half_at(index).step_size + half_at(index + 1).step_size) / 2
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        z, p = cos * z + sin * p, cos * p - sin * z
        half = half_at(index + 1)
        transport = take_row(transports, half.component)
        point = target.point(transport.forward(z), half.d)
        return index + 1, z, p + kick(index + 1, transport, z, point), point

    transport, index = take_row(transports, first.component), jnp.int32(0)
    z = transport.inverse(start.x)
    carry = index, z, momentum + kick(index, transport, z, start), start
    first_force = transport.pullback(start.gradient) + z
    _, z, p, end = jax.lax.while_loop(lambda carry: carry[0] < last, step, carry)

    # Like terms are subtracted first, which keeps the digits that float32 has.
    log_ratio = (end.logdensity - start.logdensity) + jnp.sum(momentum**2 - p**2) / 2
    log_ratio = jnp.where(jnp.isfinite(log_ratio), log_ratio, -jnp.inf)
    is_divergent = (log_ratio < -config.DIVERGENCE) & (last > 1)
    # Split steps are exact for the Gaussian, and err in proportion to the residual's force.
    forces = jnp.sum(first_force**2 + (transport.pullback(end.gradient) + z) ** 2)
    return Move(
        point=end,
        log_ratio=log_ratio,
        acceptance_rate=jnp.exp(log_ratio.clip(max=0)),
        is_divergent=is_divergent,
        energy=energy(end, p),
        num_steps=last,
        smooth_rate=smooth_rate(first.step_size, jnp.sqrt(forces)),
    )
