"""The components' weights."""

from jaxtyping import Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax.adaptation import config
from ddhmc_jax.mcmc.proposal import floored_log_weights


def update_weights(
    log_weights: Float[AnyArray, " components"],
    visited: Int[AnyArray, " draws"],
    num_draws: Int[AnyArray, ""] | int,
) -> Float[AnyArray, " components"]:
    """An exponential moving average of the visits, in a warm-up of ``num_draws`` in all."""
    xp = namespace(log_weights, visited, num_draws)
    visits = (visited[:, None] == xp.arange(log_weights.size)).sum(0)
    masses = xp.exp(log_weights) + config.WEIGHT_RATE / (num_draws + config.WEIGHT_DELAY) * visits
    return floored_log_weights(masses.astype(log_weights.dtype), xp.isfinite(log_weights))
