"""Each component's step size, and its kind of move."""

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax.adaptation import config
from ddhmc_jax.mcmc.proposal import Tuning


def update_step_sizes(
    tuning: Tuning,
    counts: Float[AnyArray, " components"],
    movers: Int[AnyArray, " draws"],
    acceptance: Float[AnyArray, " draws"],
    target: float,
) -> tuple[Tuning, Float[AnyArray, " components"]]:
    """Robbins and Monro (1951): ``log ε += gain(n) (acceptance - target)`` for each draw.

    It starts from the search's step, which suits a mode that is seldom visited. ``counts`` are
    each component's n, and come back with the new draws added.
    """
    xp = namespace(tuning, movers)
    moved = movers[:, None] == xp.arange(counts.size)
    loss = 1 - acceptance[:, None]
    loss = loss * (1 + config.FAILURE_PENALTY * tuning.uses_nuts * loss**2)
    new = moved.sum(0, dtype=counts.dtype)
    gain = config.STEP_GAIN * (counts + new + config.STEP_DELAY) ** -config.STEP_DECAY
    gain = xp.minimum(gain, config.LARGEST_BATCH_GAIN / xp.maximum(new, 1))
    change = gain * xp.where(moved, 1 - target - loss, 0).sum(0)
    step_size = (tuning.step_size * xp.exp(change.clip(-1))).clip(*config.STEP_RANGE)
    return tuning._replace(step_size=step_size.astype(counts.dtype)), counts + new


def tuning_for(
    non_gaussianity: Float[AnyArray, ""], worst: Float[AnyArray, ""], step_size: Float[AnyArray, ""]
) -> Tuning:
    """Choose the local move and the switching time from how well a Gaussian fits.

    A plain jump loses about a third of the non-Gaussianity, in nats. Switching slowly divides
    that by the time taken.
    """
    switch_time = config.SWITCH_TIME_RATE * (non_gaussianity - config.PLAIN_NON_GAUSSIANITY).clip(0)
    return Tuning(step_size, switch_time, worst > config.NUTS_NON_GAUSSIANITY, np.False_)
