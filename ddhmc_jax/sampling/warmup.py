"""Pooled warm-up, which hands what the mixture does not explain back to the search."""

from collections import deque
from collections.abc import Callable

import jax
import numpy as np

from ddhmc_jax.adaptation import config
from ddhmc_jax.mcmc.proposal import DEFENSIVE
from ddhmc_jax.sampling.chains import Chains, Draws, first_state
from ddhmc_jax.sampling.launch import Launch, Options, relaunch
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.search.batched import Rows, joined
from ddhmc_jax.search.config import LARGE_GAIN
from ddhmc_jax.search.modes import masses

_LAST_BATCHES = 4
_STRAYS = 16


def warm_up(
    launch: Launch,
    options: Options,
    begin: Callable[[Launch], Chains],
    num_steps: int,
    on_batch: Callable[[Draws], object],
) -> tuple[Launch, Chains]:
    """If stray draws lead to modes that the search missed, warm up once more with those.

    A draw strays if it lies outside every mode, or far above every peak.
    """
    for is_last in (False, True):
        chains, strays, is_above = begin(launch), [], False
        known = list(launch.search.found.basins) if launch.search else []
        ceiling = max((basin.logdensity for basin in known), default=np.inf) + LARGE_GAIN
        for draws in chains.warm_up(num_steps):
            on_batch(draws)
            high = draws.points.logdensity > ceiling
            own, is_above = high | (draws.info.candidate == DEFENSIVE), is_above or high.any()
            strays.append(Rows(draws.canonical.x[own][-2:], draws.canonical.d[own][-2:]))
        visits = chains.state.warmup.visits
        are_many = visits[DEFENSIVE] >= config.STRAY_SHARE * visits.sum()
        if is_last or not launch.search or not (are_many or is_above):
            break
        with np.errstate(all="ignore"):
            launch.search.climb_from(joined(*strays).take(slice(-_STRAYS, None)))
            modes = launch.search.found.modes()
        is_new = [all(mode.peak is not basin.peak for basin in known) for mode in modes]
        if masses(modes) @ is_new < config.STRAY_SHARE:
            break
        launch = relaunch(launch.search, options)
    return launch, chains


def piloted(model: Model, launch: Launch, options: Options, num_warmup: int) -> tuple[Launch, bool]:
    """A warm-up of ``num_warmup`` pooled draws ahead of a front end's own loop.

    That loop then has only the steps to tune. Also whether it needs NUTS.
    """
    seed, steps = [*np.ravel(options.plan.seed).tolist(), 1], num_warmup // config.PILOT_CHAINS

    def begin(launch: Launch) -> Chains:
        state = first_state(launch, config.PILOT_CHAINS)
        return Chains(model, state, seed, options.target_acceptance, alone=True)

    if launch.is_gaussian or steps < config.SHORTEST_WINDOW:
        return launch._replace(search=None), begin(launch).state.with_nuts
    batches: deque[Draws] = deque(maxlen=_LAST_BATCHES)
    launch, chains = warm_up(launch, options, begin, steps, batches.append)
    ends = jax.tree.map(
        lambda *a: np.concatenate([leaf[:, -1] for leaf in a]), *(b.points for b in batches)
    )
    tuned = launch._replace(proposal=chains.state.warmup.proposal, points=ends, search=None)
    return tuned, chains.state.with_nuts
