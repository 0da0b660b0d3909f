"""An iteration's random numbers, cut from one vector. Each separate draw is a loop to compile."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import erfinv
from jaxtyping import Array, Float, PRNGKeyArray

from ddhmc_jax._jax.control import open_uniforms
from ddhmc_jax.mcmc.folding import num_uniforms
from ddhmc_jax.mcmc.gibbs import num_sweep_uniforms
from ddhmc_jax.mcmc.nuts import NUM_UNIFORMS
from ddhmc_jax.mcmc.proposal import Proposal


class Noise(NamedTuple):
    """The first two are standard normal, and the rest uniform."""

    momenta: Float[Array, "2 dim"]
    jitter: Float[Array, "2"]
    choices: Float[Array, "3"]
    thresholds: Float[Array, "2"]
    for_nuts: Float[Array, " nuts"]
    for_jump: Float[Array, " discrete"]
    for_sweep: Float[Array, " sweep"]
    for_symmetries: tuple[Array, ...] = ()


def _sizes(proposal: Proposal) -> tuple[int, ...]:
    dim, discrete = proposal.transports.center.shape[-1], proposal.anchors.shape[-1]
    own = 2 * dim, 2, 3, 2, NUM_UNIFORMS, discrete, num_sweep_uniforms(proposal.groups)
    return *own, *map(num_uniforms, proposal.folded)


def noise_size(proposal: Proposal) -> int:
    return sum(_sizes(proposal))


def as_noise(numbers: Float[Array, " numbers"], proposal: Proposal) -> Noise:
    momenta, *rest = jax.lax.split(numbers, _sizes(proposal))
    return Noise(momenta.reshape(2, -1), *rest[:6], for_symmetries=tuple(rest[6:]))


def draw_noise(rng_key: PRNGKeyArray, proposal: Proposal) -> Noise:
    uniforms = open_uniforms(rng_key, noise_size(proposal), proposal.log_weights.dtype)
    noise = as_noise(uniforms, proposal)
    normals = 2**0.5 * erfinv(2 * uniforms[: sum(_sizes(proposal)[:2])] - 1)
    return noise._replace(momenta=jnp.reshape(normals[:-2], (2, -1)), jitter=normals[-2:])


def noise_of_steps(
    seed: list[int], first: int, count: int, proposal: Proposal, jumps: bool = True
) -> Float[np.ndarray, "count numbers"]:
    """Rows for ``as_noise``, made by NumPy. A step's row depends only on the seed and its index."""
    size, normals = noise_size(proposal), sum(_sizes(proposal)[:2])
    stream = np.random.PCG64(seed).advance(first * size)
    margin = np.finfo(proposal.log_weights.dtype).eps / 2
    numbers = np.random.Generator(stream).random((count, size)).clip(margin, 1 - margin)
    numbers[:, :normals] = scipy.special.ndtri(numbers[:, :normals])
    if not jumps:
        numbers[:, sum(_sizes(proposal)[:3])] = np.inf
    return numbers.astype(proposal.log_weights.dtype, copy=False)
