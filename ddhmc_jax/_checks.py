"""Checks on users' arguments."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ddhmc_jax._jax.compat import AnyArray, Tracer

MAX_NUMBERS = 2**31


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
    if array.dtype.kind != "f":
        return array if keep_type else array.astype(float)
    if not isinstance(array, Tracer) and not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist())
        raise ValueError(
            f"`{name}` is NaN or infinite at {where}. Remove or fill such values; for tracks, "
            "`Clip.from_tracks` fills them."
        )
    return array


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
