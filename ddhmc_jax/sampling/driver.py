"""A whole run: search, warm up, and draw until there is enough."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from ddhmc_jax._jax.compat import real_dtype
from ddhmc_jax._jax.devices import from_each_host, spare_core
from ddhmc_jax._progress import progress
from ddhmc_jax.adaptation import config
from ddhmc_jax.sampling.chains import Chains, Draws, compile_ahead, first_state
from ddhmc_jax.sampling.diagnostics import worst_ess_and_rhat
from ddhmc_jax.sampling.launch import Launch, Options
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.result import Result, statistics_of
from ddhmc_jax.sampling.verdict import chain_doubts, rounding_doubts, search_doubts, warn
from ddhmc_jax.sampling.warmup import warm_up
from ddhmc_jax.search.batched import Rows
from ddhmc_jax.search.config import FLOAT32_NOISE
from ddhmc_jax.search.driver import NoFiniteDensityError
from ddhmc_jax.search.precision import PrecisionError

MAX_RHAT, UNMIXED_RHAT = 1.01, 1.05
DRAWS_PER_ESS, GRADIENTS_PER_ESS = 500, 10_000
"""The budget, for each effective draw that is asked for, counting at least ``_LEAST_ESS``."""
MAX_BYTES = 2**32

_LEAST_ESS = 1000
_FEWEST_DRAWS = 100
_MARGIN, _MOST_GROWTH = 1.1, 8
_BATCH_SECONDS, _BATCH_BYTES = 1.0, 2**26
_MOST_CHECKED = 2000

Prepare = Callable[[], tuple[Model, Options, Callable[[Options], tuple[Model, Launch]]]]
"""Traces a model, and gives the function that searches it."""


class Goal(NamedTuple):
    """``num_samples``, the draws of each chain, takes the place of ``min_ess``."""

    num_chains: int
    min_ess: float
    num_samples: int | None


class Batch(NamedTuple):
    """Draws as they are kept, with axes of chains and of draws."""

    samples: PyTree
    statistics: dict[str, np.ndarray]
    positions: Rows


def run(prepare: Prepare, seed: list[int], goal: Goal) -> Result:
    """The model is traced again, in float64, if float32 cannot hold it."""

    def searched() -> tuple[Model, Options, Launch]:
        model, options, search = prepare()
        with spare_core() as begin:
            plan = options.plan._replace(announce=partial(begin, compile_ahead, goal.num_chains))
            model, launch = search(replace(options, plan=plan))
            # The chains' loop may still be compiling, so this compiles beside it.
            model.report(Rows(launch.points.x[:1], launch.points.d[:1]))
        return model, options, launch

    prepared = None
    try:
        prepared = searched()
    except (PrecisionError, NoFiniteDensityError):
        if real_dtype() == np.float64:
            raise
    if prepared is None or not prepared[2].rounding < FLOAT32_NOISE:
        with jax.enable_x64(True):
            try:
                wide = searched()
            except TypeError:
                # A model with float32 written into a loop cannot be traced in float64.
                if prepared is None:
                    raise
                for doubt in rounding_doubts(prepared[2].rounding):
                    warn(doubt)
            else:
                return _sample(*wide, seed, goal)
    return _sample(*prepared, seed, goal)


def warmup_length(launch: Launch, num_chains: int) -> int:
    draws = config.GAUSSIAN_WARMUP if launch.is_gaussian else config.FULL_WARMUP
    return max(draws // max(num_chains, 2), config.FEWEST_WARMUP_STEPS)


def kept(model: Model, chains: Chains, draws: Draws) -> Batch:
    positions = Rows(draws.points.x.copy(), draws.points.d)
    shape = positions.x.shape[:2]
    flat = Rows(
        *(column.reshape(math.prod(shape), -1 if column.size else 0) for column in positions)
    )
    samples, log_dets = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), model.report(flat))
    statistics = statistics_of(draws, chains.state.warmup.proposal)
    statistics["potential_energy"] += log_dets
    return Batch(samples, statistics, positions)


def joined(batches: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *batches)


def draw_bytes(model: Model) -> int:
    """What one chain's draw takes to keep."""
    sites = jax.tree.leaves(model.density.code.shapes["values"])
    position = model.layout.dtype.itemsize * (model.layout.dim + model.layout.num_discrete + 8)
    return sum(site.size * site.dtype.itemsize for site in sites) + position


class Pace:
    """Sizes batches to take about a second, so that a run can be watched, saved and stopped.

    All hosts follow the first one's clock. The sizes have no effect on the draws.
    """

    def __init__(self, chains: Chains, seconds: float = _BATCH_SECONDS, size: int = 16) -> None:
        self._most = max(_BATCH_BYTES // (chains.num_chains * draw_bytes(chains.model)), 1)
        self._seconds, self._size = seconds, min(size, self._most)

    def batches(self, count: int) -> Iterator[int]:
        while count > 0:
            size, begun = min(self._size, count), time.monotonic()
            yield size
            took = float(from_each_host(np.array([time.monotonic() - begun]))[0, 0])
            wanted = size * self._seconds / (took + 1e-6)
            self._size, count = (
                int(np.clip(wanted, 1, min(64 * self._size, self._most))),
                count - size,
            )


def _sample(model: Model, options: Options, launch: Launch, seed: list[int], goal: Goal) -> Result:
    most = MAX_BYTES // (goal.num_chains * draw_bytes(model))
    if (goal.num_samples or _FEWEST_DRAWS) > most:
        raise ValueError(
            f"The draws would pass {MAX_BYTES >> 30} GiB. Lower `num_samples`, drop large "
            "deterministic sites, or use `run_to_disk`."
        )

    def begin(launch: Launch) -> Chains:
        state = first_state(launch, goal.num_chains)
        return Chains(model, state, seed, options.target_acceptance)

    num_warmup, batches = warmup_length(launch, goal.num_chains), []
    with progress(None, "warm-up", options.plan.progress_bar, total=num_warmup) as bar:
        _, chains = warm_up(
            launch, options, begin, num_warmup, lambda draws: bar.update(draws.info.energy.shape[1])
        )
        bar.set_description("sample", refresh=False)
        try:
            _draw(chains, goal, most, batches, bar)
        except KeyboardInterrupt:
            if not batches:
                raise
            warn("The run was interrupted, so it has fewer draws than were asked for.")
    result = Result.of(model, chains.state.warmup.proposal, *joined(batches))
    for doubt in (
        *search_doubts(result.proposal),
        *chain_doubts(result.proposal, result.statistics),
    ):
        warn(doubt)
    return result


def _draw(chains: Chains, goal: Goal, most: int, batches: list[Batch], bar: Any) -> None:
    """Fill ``batches`` until ``ESS >= min_ess and R-hat <= 1.01``, or the budget is spent."""
    pace, done, gradients, divergences = Pace(chains), 0, 0, 0
    asked = max(goal.min_ess, _LEAST_ESS)
    most = min(most, max(int(DRAWS_PER_ESS * asked) // goal.num_chains, _FEWEST_DRAWS))
    first = max(math.ceil(_MARGIN * goal.min_ess / goal.num_chains), _FEWEST_DRAWS)
    length, shown = goal.num_samples or min(first, most), {}
    while True:
        bar.total += length - done
        for size in pace.batches(length - done):
            batches.append(kept(chains.model, chains, chains.advance(size)))
            gradients += int(batches[-1].statistics["num_steps"].sum())
            divergences += int(batches[-1].statistics["diverging"].sum())
            bar.set_postfix(shown, divergences=divergences, refresh=False)
            bar.update(size)
        batches[:], done = [joined(batches)], length
        ess, rhat = worst_ess_and_rhat(_checked_columns(chains.model, batches[0].samples))
        if goal.num_samples and rhat > UNMIXED_RHAT and done >= _FEWEST_DRAWS:
            warn(f"The chains have not mixed: R-hat is {rhat:.2f}. Raise `num_samples`.")
        if goal.num_samples or (ess >= goal.min_ess and rhat <= MAX_RHAT):
            return
        most = min(most, int(done * GRADIENTS_PER_ESS * asked / max(gradients, 1)))
        if most < _MARGIN * done:
            return warn(
                f"The budget is spent after {done:,} draws a chain, with an effective sample size "
                f"of {ess:.0f} and an R-hat of {rhat:.3f}. Pass a larger `num_samples` to run "
                "longer, and read `mode_summary`."
            )
        growth = _MARGIN * goal.min_ess / ess if ess < goal.min_ess else 1.5
        length, shown = min(math.ceil(done * min(growth, _MOST_GROWTH)), most), {"ess": int(ess)}


def _checked_columns(model: Model, samples: PyTree) -> np.ndarray:
    """Every latent entry, and an even selection from a large deterministic site."""
    latent = {path for path, _ in jax.tree.leaves_with_path(model.outer.position)}
    columns = []
    for path, leaf in jax.tree.leaves_with_path(samples):
        entries = leaf.reshape(*leaf.shape[:2], math.prod(leaf.shape[2:]))
        columns.append(
            entries[..., :: 1 if path in latent else entries.shape[2] // _MOST_CHECKED + 1]
        )
    return np.concatenate(columns, axis=-1)
