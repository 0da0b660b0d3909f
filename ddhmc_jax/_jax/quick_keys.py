"""Random keys that compile in a third of Threefry's time. They serve only the search's starts.

The bits are a counter passed twice through an integer hash of the MurmurHash3 finaliser's form.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from ddhmc_jax._jax.compat import define_prng_impl

Key = UInt32[Array, "2"]


def _mixed(words: Array) -> Array:
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)


def _words(key: Key, shape: tuple[int, ...]) -> Array:
    counter = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _mixed(_mixed(key[0] + counter * np.uint32(0x9E3779B9)) ^ key[1])


def _bits(key: Key, width: int, shape: tuple[int, ...]) -> Array:
    words = _words(key, shape)
    if width <= 32:
        return words.astype(f"uint{width}")
    return (words.astype(np.uint64) << 32) | _mixed(~words).astype(np.uint64)


QUICK = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.full(2, seed, np.uint32),
    split=lambda key, shape: _words(key, (*shape, 2)),
    random_bits=_bits,
    fold_in=lambda key, data: _words(key + _mixed(jnp.asarray(data, np.uint32) + 1), (2,)),
    name="ddhmc_quick",
)
