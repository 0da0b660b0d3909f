"""Where a silhouette lies in each frame, and landmarks round it. Pixels are bits, 32 to a word."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from ddhmc_jax._checks import as_count, as_numbers
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace, real_dtype
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import aligned, bucket, trimmed
from ddhmc_jax.clips.tracks import filled

NUM_LANDMARKS = 64
_ROWS = 16
_FEWEST_FRAMES = 128
_ALL_BITS = np.uint32(2**32 - 1)
_INDEX_BITS = np.array([0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000], np.uint32)


class Outline(NamedTuple):
    """Padded to a bucket of frames. Empty frames take their measures from their neighbours.

    Attributes:
        words: The masks. Bit ``b`` of word ``w`` is column ``32 w + b``.
        length: The number of frames before the padding.
        seen: The frames that hold a silhouette.
        center: Its centroid, as x and y.
        top: Its first row.
        height: Its number of rows.
        stride: The width of its lowest third.
        ruler: The median height.
    """

    words: UInt32[Array, "frames words rows"]
    length: Int[Array, ""]
    seen: Bool[Array, " frames"]
    center: Float[Array, "frames 2"]
    top: Float[Array, " frames"]
    height: Float[Array, " frames"]
    stride: Float[Array, " frames"]
    landmarks: Float[Array, "frames points 2"]
    ruler: Float[Array, ""]

    @property
    def travels_left(self) -> Bool[AnyArray, ""]:
        center, length, ruler = map(namespace(self).asarray, (self.center, self.length, self.ruler))
        return center[length - 1, 0] - center[0, 0] < -0.5 * ruler


def landmarks(masks: Any, *, count: int = NUM_LANDMARKS) -> Float[Array, "frames count 2"]:
    """Points round each silhouette, as x and y in pixels, clockwise from straight up.

    Landmark ``k`` lies in direction ``k`` from the centroid, as far out as the furthest pixel
    that is nearer that direction than any other. That needs no contour, so masks may be in pieces.
    Empty frames are interpolated.

    Args:
        masks: Of shape (frames, height, width). Values above half the largest are foreground.
        count: The number of landmarks, a multiple of 4.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> masks = np.zeros((1, 9, 9), bool)
        >>> masks[:, 1:8, 4] = True
        >>> dd.landmarks(masks, count=4)[0].round().tolist()
        [[4.0, 1.0], [4.0, 4.0], [4.0, 7.0], [4.0, 4.0]]
    """
    if as_count("count", count, 4, 1024) % 4:
        raise ValueError(f"`count` must be a multiple of 4, not {count}.")
    masks = as_numbers("masks", masks)
    return trimmed(outline_of(masks, count).landmarks, len(masks))


def as_masks(masks: Any) -> Bool[AnyArray, "frames height width"]:
    """Traced masks that hold NaN come back empty, so that whatever follows is NaN."""
    masks = as_numbers("masks", masks)
    if masks.ndim != 3:
        raise ValueError(f"`masks` must have shape (frames, height, width), not {masks.shape}.")
    if masks.dtype != bool:
        # XLA's `max` can drop a NaN.
        is_finite = masks.dtype.kind != "f" or namespace(masks).isfinite(masks).all()
        if not is_traced(masks) and not is_finite:
            raise ValueError("`masks` holds NaN or infinite values. Use 0 for the background.")
        most = abs(masks.max())
        masks = (masks > (most / 2 if masks.dtype.kind == "f" else most // 2)) & is_finite
    if is_traced(masks):
        return masks
    if not masks.any():
        raise ValueError("`masks` holds no silhouette: every pixel is background.")
    # MATLAB's arrays come column by column, which would slow every feature.
    return np.ascontiguousarray(masks)


def as_outline(source: Any) -> Outline:
    """A clip keeps its outline, so that several features share the work."""
    return source.outline if hasattr(type(source), "outline") else outline_of(source)


def outline_of(masks: Any, num_landmarks: int = NUM_LANDMARKS) -> Outline:
    masks = as_masks(masks)
    count, height, width = masks.shape
    shape = -(-width // 32), height + -height % _ROWS
    if is_traced(masks):
        rows = _words_of(jnp.pad(masks, ((0, 0), (0, shape[1] - height), (0, -width % 32))))
        return _measure(rows.swapaxes(1, 2), count, num_landmarks, real_dtype())
    words = aligned((bucket(count, _FEWEST_FRAMES), *shape), np.dtype(np.uint32))
    words[:count, :, :height] = _packed_rows(masks).swapaxes(1, 2)
    words[:count, :, height:] = words[count:] = 0
    return _measure(words, count, num_landmarks, real_dtype())


def _packed_rows(masks: Bool[np.ndarray, "frames rows width"]) -> np.ndarray:
    """Whole words pack twice as fast, so each row runs on into the next, and is cut afterwards."""
    width, spare = masks.shape[2], -masks.shape[2] % 32
    rows = masks.reshape(-1, width)
    inner = max(len(rows) + -spare // width, 0)
    last = np.zeros((len(rows) - inner, width + spare), bool)
    last[:, :width] = rows[inner:]
    overlapping = np.ndarray((inner, width + spare), bool, rows, strides=(width, 1))
    words = np.concatenate([_words_of(overlapping), _words_of(last)])
    words[:, -1] &= _ALL_BITS >> spare
    return words.reshape(*masks.shape[:2], -1)


def _words_of(pixels: Bool[AnyArray, "*rows width"]) -> UInt32[AnyArray, "*rows words"]:
    return namespace(pixels).packbits(pixels, axis=-1, bitorder="little").view(np.uint32)


@on_cpu
@partial(jax.jit, static_argnums=(2, 3))
def _measure(words: Array, count: Array, num_landmarks: int, dtype: np.dtype) -> Outline:
    def measure(frame: Array, rows: Array) -> Array:
        return rows.at[frame].set(_measure_frame(words[frame], num_landmarks, dtype))

    rows = jax.lax.fori_loop(0, count, measure, jnp.zeros((len(words), 5 + num_landmarks), dtype))
    seen = rows[:, 3] > 0
    ruler = jnp.nanmedian(jnp.where(seen, rows[:, 3], jnp.nan))
    rows = jnp.where(seen.any(), filled(rows[:, None], seen[:, None])[:, 0], jnp.nan)
    angles = 2 * np.pi * np.arange(num_landmarks) / num_landmarks
    directions = np.stack([np.sin(angles), -np.cos(angles)], -1).astype(dtype)
    points = rows[:, None, :2] + rows[:, 5:, None] * directions
    return Outline(
        words, count, seen, rows[:, :2], rows[:, 2], rows[:, 3], rows[:, 4], points, ruler
    )


def _measure_frame(words: UInt32[Array, "words rows"], num_landmarks: int, dtype: Any) -> Array:
    """The centroid, top, height and stride, then the reach in each direction."""
    y, index = jnp.arange(words.shape[1]), jnp.arange(len(words))
    first, last = _extent(_over_rows(jnp.maximum, words) > 0, index, index)

    def count_word(word: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        counts = [
            jax.lax.population_count(words[word] & bits) for bits in (_ALL_BITS, *_INDEX_BITS)
        ]
        within = sum(count << place for place, count in enumerate(counts[1:]))
        return sums[0] + counts[0], sums[1] + 32 * word.astype(np.uint32) * counts[0] + within

    sums = jax.lax.fori_loop(first, last + 1, count_word, (jnp.zeros_like(words[0]),) * 2)
    pixels, moments = (part.astype(np.int32).astype(dtype) for part in sums)
    area, *moments = _over_rows(jnp.add, jnp.stack([pixels, moments, y * pixels]))
    cx, cy = (moment / jnp.maximum(area, 1) for moment in moments)
    ends = _over_rows(jnp.maximum, jnp.where(pixels > 0, jnp.stack([-y, y]), -(2**20)))
    top, bottom, first_x = -ends[0], ends[1], 32 * index
    legs = _over_rows(jnp.bitwise_or, jnp.where(3 * y > top + 2 * bottom, words, 0))
    left, right = _extent(legs > 0, first_x + _lowest_bit(legs), first_x + _highest_bit(legs))

    # Above and below the centroid, the sectors cut a row at the same slopes.
    half = num_landmarks // 2
    slopes = np.tan(np.pi * ((np.arange(half) + 0.5) / half - 0.5))
    edges = np.concatenate([[-1e12], slopes, [1e12] * 8]).astype(dtype)
    num_words = jnp.maximum(last - first + 1, 0)

    middle = jnp.ceil(cy).astype(top.dtype)
    blocks_above, blocks_below = (-(-rows // _ROWS) for rows in (middle - top, bottom + 1 - middle))

    def scan_block(block: Array, reach: Array) -> Array:
        word, level = first + block % num_words, block // num_words - blocks_above
        row = (middle + level * _ROWS).clip(0, len(y) - _ROWS)
        dy, origin = (row + jnp.arange(_ROWS)).astype(dtype) - cy, cx - (32 * word).astype(dtype)
        bits = jax.lax.dynamic_slice(words, (word, row), (1, _ROWS))[0]
        bits = jnp.where((dy < 0) == (level < 0), bits, 0)[:, None]
        rise = jnp.maximum(jnp.abs(dy), 1e-6)[:, None]
        from_left, from_right = (
            _ALL_BITS
            << jnp.ceil(origin + rise * side).clip(0, 32).astype(jnp.int32).view(np.uint32)
            for side in (edges[:-1], edges[1:])
        )
        inside = jax.lax.optimization_barrier(bits & from_left & ~from_right)
        dx = jnp.maximum(origin - _lowest_bit(inside), _highest_bit(inside) - origin)
        squares = jax.lax.optimization_barrier(jnp.where(inside > 0, dx**2 + dy[:, None] ** 2, 0))
        furthest = reduce(jnp.maximum, list(squares))
        return jnp.maximum(
            reach, jnp.where(jnp.array([[True], [False]]) == (level < 0), furthest, 0)
        )

    blocks = num_words * jnp.maximum(blocks_above + blocks_below, 0)
    upper, lower = jax.lax.fori_loop(0, blocks, scan_block, jnp.zeros((2, len(edges) - 1), dtype))[
        :, : half + 1
    ]
    sides = jnp.maximum(upper, lower)
    clockwise = upper[half // 2 : -1], sides[-1:], lower[-2:0:-1], sides[:1], upper[1 : half // 2]
    box = jnp.stack([cx, cy, top, bottom - top + 1, right - left + 1]).astype(dtype)
    return jnp.concatenate([box, jnp.sqrt(jnp.concatenate(clockwise))])


def _over_rows(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduce the last axis by halving. XLA's own long reductions do not use vectors on a CPU."""
    values = reduce(combine, jnp.split(values, values.shape[-1] // _ROWS, axis=-1))
    values = jax.lax.optimization_barrier(values)
    while values.shape[-1] > 1:
        values = combine(*jnp.split(values, 2, axis=-1))
    return values[..., 0]


def _extent(where: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    return jnp.where(where, lows, 2**20).min(), jnp.where(where, highs, -1).max()


def _highest_bit(words: Array) -> Array:
    """The exponent of the word as a float, which AVX2 computes faster than leading zeros."""
    # Clearing the next bit down keeps rounding from carrying.
    as_float = ((words & ~(words >> 1)) >> 1).astype(jnp.int32).astype(jnp.float32)
    return jnp.maximum((jax.lax.bitcast_convert_type(as_float, jnp.int32) >> 23) - 126, 0)


def _lowest_bit(words: Array) -> Array:
    return _highest_bit(words & (~words + 1))
