"""An iteration's random numbers, cut from one vector. Each separate draw is a loop to compile."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import erfinv
from jaxtyping import Array, Float, PRNGKeyArray

from ddhmc_jax._jax.control import open_uniforms
from ddhmc_jax.mcmc.density import Point
from ddhmc_jax.mcmc.gibbs import UNIFORMS_PER_ENTRY
from ddhmc_jax.mcmc.nuts import NUM_UNIFORMS


class Noise(NamedTuple):
    """The first two are standard normal, and the rest uniform."""

    momenta: Float[Array, "2 dim"]
    jitter: Float[Array, "2"]
    choices: Float[Array, "3"]
    thresholds: Float[Array, "2"]
    for_nuts: Float[Array, " nuts"]
    for_jump: Float[Array, " discrete"]
    for_sweep: Float[Array, " sweep"]


def _sizes(point: Point) -> tuple[int, ...]:
    dim, discrete = point.x.shape[-1], point.d.shape[-1]
    return 2 * dim, 2, 3, 2, NUM_UNIFORMS, discrete, UNIFORMS_PER_ENTRY * discrete


def noise_size(point: Point) -> int:
    return sum(_sizes(point))


def as_noise(numbers: Float[Array, " numbers"], point: Point) -> Noise:
    momenta, *rest = jax.lax.split(numbers, _sizes(point))
    return Noise(momenta.reshape(2, -1), *rest)


def draw_noise(rng_key: PRNGKeyArray, point: Point) -> Noise:
    uniforms = open_uniforms(rng_key, noise_size(point), point.x.dtype)
    noise = as_noise(uniforms, point)
    normals = 2**0.5 * erfinv(2 * uniforms[: sum(_sizes(point)[:2])] - 1)
    return noise._replace(momenta=jnp.reshape(normals[:-2], (2, -1)), jitter=normals[-2:])


def noise_of_steps(
    seed: list[int], first: int, count: int, point: Point
) -> Float[np.ndarray, "count numbers"]:
    """Rows for ``as_noise``, made by NumPy. A step's row depends only on the seed and its index."""
    size, normals = noise_size(point), sum(_sizes(point)[:2])
    stream = np.random.PCG64(seed).advance(first * size)
    margin = np.finfo(point.x.dtype).eps / 2
    numbers = np.random.Generator(stream).random((count, size)).clip(margin, 1 - margin)
    numbers[:, :normals] = scipy.special.ndtri(numbers[:, :normals])
    return numbers.astype(point.x.dtype, copy=False)
