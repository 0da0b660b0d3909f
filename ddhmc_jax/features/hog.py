"""Histograms of oriented gradients, for frames too coarse to give a shape."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_count, as_finite, as_flag
from ddhmc_jax._jax.compat import namespace
from ddhmc_jax._padding import padded
from ddhmc_jax.features.shape import root

_CHUNK, _CROP_STEP = 16, 48


def hog(
    frames: Any,
    *,
    boxes: Any = None,
    cells: int = 4,
    cell_size: int = 8,
    orientations: int = 9,
    mirror: bool = False,
) -> Float[Array, "frames features"]:
    """A descriptor of each frame: unsigned gradients by cell, normalised in blocks of 2 x 2 cells.

    Args:
        frames: Grey images or masks, of shape (frames, height, width).
        boxes: The left, top, width and height of the subject in each frame. By default, the whole.
        cells: The box is resampled to this many cells each way,
        cell_size: of this many pixels each way.
        orientations: The bins of each cell's histogram.
        mirror: Whether to describe each box flipped from left to right.

    References:
        Dalal and Triggs (2005).
    """
    frames = as_finite("frames", frames, keep_type=True)
    if frames.ndim != 3:
        raise ValueError(f"`frames` must have shape (frames, height, width), not {frames.shape}.")
    whole = np.tile([0.0, 0.0, *frames.shape[:0:-1]], (len(frames), 1))
    boxes = as_finite("boxes", whole if boxes is None else boxes)
    if boxes.shape != whole.shape or (namespace(boxes) is np and np.any(boxes[:, 2:] <= 0)):
        raise ValueError(f"`boxes` must have shape {whole.shape}, and positive sizes.")
    describe = partial(
        _describe,
        cells=as_count("cells", cells, 2, 32),
        cell_size=as_count("cell_size", cell_size, 2, 32),
        orientations=as_count("orientations", orientations, 2, 36),
        mirror=as_flag("mirror", mirror),
    )
    if namespace(frames, boxes, jnp.zeros(())) is jnp:
        return describe(frames, boxes)
    frames, boxes = _cropped(frames, boxes, cells * cell_size)
    pieces = [
        describe(*(padded(array[start : start + _CHUNK], _CHUNK) for array in (frames, boxes)))
        for start in range(0, len(frames), _CHUNK)
    ]
    return jax.device_put(np.concatenate(pieces)[: len(frames)])


def _cropped(frames: np.ndarray, boxes: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's part about its box, in one of a few sizes."""
    whole, margins = np.array(frames.shape[:0:-1]), 2 + 2 * boxes[:, 2:].max(0) / side
    sizes = np.minimum(-((boxes[:, 2:].max(0) + 2 * margins) // -_CROP_STEP) * _CROP_STEP, whole)
    corners = (boxes[:, :2] - margins).clip(0, whole - sizes).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(frames, (1, *sizes.astype(int)[::-1]))[
        :, :, :, 0
    ]
    return windows[np.arange(len(frames)), *corners.T[::-1]], boxes - np.pad(
        corners, ((0, 0), (0, 2))
    )


@partial(jax.jit, static_argnames=("cells", "cell_size", "orientations"))
def _describe(
    frames: Array, boxes: Array, cells: int, cell_size: int, orientations: int, mirror: Array
) -> Array:
    side = cells * cell_size

    def resampling(length: int, start: Array, extent: Array) -> Array:
        """Triangular weights, with a pixel to spare at each end for the differences."""
        step = (extent / side)[:, None, None]
        places = start[:, None, None] + step * (jnp.arange(-1, side + 1)[:, None] + 0.5) - 0.5
        distances = jnp.abs(places.clip(0, length - 1) - jnp.arange(length))
        weights = jnp.maximum(1 - distances / jnp.maximum(jnp.abs(step), 1), 0)
        return weights / weights.sum(-1, keepdims=True)

    down = resampling(frames.shape[1], boxes[:, 1], boxes[:, 3])
    left, width = boxes[:, 0], boxes[:, 2]
    across = resampling(frames.shape[2], left + mirror * width, jnp.where(mirror, -width, width))
    frames = frames.astype(boxes.dtype)
    frames -= frames[:, :1, :1]
    window = jnp.einsum("tih,thw,tjw->tij", down, frames, across, precision="highest")
    dx, dy = window[:, 1:-1, 2:] - window[:, 1:-1, :-2], window[:, 2:, 1:-1] - window[:, :-2, 1:-1]
    strength = root(dx**2 + dy**2)
    # The sign does not matter, and arctan2 takes four times as long.
    is_steep = jnp.abs(dy) > jnp.abs(dx)
    rise, run = jnp.where(is_steep, -dx, dy), jnp.where(is_steep, dy, dx)
    bins = (jnp.arctan(rise / jnp.where(run == 0, 1, run)) / np.pi + is_steep / 2) * orientations
    bins = jnp.where(bins < 0, bins + orientations, bins)
    strength, bins = jax.lax.optimization_barrier((strength, bins))

    def votes_of(row: int) -> Array:
        """From one row of pixels in each cell. XLA adds these faster than it reduces an axis."""
        apart = jnp.abs(bins[:, None, row::cell_size] - jnp.arange(orientations)[:, None, None])
        nearness = jnp.maximum(1 - jnp.minimum(apart, orientations - apart), 0)
        return strength[:, None, row::cell_size] * nearness

    votes = jax.lax.optimization_barrier(reduce(jnp.add, map(votes_of, range(cell_size))))
    votes = reduce(jnp.add, (votes[..., column::cell_size] for column in range(cell_size)))
    votes = jnp.moveaxis(votes, 1, -1)
    ends = slice(-1), slice(1, None)
    blocks = jnp.concatenate([votes[:, rows, columns] for rows in ends for columns in ends], -1)

    def unit(blocks: Array) -> Array:
        squares = jnp.sum(blocks**2, -1, keepdims=True)
        # A block that is flat beside the rest of its frame stays near zero.
        return blocks / jnp.sqrt(squares + 1e-4 * squares.mean((1, 2), keepdims=True) + 1e-30)

    return unit(jnp.minimum(unit(blocks), 0.2)).reshape(len(frames), -1)
