"""Images that sum up a clip of silhouettes: GAI, GEI, MEI and MHI."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_count, as_finite, as_flag, as_positive
from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import padded
from ddhmc_jax.clips.outline import Outline, as_masks, as_outline
from ddhmc_jax.features.cycles import period_of
from ddhmc_jax.features.energy import as_width, gaussian_weights, squared_speed, velocities

_MARGIN = 1 / 16


def gai(
    masks: Any,
    *,
    size: int = 64,
    power: float = 0.5,
    blur: float = 2.0,
    smoothing: float = 1.0,
    mirror: bool = True,
    whole_cycles: bool = False,
) -> Float[Array, "size size"]:
    """The gait action image: the mean kinetic energy of the outline at each place on the body.

    Each of the :func:`landmarks` adds its energy about the centroid, in heights a frame, to the
    pixel where it lies. There is no potential, which could make :func:`gai_distance` undefined.

    Args:
        masks: Of shape (frames, height, width), or a :class:`Clip` that has them.
        size: The image's side. The silhouette is scaled to fit, and centred on its centroid.
        power: The power of the energy. 1 gives the action; its root tells actions apart better;
            0 is a control with no physics.
        blur: The standard deviation, in pixels, of a Gaussian filter on the image.
        smoothing: The same, in frames, on the velocities.
        mirror: Whether to flip a clip that travels left, so that all face right.
        whole_cycles: Whether to drop the frames after the last whole :func:`gait_cycle`.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> masks = np.zeros((10, 40, 40), bool)
        >>> masks[:, 5:35, 15:25] = True
        >>> float(dd.gai(masks).sum())  # Nothing moves.
        0.0

    References:
        Sethi (2009), equation 2.39.
    """
    outline = as_outline(masks)
    if len(masks) < 2:
        raise ValueError("`masks` must have at least 2 frames, to give a velocity.")
    widths = as_width("blur", blur), as_width("smoothing", smoothing)
    frames = _frames_to_use(outline, whole_cycles)
    power = as_positive("power", power, zero=True)
    return _gai(
        outline, frames, as_flag("mirror", mirror), power, as_count("size", size, 8, 1024), *widths
    )


def gei(
    masks: Any, *, size: int = 64, mirror: bool = True, whole_cycles: bool = False
) -> Float[Array, "size size"]:
    """The gait energy image: the mean silhouette, scaled and centred. See :func:`gai`.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> masks = np.zeros((10, 40, 40), bool)
        >>> masks[:, 5:35, 12:27] = True
        >>> dd.gei(masks, size=8)[0].tolist()
        [0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0]

    References:
        Han and Bhanu (2006).
    """
    outline = as_outline(masks)
    frames = _frames_to_use(outline, whole_cycles)
    return _gei(outline, frames, as_flag("mirror", mirror), as_count("size", size, 8, 1024))


def mhi(masks: Any, duration: int | None = None) -> Float[Array, "height width"]:
    """The motion history image at the last frame.

    A pixel that has just changed holds ``duration``, and loses one for each frame since, down to
    zero. By default the duration is the whole clip.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> dd.mhi(np.eye(4)[:3, None]).tolist()
        [[1.0, 2.0, 2.0, 0.0]]

    References:
        Bobick and Davis (2001).
    """
    masks = as_masks(getattr(masks, "masks", masks))
    duration = len(masks) - 1 if duration is None else as_count("duration", duration)
    return _mhi(padded(masks), len(masks), duration)


def mei(masks: Any, duration: int | None = None) -> Float[Array, "height width"]:
    """The motion energy image: one wherever the :func:`mhi` is positive, and zero elsewhere.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> dd.mei(np.eye(4)[:3, None], duration=1).tolist()
        [[0.0, 1.0, 1.0, 0.0]]
    """
    return jnp.minimum(mhi(masks, duration), 1)


def gai_distance(a: Any, b: Any) -> Float[Array, "*batch"]:
    """The normalised matching error ``Σ|a - b| / sqrt(Σa Σb)`` of two non-negative images.

    Leading axes broadcast. A blank image is at zero from another, and infinitely far from the rest.

    Example:
        >>> import ddhmc_jax as dd
        >>> float(dd.gai_distance([[0.5, 0.5]], [[1.0, 3.0]]))
        1.5

    References:
        Sethi (2009), equation 2.40.
    """
    a, b = as_finite("a", a), as_finite("b", b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"`a` and `b` must be images of one size, not {a.shape} and {b.shape}.")
    if not is_traced(a, b) and min(a.min(), b.min()) < 0:
        raise ValueError("`a` and `b` must not be negative.")
    return matching_error(a, b)


@jax.jit
def matching_error(a: Array, b: Array) -> Array:
    error, total_a, total_b = (image.sum((-2, -1)) for image in (jnp.abs(a - b), a, b))
    return jnp.where(error == 0, 0, error / (jnp.sqrt(total_a) * jnp.sqrt(total_b)))


def _frames_to_use(outline: Outline, whole_cycles: bool) -> Array:
    if not as_flag("whole_cycles", whole_cycles):
        return outline.length
    period = period_of(outline)
    frames = jnp.round(outline.length // period * period)
    return jnp.where(frames > 0, frames, outline.length).astype(outline.length.dtype)


def _mean(total: Array, outline: Outline, frames: Array) -> Array:
    return total / jnp.sum(outline.seen & (jnp.arange(len(outline.seen)) < frames))


@on_cpu
@partial(jax.jit, static_argnums=(4, 5, 6))
def _gai(
    outline: Outline,
    frames: Array,
    mirror: Array,
    power: Array,
    size: int,
    blur: float,
    smoothing: float,
) -> Array:
    body = outline.landmarks - outline.center[:, None]
    energy = squared_speed(velocities(body / outline.ruler, outline.length, smoothing)) / 2
    used = outline.seen & (jnp.arange(len(body)) < frames)
    weights = jnp.where(used[:, None], energy ** power.astype(energy.dtype), 0)
    scale = (size * (1 - 2 * _MARGIN) / outline.height)[:, None]
    column = size / 2 + jnp.where(mirror & outline.travels_left, -scale, scale) * body[..., 0]
    row = size * _MARGIN + scale * (outline.landmarks[..., 1] - outline.top[:, None] + 0.5)
    row, column = (jnp.floor(at).clip(0, size - 1).astype(jnp.int32) for at in (row, column))
    image = jnp.zeros(size * size, energy.dtype).at[row * size + column].add(weights)
    taps = gaussian_weights(blur)
    spread = sum(w * np.eye(size, k=at - len(taps) // 2) for at, w in enumerate(taps))
    spread = jnp.asarray(spread, energy.dtype)
    image = jnp.einsum(
        "ij,jk,lk->il", spread, image.reshape(size, size), spread, precision="highest"
    )
    return _mean(image, outline, frames)


@on_cpu
@partial(jax.jit, static_argnums=3)
def _gei(outline: Outline, frames: Array, mirror: Array, size: int) -> Array:
    grid = (jnp.arange(size, dtype=outline.top.dtype) + 0.5) / size

    def add(frame: Array, total: Array) -> Array:
        height, words = outline.height[frame], outline.words[frame]
        rows = jnp.floor(outline.top[frame] + grid * height).astype(jnp.int32)
        columns = jnp.floor(outline.center[frame, 0] + 0.5 + (grid - 0.5) * height).astype(
            jnp.int32
        )
        inside = (columns >= 0) & (columns < 32 * len(words))
        # Without the barriers, XLA fuses the gathers into the sum, which is slower.
        chosen = jax.lax.optimization_barrier(words.take(rows, 1, mode="clip"))
        chosen = chosen.take(columns >> 5, 0, mode="clip")
        chosen, shifts, inside = jax.lax.optimization_barrier(
            (chosen, (columns & 31).astype(jnp.uint32), inside.astype(jnp.uint32))
        )
        return total + ((chosen >> shifts[:, None]) & inside[:, None])

    total = jax.lax.fori_loop(0, frames, add, jnp.zeros((size, size), jnp.uint32))
    image = _mean(total.T.astype(grid.dtype), outline, frames)
    return jnp.where(mirror & outline.travels_left, image[:, ::-1], image)


@on_cpu
@jax.jit
def _mhi(masks: Array, count: Array, duration: Array) -> Array:
    def age(frame: Array, history: Array) -> Array:
        return jnp.where(masks[frame] != masks[frame - 1], duration, jnp.maximum(history - 1, 0))

    history = jax.lax.fori_loop(1, count, age, jnp.zeros(masks.shape[1:]))
    return jnp.where(masks.any(), history, jnp.nan)
