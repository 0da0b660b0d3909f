"""A pooled warm-up ahead of a front end's own loop, which then has only the steps to tune."""

from collections import deque

import jax
import numpy as np

from ddhmc_jax.adaptation import config
from ddhmc_jax.sampling.chains import Chains, first_state
from ddhmc_jax.sampling.launch import Launch, Options
from ddhmc_jax.sampling.model import Model

_LAST_BATCHES = 4


def piloted(model: Model, launch: Launch, options: Options, num_warmup: int) -> tuple[Launch, bool]:
    """The launch after ``num_warmup`` pooled draws, and whether its chains need NUTS."""
    seed = [*np.ravel(options.seed).tolist(), 1]
    state, steps = first_state(launch, config.PILOT_CHAINS, seed), num_warmup // config.PILOT_CHAINS
    if launch.is_gaussian or steps < config.SHORTEST_WINDOW:
        return launch, state.with_nuts
    chains = Chains(model, state, seed, options.target_acceptance, alone=True)
    ends = deque((chains.state.points for _ in chains.warm_up(steps)), _LAST_BATCHES)
    points = jax.tree.map(lambda *leaves: np.concatenate(leaves), *ends)
    proposal = chains.state.warmup.proposal
    return launch._replace(proposal=proposal, points=points), chains.state.with_nuts
