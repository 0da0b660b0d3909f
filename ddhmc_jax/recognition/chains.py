"""The posterior over clips by sampling, with the two kernels' proposals."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import bucket
from ddhmc_jax.mcmc.ddhmc import DDHMCState, ddhmc
from ddhmc_jax.mcmc.informed import choice_proposal, guided

_STEPS_A_CLIP = 200
_STEPS = (20_000, 200_000)


def sampled_shares(
    energies: Float[np.ndarray, " clips"],
    log_weights: Float[np.ndarray, " clips"],
    log_screen: Float[np.ndarray, " clips"] | None,
    seed: int,
) -> Float[np.ndarray, " clips"]:
    """The share of a chain's draws on each clip."""
    count, size = len(energies), bucket(len(energies))

    def widened(values: np.ndarray) -> np.ndarray:
        return np.pad(values - values.max(), (0, size - count), constant_values=-np.inf)

    screen = None if log_screen is None else widened(log_screen)
    steps = int(np.clip(_STEPS_A_CLIP * count, *_STEPS))
    visits = _visits(jax.random.key(seed), widened(-energies), widened(log_weights), screen, steps)
    visits = np.asarray(visits, float)[:count]
    return visits / visits.sum()


@on_cpu
@jax.jit
def _visits(
    rng_key: PRNGKeyArray,
    log_posterior: Array,
    log_weights: Array,
    log_screen: Array | None,
    steps: Array,
) -> Array:
    def logdensity(clip: Array) -> Array:
        return log_posterior[clip]

    proposal = guided(choice_proposal(len(log_weights)), log_weights, log_screen)
    kernel = ddhmc.build_kernel()

    def step(index: Array, carry: tuple[DDHMCState, Array]) -> tuple[DDHMCState, Array]:
        state, _ = kernel(jax.random.fold_in(rng_key, index), carry[0], logdensity, proposal)
        return state, carry[1].at[state.position].add(index >= steps // 10)

    start = ddhmc.init(log_weights.argmax(), logdensity), jnp.zeros(len(log_weights), int)
    return jax.lax.fori_loop(0, steps, step, start)[1]
