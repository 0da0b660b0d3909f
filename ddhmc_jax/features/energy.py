"""The mechanics of tracked points: energies, the Hamiltonian energy signature, and action."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_count, as_finite, as_flag, as_numbers, as_positive, check_choice
from ddhmc_jax._jax.compat import AnyArray, eval_context, is_traced, namespace
from ddhmc_jax._jax.devices import in_threads
from ddhmc_jax._padding import aligned, bucket, padded, padded_offsets, trimmed
from ddhmc_jax.clips.tracks import UP_AXES
from ddhmc_jax.features.shape import root

Potential = Callable[[Float[Array, "points dims"]], Float[Array, "*points"]]

MAX_SMOOTHING = 64
_BLOCK_NUMBERS = 2**18


class Energies(NamedTuple):
    """Energies in each frame. ``positions`` and ``momenta`` make the path through phase space."""

    kinetic: Float[Array, "frames *points"]
    potential: Float[Array, "frames *points"]
    lagrangian: Float[Array, "frames *points"]
    hamiltonian: Float[Array, "frames *points"]
    positions: Float[Array, "frames points dims"]
    momenta: Float[Array, "frames points dims"]


def energies(
    positions: Any,
    fps: Any,
    *,
    masses: Any = 1.0,
    gravity: Any = 0.0,
    up: str | None = None,
    potential: Potential | None = None,
    smoothing: float = 0.0,
    per_point: bool = True,
) -> Energies:
    """Kinetic energy ``T = m |v|² / 2``, potential energy ``U``, ``L = T - U`` and ``H = T + U``.

    Velocities are second-order differences, so they are exact under a constant force.

    Args:
        positions: Of shape (frames, points, dims), or (frames, dims) for one point.
        fps: Frames a second.
        masses: One, or one for each point.
        gravity: The acceleration, in the positions' unit. Height counts from zero along ``up``.
        up: The axis that points up, such as ``"+z"``, or ``"-y"`` in images. Gravity needs it.
        potential: A further potential: a function of one frame, of shape (points, dims), such as
            :func:`springs`. It returns each point's energy, or a total that they share equally.
        smoothing: The standard deviation, in frames, of a Gaussian filter on the velocities.
        per_point: Whether to keep a curve for each point, or sum them for the whole system.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> t = np.arange(20) / 10
        >>> ball = np.stack([3 * t, 4 * t - 5 * t**2], axis=1)
        >>> energy = dd.energies(ball, fps=10, gravity=10.0, up="+y")
        >>> bool(np.allclose(energy.hamiltonian, 12.5, atol=1e-3))
        True

    References:
        Sethi (2009), section 2.2.
    """
    options = masses, gravity, up, potential, smoothing, per_point
    return Energies(*_mechanics(Energies._fields, positions, fps, *options))


def hes(
    positions: Any,
    fps: Any,
    *,
    masses: Any = 1.0,
    gravity: Any = 0.0,
    up: str | None = None,
    potential: Potential | None = None,
    smoothing: float = 0.0,
    per_point: bool = True,
) -> Float[Array, "frames *points"]:
    """The Hamiltonian energy signature ``H = T + U``. The arguments are :func:`energies`'.

    Without a potential it ignores translation and rotation. To ignore size or any affine map as
    well, pass :func:`normalize`'s result.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> dd.hes(np.arange(3.0)[:, None] * [3, 4], fps=1).tolist()
        [[12.5], [12.5], [12.5]]
    """
    options = masses, gravity, up, potential, smoothing, per_point
    return _mechanics(("hamiltonian",), positions, fps, *options)[0]


def action(
    positions: Any,
    fps: Any,
    *,
    masses: Any = 1.0,
    gravity: Any = 0.0,
    up: str | None = None,
    potential: Potential | None = None,
    smoothing: float = 0.0,
    per_point: bool = False,
    window: int | None = None,
) -> Float[Array, "..."]:
    """The S-metric ``∫ L dt``, by the trapezoid rule. The other arguments are :func:`energies`'.

    With ``window``, a number of frames, there is one value for each window in turn. They add up
    to the whole, so the last may be short.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> dd.action(np.arange(6.0)[:, None] * [3, 4], fps=1, window=2).tolist()
        [25.0, 25.0, 12.5]
    """
    options = masses, gravity, up, potential, smoothing, per_point
    (lagrangian,) = _mechanics(("lagrangian",), positions, fps, *options)
    xp = namespace(lagrangian)
    lagrangian = xp.asarray(lagrangian)
    steps = (lagrangian[1:] + lagrangian[:-1]) / (2 * fps)
    size = len(steps) if window is None else min(as_count("window", window), len(steps))
    steps = xp.pad(steps, [(0, -len(steps) % size)] + [(0, 0)] * (steps.ndim - 1))
    totals = steps.reshape(-1, size, *steps.shape[1:]).sum(1)
    return jax.device_put(totals[0] if window is None else totals)


def springs(pairs: Any, stiffness: Any = 1.0, rest_length: Any = 0.0) -> Potential:
    """The potential ``k (length - rest_length)² / 2`` between pairs of points, half to each end.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> spring = dd.springs([(0, 1)], stiffness=2.0, rest_length=1.0)
        >>> spring(np.array([[0, 0], [3, 4]])).tolist()
        [8.0, 8.0]
    """
    pairs = as_numbers("pairs", pairs)
    if pairs.dtype.kind not in "iu" or pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError("`pairs` must list pairs of point numbers, such as [(0, 1), (1, 2)].")
    stiffness = _one_or_each("stiffness", stiffness, len(pairs))
    rest_length = _one_or_each("rest_length", rest_length, len(pairs))

    def potential(frame: Float[Array, "points dims"]) -> Float[Array, " points"]:
        if not is_traced(pairs) and not 0 <= pairs.min() <= pairs.max() < len(frame):
            raise ValueError(f"`pairs` must number the points from 0 to {len(frame) - 1}.")
        lengths = root(jnp.sum((frame[pairs[:, 0]] - frame[pairs[:, 1]]) ** 2, -1))
        halves = stiffness * (lengths - rest_length) ** 2 / 4
        return jnp.zeros(len(frame), halves.dtype).at[pairs].add(halves[:, None])

    return potential


def normalize(positions: Any, by: str = "size") -> Float[Array, "frames points dims"]:
    """Positions about their mean, in a unit that the body sets.

    With ``"size"``, the unit is the points' root mean square distance from their centroid. With
    ``"affine"``, their covariance becomes the identity. That is a mass matrix equal to the inverse
    covariance, under which kinetic energy ignores every affine map. For a single point, its path
    takes the place of the body.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> body = np.random.default_rng(0).normal(size=(9, 5, 2))
        >>> views = body, body @ [[2, 1], [0, 3]]
        >>> seen = [dd.hes(dd.normalize(view, "affine"), fps=1) for view in views]
        >>> bool(np.allclose(*seen, atol=1e-4))
        True
    """
    check_choice("by", by, ("size", "affine"))
    positions = as_positions(positions, least_frames=1)
    xp, dims = namespace(positions), positions.shape[-1]
    positions = positions - positions.mean((0, 1))
    spread = positions - positions.mean(1, keepdims=True) * (positions.shape[1] > 1)
    covariance = (spread[..., None] * spread[..., None, :]).mean((0, 1))
    if by == "size":
        covariance = xp.trace(covariance) * xp.eye(dims, dtype=covariance.dtype)
    least, most = xp.linalg.eigvalsh(covariance)[np.array([0, -1])]
    spans = least > 100 * xp.finfo(covariance.dtype).eps * most
    if not is_traced(spans) and not spans:
        raise ValueError(f"`positions` has no extent along some axis, so `by={by!r}` has no unit.")
    whitening = xp.where(spans, xp.linalg.inv(xp.linalg.cholesky(covariance)), xp.nan)
    return jax.device_put((positions[..., None, :] * whitening).sum(-1))


def as_positions(
    positions: Any, least_frames: int, is_checked_later: bool = False
) -> Float[AnyArray, "frames points dims"]:
    array = (as_numbers if is_checked_later else as_finite)("positions", positions)
    array = array if array.dtype.kind == "f" else array.astype(float)
    if array.ndim not in (2, 3) or array.shape[-1] > 3 or len(array) < least_frames:
        raise ValueError(
            "`positions` must have shape (frames, points, dims) or (frames, dims), with at most "
            f"3 dims and at least {least_frames} frames, not {array.shape}."
        )
    return array.reshape(len(array), -1, array.shape[-1])


def velocities(
    positions: Float[Array, "frames *rest"], count: Int[Array, ""], smoothing: float
) -> Float[Array, "frames *rest"]:
    """In lengths a frame, for the first ``count`` frames."""
    shape, positions = positions.shape, positions.reshape(len(positions), -1)

    def step(frame: Any) -> Array:
        frame = jnp.clip(frame, 0, count - 2)
        return positions[frame + 1] - positions[frame]

    first, last = step(0), step(count - 2)
    if not smoothing:
        # Extrapolating makes the ends exact for a parabola, but would amplify noise.
        first, last = first + (first - step(1)) / 2, last + (last - step(count - 3)) / 2
    # The middle term keeps a NaN in its own frame.
    inner = (positions[2:] + 0 * positions[1:-1] - positions[:-2]) / 2
    velocity = jnp.concatenate([first[None], inner, last[None]])
    velocity = velocity.at[count - 1].set(last)
    if not smoothing:
        return velocity.reshape(shape)
    weights = gaussian_weights(smoothing).astype(velocity.dtype)
    rows = jnp.arange(-(len(weights) // 2), len(positions) + len(weights) // 2)
    rows = rows.clip(0, count - 1)
    velocity = jax.lax.optimization_barrier(velocity).take(rows, axis=0, mode="clip")
    velocity = jax.lax.optimization_barrier(velocity)
    smooth = sum(w * velocity[at : at + len(positions)] for at, w in enumerate(weights))
    return jax.lax.optimization_barrier(smooth).reshape(shape)


def squared_speed(velocity: Float[Array, "*batch dims"]) -> Float[Array, "*batch"]:
    return reduce(jnp.add, (part**2 for part in jnp.unstack(velocity, axis=-1)))


def gaussian_weights(width: float) -> Float[np.ndarray, " taps"]:
    radius = int(4 * width + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(width, 1e-3)) ** 2)
    return weights / weights.sum()


def as_width(name: str, value: Any) -> float:
    if is_traced(value) or (width := as_positive(name, value, zero=True)) > MAX_SMOOTHING:
        raise ValueError(f"`{name}` must be a plain number, at most {MAX_SMOOTHING}.")
    return width


def _one_or_each(name: str, value: Any, count: int) -> AnyArray:
    array = as_finite(name, value)
    if array.shape not in ((), (count,)) or not (is_traced(array) or np.all(array >= 0)):
        raise ValueError(f"`{name}` must be one number or {count} numbers, and none negative.")
    return array


def _mechanics(
    fields: tuple[str, ...],
    positions: Any,
    fps: Any,
    masses: Any,
    gravity: Any,
    up: str | None,
    potential: Potential | None,
    smoothing: float,
    per_point: bool,
) -> list[Array]:
    positions = as_positions(positions, least_frames=2, is_checked_later=True)
    count, points, dims = positions.shape
    check_choice("up", up, (*UP_AXES[: 2 * dims], None))
    gravity = as_positive("gravity", gravity, zero=True)
    if not is_traced(gravity) and not gravity:
        gravity, up = None, None
    elif up is None:
        raise ValueError("`gravity` needs `up`, such as '+z', or '-y' for image coordinates.")
    arguments = as_positive("fps", fps), _one_or_each("masses", masses, points), gravity
    smoothing = as_width("smoothing", smoothing)
    static = fields, up, smoothing, bool(as_flag("per_point", per_point))

    def of_stretch(stretch: AnyArray) -> list[Array]:
        # Far from the origin, float32 would round the motion away, so the origin goes in apart.
        offsets, origin = padded_offsets(stretch, stretch[0]), stretch[0]
        if not is_traced(offsets) and not np.isfinite(offsets).all():
            as_finite("positions", positions)
        stored = None if potential is None else _evaluated(potential, padded(stretch))
        return _energies(offsets, origin, len(stretch), *arguments, stored, *static)

    block = bucket(_BLOCK_NUMBERS // (points * dims), 1024)
    if count <= 2 * block or potential is not None or is_traced(positions, arguments):
        return trimmed(of_stretch(positions), count)
    return _by_blocks(
        of_stretch, positions, block, margin=len(gaussian_weights(smoothing)) // 2 + 2
    )


def _by_blocks(function: Callable, series: np.ndarray, size: int, margin: int) -> list[Array]:
    """Overlapping blocks stay in the cache, share one compilation, and use every core."""
    count = len(series)
    with eval_context():
        wholes = [aligned((count, *a.shape[1:]), a.dtype) for a in function(series[:size])]

    def fill(start: int) -> None:
        stop, first = (
            min(start + size - 2 * margin, count),
            min(max(start - margin, 0), count - size),
        )
        with eval_context():
            for whole, part in zip(wholes, function(series[first : first + size]), strict=True):
                whole[start:stop] = np.asarray(part)[start - first : stop - first]

    in_threads(fill, range(0, count, size - 2 * margin))
    return jax.device_put(wholes)


def _evaluated(potential: Potential, positions: AnyArray) -> Array:
    if not callable(potential):
        raise TypeError(f"`potential` must be a function of one frame, not {potential!r}.")
    energy, points = jax.vmap(potential)(jax.device_put(positions)), positions.shape[1]
    if energy.shape[1:] not in ((), (points,)):
        raise ValueError(f"`potential` must return 1 or {points} numbers, not {energy.shape[1:]}.")
    return energy if energy.ndim == 2 else energy[:, None] / points


@partial(jax.jit, static_argnums=(7, 8, 9, 10))
def _energies(
    offsets: Array,
    origin: Array,
    count: Array,
    fps: Array,
    masses: Array,
    gravity: Array | None,
    stored: Array | None,
    fields: tuple[str, ...],
    up: str | None,
    smoothing: float,
    per_point: bool,
) -> list[Array]:
    fps, masses = (jnp.asarray(a, offsets.dtype) for a in (fps, masses))
    positions, velocity = origin + offsets, fps * velocities(offsets, count, smoothing)
    kinetic = masses * squared_speed(velocity) / 2
    potential = jnp.zeros_like(kinetic) + (0 if stored is None else stored)
    if up is not None:
        height = positions[..., "xyz".index(up[1])] * (1 if up[0] == "+" else -1)
        potential += masses * jnp.asarray(gravity, offsets.dtype) * height
    if not per_point:
        kinetic, potential = jax.lax.optimization_barrier(kinetic).sum(1), potential.sum(1)
    momenta = masses[..., None] * velocity
    result = Energies(
        kinetic, potential, kinetic - potential, kinetic + potential, positions, momenta
    )
    return [getattr(result, name) for name in fields]
