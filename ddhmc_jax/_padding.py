"""Padding, which lets clips of many lengths share one compilation."""

import math

import jax
import numpy as np

from ddhmc_jax._jax.compat import AnyArray, Tracer, namespace, real_dtype
from ddhmc_jax._jax.control import Tree

_ALIGNMENT, _WORTH_ALIGNING = 64, 2**14


def bucket(length: int, smallest: int = 64) -> int:
    """The padded length: a power of two, or past 1,024 a quarter of the way to the next."""
    power = max(1 << (int(length) - 1).bit_length(), smallest)
    return power if power <= 1024 else -(-length // (power // 8)) * (power // 8)


def padded(array: AnyArray, length: int | None = None) -> AnyArray:
    """Repeat the last frame. A traced array is compiled by shape anyway, and needs no bucket."""
    if length is None:
        length = len(array) if isinstance(array, Tracer) else bucket(len(array))
    xp = namespace(array)
    return xp.concatenate([array, array[-1:].repeat(length - len(array), axis=0)])


def padded_offsets(array: AnyArray, origin: AnyArray) -> AnyArray:
    """``padded(array - origin)``, rounded to JAX's precision only then, in one pass."""
    if isinstance(array, Tracer):
        return array - origin
    offsets = aligned((bucket(len(array)), *array.shape[1:]), real_dtype())
    np.subtract(array, origin, out=offsets[: len(array)])
    offsets[len(array) :] = offsets[len(array) - 1]
    return offsets


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that XLA takes without a copy, unless a copy is quicker."""
    if (size := math.prod(shape) * dtype.itemsize) < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def trimmed(tree: Tree, length: int) -> Tree:
    """Drop the padding. On the device, each new length would compile a slice."""

    def trim(array: AnyArray) -> AnyArray:
        if isinstance(array, Tracer) or len(array) == length:
            return array[:length] if len(array) > length else array
        return jax.device_put(np.asarray(array)[:length])

    return jax.tree.map(trim, tree)
