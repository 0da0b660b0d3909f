"""The one entry to the search: rounds of ascents, until the mass of unseen basins looks small."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ddhmc_jax._checks import as_count
from ddhmc_jax._jax.devices import meanwhile
from ddhmc_jax._progress import progress
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable, joined
from ddhmc_jax.search.build import build_proposal, unseen_mass
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.meanfield import fit_meanfield
from ddhmc_jax.search.modes import Basin, ModeSet
from ddhmc_jax.search.precision import check_precision
from ddhmc_jax.search.starts import Starts


class NoFiniteDensityError(ValueError):
    """No start had a finite density and gradient."""


class Guessed(NamedTuple):
    """Starts from the user's guesses. ``known`` marks the continuous entries that were given."""

    rows: Rows
    known: Bool[np.ndarray, "rows dim"]


def check_effort(num_starts: int | None, guesses: Any) -> None:
    if num_starts is not None:
        as_count("num_starts", num_starts, 1, config.MAX_STARTS)
    if not isinstance(guesses, list | tuple):
        raise TypeError("`guesses` must be a list of dicts or positions, such as [{'x': 1.0}].")
    if len(guesses) > config.MAX_GUESSES:
        raise ValueError(f"`guesses` may hold at most {config.MAX_GUESSES:,}. Keep the best.")


class Search:
    """A search that can be resumed. Each stage has its own random numbers.

    Args:
        model: What to search.
        density: Its density, in batches.
        seed: Seeds the search.
        guessed: Completes the user's guesses, given a source of starts.
    """

    def __init__(
        self,
        model: Searchable,
        density: BatchedDensity,
        seed: Any,
        guessed: Callable[[Starts], Guessed] | None = None,
    ) -> None:
        for_starts, for_discrete, for_fits, self._rng = np.random.default_rng(seed).spawn(4)
        self.density, self.num_starts = density, 0
        self._tried: set[bytes] = set()
        self._neighbourhoods = 0
        # Far from the mass, overflow is ordinary; such points are dropped as not finite.
        with np.errstate(all="ignore"):
            with meanwhile(lambda: density(*density.origin.take(np.newaxis))):
                self.starts = Starts(model, density, for_starts)
            density.work = 0.0
            guesses = guessed and guessed(self.starts)
            self.discrete = DiscreteSearch(self.starts, self._valid_points(guesses), for_discrete)
            most_basins = int(np.clip(config.PROBE_WORK / density.cost, 8, 256))
            most_basins = max(most_basins, guesses.rows.size if guesses else 0)
            fitter = Fitter(density, for_fits)
            self.found = ModeSet(fitter, self.discrete, self.starts.scale, most_basins)
            if guesses:
                # The rest settles first, so that it cannot drag the guess out of its basin.
                self.climb_from(self._ascend(guesses.rows, self.starts.scale, ~guesses.known)[0])

    def run(self, num_starts: int | None = None, progress_bar: bool | None = False) -> Proposal:
        """Search on, to ``num_starts`` in all or else by the stopping rule."""
        bar = progress(None, "search", progress_bar, unit=" starts")
        with bar, np.errstate(all="ignore"):
            modes = self.found.modes()
            while (size := self._next_round(modes, num_starts)) > 0:
                self._run_round(min(size, config.LARGEST_ROUND), bar.update)
                modes = self.found.modes()
                bar.set_postfix(modes=len(modes), refresh=False)
            if not modes:
                raise _nothing_finite()
            main = modes[0].fit
            check_precision(
                self.density(main.transport.center[None], main.d)[0], self.density.dtype
            )
            return build_proposal(modes, self.discrete, self.num_starts)

    def climb_from(self, rows: Rows) -> None:
        """Add the basins of points that were found some other way."""
        with np.errstate(all="ignore"):
            self.found.add_peaks(*self._ascend(rows, 1e-3 * self.starts.scale), hit=False)

    def _next_round(self, modes: list[Basin], num_starts: int | None) -> int:
        """The starts double while ``starts < most and work < budget``.

        Each sign of missing modes raises both limits. If every ascent met one peak, it ends.
        """
        if not self.num_starts:
            return min(self.density.width, num_starts or self.density.width)
        if num_starts is not None:
            return num_starts - self.num_starts
        if not modes:
            most, budget = config.NOTHING_FOUND
        elif len(self.found.basins) == 1:
            return 0
        elif unseen_mass(modes) > config.ENOUGH_UNSEEN:
            most, budget = config.MODES_MISSING
        else:
            most, budget = config.SEVERAL_MODES if len(modes) > 1 else config.ONE_MODE
        return self.num_starts if self.num_starts < most and self.density.work < budget else 0

    def _run_round(self, size: int, on_finish: Callable[[int], object]) -> None:
        rows, is_first = self.starts.screened(size), not self.num_starts
        if self.discrete.groups and rows.size:
            # For half of the starts, first set the discrete values to their conditional modes,
            # which suits labels. The rest keep their prior draws, which suits a choice of model.
            rows.d[::2] = self.discrete.sweeps(rows.take(slice(None, None, 2)), greedy=True).d
        peaks, logdensities = self._ascend(rows, self.starts.scale, on_finish=on_finish)
        if is_first and peaks.x.size:
            self._look_for_mass(peaks.take(np.argsort(-logdensities)))
        self.found.add_peaks(peaks, logdensities)
        if is_first and self.found.basins:
            self.found.consider_dense()
        self._search_neighbourhoods()
        self.num_starts += size

    def _valid_points(self, guesses: Guessed | None) -> Rows:
        stacks = [guesses.rows.take(np.isfinite(self.density(*guesses.rows)[0]))] if guesses else []
        for count in (4, 64, 1024):
            if sum(rows.size for rows in stacks) < 4:
                stacks.insert(0, self.starts.screened(count))
        if not (valid := joined(*stacks)).size:
            raise _nothing_finite()
        return valid.take(slice(4))

    def _ascend(
        self,
        rows: Rows,
        scale: Float[np.ndarray, " dim"],
        free: np.ndarray | bool = True,
        on_finish: Callable[[int], object] = lambda count: None,
    ) -> tuple[Rows, np.ndarray]:
        """Ascend in x and in d by turns, until neither moves."""
        free = np.broadcast_to(free, rows.x.shape)
        peaks, moving = Rows(rows.x.copy(), rows.d.copy()), np.arange(rows.size)
        # While d still changes, a few steps in x are enough.
        for turn in range(config.MAX_ALTERNATIONS if self.discrete.groups else 0):
            if not len(moving):
                break
            brief = {"free": free[moving], "max_evaluations": 15 if turn else 60}
            peaks.x[moving], _ = lbfgs(self.density, peaks.take(moving), scale, **brief)
            d = self.discrete.sweeps(peaks.take(moving), greedy=True).d
            changed = np.any(d != peaks.d[moving], axis=1)
            peaks.d[moving], moving = d, moving[changed]
        x, logdensities = lbfgs(self.density, peaks, scale, free, on_finish)
        return Rows(x, peaks.d), logdensities

    def _look_for_mass(self, peaks: Rows) -> None:
        """Add variational fits, unless a Gaussian at the highest of the peaks fits well."""
        fitter, scale = self.found.fitter, self.starts.scale
        top = fitter.refine(fitter.at_peak(peaks.take(0), 0.01 * scale), self.found.dense, -np.inf)
        if top.better.worst_non_gaussianity < config.NEARLY_GAUSSIAN:
            return
        x = self.starts.screened(min(config.MEANFIELD_STARTS, self.density.width // 2)).x
        if not len(x):
            return
        d = peaks.d[np.arange(len(x)) % peaks.size]
        transports = fit_meanfield(self.density, Rows(x, d), 0.1 * np.minimum(scale, 1), self._rng)
        fits = list(map(fitter.evaluate, transports, d))
        centers = Rows(np.stack([transport.center for transport in transports]), d)
        x, logdensities = lbfgs(self.density, centers, 1e-2 * scale)
        for index in np.argsort([-fit.elbo for fit in fits]):
            if np.isfinite(logdensities[index]):
                self.found.add_fit(fits[index], Rows(x[index], d[index]), logdensities[index])

    def _search_neighbourhoods(self) -> None:
        """From each heavy basin, heaviest first, change one discrete entry and ascend again."""
        found, discrete, density = self.found, self.discrete, self.density
        most = int(max(min(1e9 / density.cost, 1e7 / (1 + density.layout.num_discrete)), 64))
        while discrete.groups and found.basins and self._neighbourhoods < config.MAX_NEIGHBOURHOODS:
            heaviest = max(basin.log_mass for basin in found.basins)
            waiting = [basin for basin in found.basins if basin.neighbours_tried is None]
            basin = max(waiting, key=lambda basin: basin.log_mass, default=None)
            if basin is None or not basin.log_mass > heaviest - config.NEIGHBOURHOOD_DEPTH:
                return
            d, complete = discrete.neighbours(basin.fit.d, basin.distributions, most)
            d = d[[row.tobytes() not in self._tried for row in d]]
            self._tried.update(row.tobytes() for row in d)
            basin.neighbours_tried = complete and not discrete.has_labels
            if len(d):
                self._neighbourhoods += 1
                rows = Rows(np.tile(basin.fit.transport.center, (len(d), 1)), d)
                x, values = lbfgs(density, rows, self.starts.scale)
                # Labels may have to follow the change before it pays, so the best few go on too.
                hopeful = ~found.is_hopeless(values) | (np.argsort(np.argsort(-values)) < 8)
                peaks = self._ascend(Rows(x, d).take(hopeful), self.starts.scale)
                found.add_peaks(*peaks, hit=False)


def _nothing_finite() -> NoFiniteDensityError:
    return NoFiniteDensityError(
        "The log density or its gradient is not finite, or has no peak. Check the data for NaN, or "
        "give `guesses` where the density is positive. In float32, try float64."
    )
