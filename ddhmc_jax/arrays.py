"""Checks on users' arrays, and padding that lets clips of many lengths share one compilation."""

import math
import numbers
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

# NumPy where the values are known, and JAX where they are traced.
AnyArray = Any
Tree = TypeVar("Tree")

MAX_NUMBERS = 2**31
_ALIGNMENT = 64
UP_AXES = ("+x", "-x", "+y", "-y", "+z", "-z")


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def namespace(*arrays: object) -> Any:
    return jnp if is_traced(arrays) else np


def real_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def on_cpu(compiled: Callable[..., Tree]) -> Callable[..., Tree]:
    """For a long loop of small steps, at each of which a GPU would launch kernels."""

    @wraps(compiled, updated=())
    def call(*arguments: Any) -> Tree:
        if jax.default_backend() == "cpu":
            return compiled(*arguments)
        with jax.default_device("cpu"):
            return compiled(*arguments)

    return call


def as_numbers(name: str, value: Any) -> AnyArray:
    """A non-empty array of real numbers. Masked entries become NaN."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = value if isinstance(value, Tracer) else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"`{name}` must hold real numbers, but is a {type(value).__name__} of {array.dtype}."
        )
    if not array.size:
        raise ValueError(f"`{name}` is empty: its shape is {array.shape}.")
    if array.size > MAX_NUMBERS:
        raise ValueError(f"`{name}` holds over {MAX_NUMBERS:,} numbers. Pass it in pieces.")
    return array


def as_finite(name: str, value: Any, keep_type: bool = False) -> AnyArray:
    """Floats, which are refused unless finite. Traced values cannot be checked."""
    array = as_numbers(name, value)
    if not isinstance(array, Tracer) and not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist())
        raise ValueError(
            f"`{name}` is NaN or infinite at {where}. Remove or fill such values; for tracks, "
            "`Clip.from_tracks` fills them."
        )
    return array if array.dtype.kind == "f" or keep_type else array.astype(float)


def as_positive(name: str, value: Any, zero: bool = False) -> Any:
    array = as_numbers(name, value)
    if isinstance(array, Tracer):
        return array
    if array.ndim or not (0 < array < np.inf or (zero and array == 0)):
        least = "zero or a positive number" if zero else "a positive number"
        raise ValueError(f"`{name}` must be {least}, not {value!r}.")
    return float(array)


def as_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}.")
    if not least <= int(value) <= most:
        span = f"at least {least}" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"`{name}` must be {span}, not {value}.")
    return int(value)


def as_flag(name: str, value: Any, optional: bool = False) -> Any:
    if not (isinstance(value, bool | np.bool_) or (optional and value is None)):
        raise TypeError(f"`{name}` must be True or False, not {value!r:.40}.")
    return value


def check_type(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"`{name}` must be of type {wanted}, not {type(value).__name__}.")


def check_function(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"`{name}` must be a function, not a {type(value).__name__}.")


def check_choice(name: str, value: object, choices: Any) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")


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
    """An empty array that XLA takes without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def trimmed(tree: Tree, length: int) -> Tree:
    """Drop the padding. On the device, each new length would compile a slice."""

    def trim(array: AnyArray) -> AnyArray:
        if isinstance(array, Tracer) or len(array) == length:
            return array[:length] if len(array) > length else array
        return jax.device_put(np.asarray(array)[:length])

    return jax.tree.map(trim, tree)
