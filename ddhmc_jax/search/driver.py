"""The search: rounds of ascents, until the mass of unseen basins looks small."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from ddhmc_jax._checks import as_count
from ddhmc_jax._progress import progress
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search.batched import BatchedDensity, Rows, joined
from ddhmc_jax.search.build import build_proposal, unseen_mass
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.modes import Basin, ModeSet
from ddhmc_jax.search.starts import Starts

MAX_STARTS, MAX_GUESSES = 2**20, 2**12
STARTS_PER_GUESS = 8
_ENOUGH_UNSEEN = 0.002
_LARGEST_ROUND = 2048
_MAX_ALTERNATIONS = 15
_MAX_SURVEYS = 48
_SURVEY_DEPTH = 7.0
_FLOAT32_LIMIT = 1e6


class NoFiniteDensityError(ValueError):
    """No start had a finite density and gradient."""


class PrecisionError(ValueError):
    """Float32 has too few digits for the density."""


def search(
    starts: Starts,
    guesses: Rows,
    known: Bool[np.ndarray, "rows dim"],
    num_starts: int | None,
    progress_bar: bool | None,
) -> Proposal:
    """``known`` marks the continuous entries of the guesses that the user gave."""
    bar = progress(None, "search", progress_bar, unit=" starts")
    # Far from the mass, overflow is ordinary; such points are dropped as not finite.
    with bar, np.errstate(all="ignore"):
        explorer = _Explorer(starts, guesses)
        explorer.follow_guesses(guesses, known)
        density, modes, done = starts.density, [], 0
        size = min(density.width, num_starts or density.width)
        while size > 0:
            explorer.run_round(size, first=done == 0, on_finish=bar.update)
            done += size
            modes = explorer.mode_set.modes()
            bar.set_postfix(modes=len(modes), refresh=False)
            more = num_starts - done if num_starts else done * _goes_on(density, modes, done)
            size = min(more, _LARGEST_ROUND)
        heights = [density(mode.fit.transport.center[None], mode.fit.d)[0] for mode in modes[:1]]
        check_precision(np.asarray(heights, density.dtype))
        if not modes:
            raise _nothing_finite()
        return build_proposal(modes, explorer.discrete, done)


def check_effort(num_starts: int | None, guesses: Any) -> None:
    if num_starts is not None:
        as_count("num_starts", num_starts, 1, MAX_STARTS)
    if not isinstance(guesses, list | tuple):
        raise TypeError("`guesses` must be a list of dicts or positions, such as [{'x': 1.0}].")
    if len(guesses) > MAX_GUESSES:
        raise ValueError(f"`guesses` may hold at most {MAX_GUESSES:,}. Keep the best.")


class _Explorer:
    def __init__(self, starts: Starts, guesses: Rows) -> None:
        self.starts, self.density = starts, starts.density
        self.discrete = DiscreteSearch(starts, self._valid_points(guesses))
        most_basins = max(int(np.clip(2e7 / self.density.cost, 8, 256)), guesses.size)
        fitter = Fitter(self.density, starts.rng)
        self.mode_set = ModeSet(fitter, self.discrete, starts.scale, most_basins)
        self.tried: set[bytes] = set()
        self.surveys = 0

    def follow_guesses(self, guesses: Rows, known: np.ndarray) -> None:
        if guesses.size:
            # The rest settles first, so that it cannot drag the guess out of its basin.
            guesses, _ = self._ascend(guesses, self.starts.scale, free=~known)
            self.mode_set.add_peaks(*self._ascend(guesses, 1e-3 * self.starts.scale), hit=False)

    def run_round(self, size: int, first: bool, on_finish: Callable[[int], object]) -> None:
        rows = self.starts.screened(size)
        if self.discrete.groups and rows.size:
            # Labels should follow the start's x; a choice that needs its own x should lead.
            rows.d[::2] = self.discrete.sweeps(rows.take(slice(None, None, 2)), greedy=True).d
        peaks, heights = self._ascend(rows, self.starts.scale, on_finish=on_finish)
        if first and peaks.x.size:
            self._look_for_mass(peaks.d[np.argsort(-heights)])
        self.mode_set.add_peaks(peaks, heights)
        if first and self.mode_set.basins:
            self.mode_set.consider_dense()
        self._survey()

    def _valid_points(self, guesses: Rows) -> Rows:
        valid = guesses.take(np.isfinite(self.density(*guesses)[0])) if guesses.size else guesses
        for count in (4, 64, 1024):
            if valid.size < 4:
                valid = joined(self.starts.screened(count), valid)
        if not valid.size:
            raise _nothing_finite()
        return valid.take(slice(4))

    def _ascend(
        self,
        rows: Rows,
        scale: Float[np.ndarray, " dim"],
        free: np.ndarray | bool = True,
        on_finish: Callable[[int], object] = lambda count: None,
    ) -> tuple[Rows, np.ndarray]:
        """Climb in x and in d by turns, until neither moves."""
        free = np.broadcast_to(free, rows.x.shape)
        peaks, moving = Rows(rows.x.copy(), rows.d.copy()), np.arange(rows.size)
        # While d still changes, a few steps in x are enough.
        for turn in range(_MAX_ALTERNATIONS if self.discrete.groups else 0):
            if not len(moving):
                break
            brief = {"free": free[moving], "max_evaluations": 15 if turn else 60}
            peaks.x[moving], _ = lbfgs(self.density, peaks.take(moving), scale, **brief)
            d = self.discrete.sweeps(peaks.take(moving), greedy=True).d
            changed = np.any(d != peaks.d[moving], axis=1)
            peaks.d[moving], moving = d, moving[changed]
        x, heights = lbfgs(self.density, peaks, scale, free, on_finish)
        return Rows(x, peaks.d), heights

    def _look_for_mass(self, best_d: np.ndarray) -> None:
        """Add the fits that begin away from the peaks, in case those lie far from the mass."""
        mode_set, x = self.mode_set, self.starts.screened(min(8, self.density.width // 2)).x
        if len(x):
            d = best_d[np.arange(len(x)) % len(best_d)]
            fits = mode_set.fitter.drift(Rows(x, d), 0.1 * np.minimum(self.starts.scale, 1))
            centers = Rows(np.stack([fit.transport.center for fit in fits]), d)
            x, heights = lbfgs(self.density, centers, 1e-2 * self.starts.scale)
            for index in np.argsort([-fit.bound for fit in fits]):
                if np.isfinite(heights[index]):
                    mode_set.add_fit(fits[index], Rows(x[index], d[index]), float(heights[index]))

    def _survey(self) -> None:
        """From each heavy basin, heaviest first, change one discrete entry and lbfgs again."""
        mode_set, discrete = self.mode_set, self.discrete
        most = int(
            np.clip(min(1e9 / self.density.cost, 1e7 / (1 + self.density.origin.d.size)), 64, None)
        )
        while discrete.groups and mode_set.basins and self.surveys < _MAX_SURVEYS:
            heaviest = max(basin.log_mass for basin in mode_set.basins)
            waiting = [b for b in mode_set.basins if b.surveyed is None]
            basin = max(waiting, key=lambda basin: basin.log_mass, default=None)
            if basin is None or not basin.log_mass > heaviest - _SURVEY_DEPTH:
                return
            d, complete = discrete.neighbours(basin.fit.d, basin.distributions, most)
            d = d[[row.tobytes() not in self.tried for row in d]]
            self.tried.update(row.tobytes() for row in d)
            basin.surveyed = complete and not discrete.has_labels
            if len(d):
                self.surveys += 1
                rows = Rows(np.tile(basin.fit.transport.center, (len(d), 1)), d)
                x, heights = lbfgs(self.density, rows, self.starts.scale)
                # Labels may have to follow the change before it pays, so the best few go on too.
                hopeful = ~mode_set.is_hopeless(heights) | (np.argsort(np.argsort(-heights)) < 8)
                mode_set.add_peaks(
                    *self._ascend(Rows(x, d).take(hopeful), self.starts.scale), hit=False
                )


def _goes_on(density: BatchedDensity, modes: list[Basin], done: int) -> bool:
    """Whether to double the starts. Each sign of missing modes raises the budget."""
    if not modes:
        most_starts, budget = 1024, 4e8
    elif unseen_mass(modes) > _ENOUGH_UNSEEN:
        most_starts, budget = 16384, 2e10
    elif len(modes) > 1:
        most_starts, budget = 2048, 2e9
    else:
        most_starts, budget = 512, 4e8
    return done < most_starts and density.evaluations * density.cost < budget


def _nothing_finite() -> NoFiniteDensityError:
    return NoFiniteDensityError(
        "The log density or its gradient is not finite, or has no peak. Check the data for NaN, or "
        "give `guesses` where the density is positive. In float32, try float64."
    )


def check_precision(logdensities: np.ndarray | Array) -> None:
    heights = np.abs(np.asarray(logdensities))
    too_large = np.any((heights > _FLOAT32_LIMIT) & np.isfinite(heights))
    if heights.dtype != np.float64 and too_large:
        raise PrecisionError(
            f"Near the mode, the log density passes {_FLOAT32_LIMIT:.0e}. Float32 "
            "rounds it so coarsely that the draws would be biased. Call `numpyro.enable_x64()` or "
            "`jax.config.update('jax_enable_x64', True)` first."
        )
