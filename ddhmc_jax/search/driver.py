"""The one entry to the search. It spends in step with how rugged the posterior proves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from ddhmc_jax._checks import as_count, as_positive
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.devices import one_blas_thread, spare_core
from ddhmc_jax._progress import progress
from ddhmc_jax.mcmc.informed import Weights
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.reparameterisation import Bins, Circles, Map
from ddhmc_jax.search import config
from ddhmc_jax.search.ascents import Neighbourhoods, ascend
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable, joined
from ddhmc_jax.search.build import build_proposal, unseen_mass
from ddhmc_jax.search.discrete import DiscreteSearch
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.geometry import periodic_angles, recut, steps_in
from ddhmc_jax.search.hierarchy import fit_hierarchy
from ddhmc_jax.search.low_rank import fit_low_rank
from ddhmc_jax.search.meanfield import look_for_mass
from ddhmc_jax.search.modes import ModeSet, Peaks
from ddhmc_jax.search.orbits import Orbits, canonical
from ddhmc_jax.search.outward import scan, screen
from ddhmc_jax.search.precision import check_precision
from ddhmc_jax.search.starts import Starts
from ddhmc_jax.search.surprise import surprising
from ddhmc_jax.search.tempering import share_outside, temper


class NoFiniteDensityError(ValueError):
    """No start had a finite density and gradient."""


class Guessed(NamedTuple):
    """Starts from the user's guesses. ``known`` marks the continuous entries that were given."""

    rows: Rows
    known: Bool[np.ndarray, "rows dim"]


def check_effort(num_starts: int | None, guesses: Any, search_effort: float) -> None:
    if as_positive("search_effort", search_effort) > config.MAX_EFFORT:
        raise ValueError(f"`search_effort` may be at most {config.MAX_EFFORT:,}.")
    if num_starts is not None:
        as_count("num_starts", num_starts, 1, config.MAX_STARTS)
    if not isinstance(guesses, list | tuple):
        raise TypeError("`guesses` must be a list of dicts or positions, such as [{'x': 1.0}].")
    if len(guesses) > config.MAX_GUESSES:
        raise ValueError(f"`guesses` may hold at most {config.MAX_GUESSES:,}. Keep the best.")


class Plan(NamedTuple):
    """What the user asks of a search.

    Attributes:
        effort: The factor on every budget.
        num_starts: Takes the place of the stopping rule for starts from the prior.
        guessed: Completes the user's guesses, given a source of starts.
        weights: From the data, for some discrete entries.
        announce: Is told of the model in the variables that the search expects to end in.
    """

    seed: Any = 0
    effort: float = 1.0
    num_starts: int | None = None
    guessed: Callable[[Starts], Guessed] | None = None
    weights: Weights | None = None
    spread: bool = False
    progress_bar: bool | None = None
    announce: Callable[[Any], object] | None = None


def search(model: Searchable, plan: Plan) -> "Search":
    """Search a model, and begin again in other variables wherever those suit it better."""
    bar = progress(None, "search", plan.progress_bar, unit=" starts")
    # Far from the mass, overflow is ordinary; such points are dropped as not finite.
    with bar, one_blas_thread(), np.errstate(all="ignore"):
        announce = plan.announce or (lambda model: None)
        if not model.gaussian_sites()[1].any():
            announce(model)
        current = Search(model, plan, bar)
        rng = np.random.default_rng(plan.seed)
        hierarchy = fit_hierarchy(model, current.starts, current.valid, rng, announce)
        circles = periodic_angles(current.starts, current.valid)
        if maps := tuple(step for step in (hierarchy, circles) if step):
            current = Search(model.under(maps), plan, bar)
        current.begin()
        if current.found.basins and (bins := current.bins()):
            current = Search(model.under((*current.model.maps, bins)), plan, bar)
            current.begin()
        current.go_on(plan.num_starts)
        if maps := current.recut() or current.with_low_rank():
            current = Search(model.under(maps), plan._replace(guessed=None), bar).taking_over(
                current
            )
    return current


class Search:
    """A search in fixed variables, which can be resumed. Each stage has its own random numbers."""

    def __init__(self, model: Searchable, plan: Plan, bar: Any) -> None:
        for_starts, for_discrete, for_fits, self._rng = np.random.default_rng(plan.seed).spawn(4)
        self.model, self._plan, self._bar = model, plan, bar
        self.density = density = BatchedDensity(model, plan.spread)
        with spare_core() as begin:
            begin(density, *density.origin.take(np.newaxis))
            self.starts = Starts(model, density, for_starts, plan.effort)
        density.work = 0.0
        self._guesses = plan.guessed and plan.guessed(self.starts)
        self.valid = self._valid_points()
        self.discrete = DiscreteSearch(self.starts, self.valid, for_discrete, plan.weights)
        most_basins = int(np.clip(config.PROBE_WORK / density.cost, 8, 256))
        most_basins = max(most_basins, self._guesses.rows.size if self._guesses else 0)
        self.found = ModeSet(
            Fitter(density, for_fits), self.discrete, self.starts.scale, most_basins
        )
        self.orbits = Orbits(self.found, self.starts.domain, self._rng)
        self._neighbourhoods = Neighbourhoods(self.found, plan.effort)
        self.num_starts, self._vetted, self._is_rugged = 0, 0, False
        self._is_cut_short, self._tempered_evidence, self._outward_work = False, -np.inf, 0.0

    def begin(self) -> None:
        """The guesses, and a first round of starts."""
        if guesses := self._guesses:
            # The rest settles first, so that it cannot drag the guess out of its basin.
            self.climb_from(
                ascend(self.discrete, guesses.rows, self.starts.scale, ~guesses.known)[0]
            )
        most = self._plan.num_starts or max(int(self.density.width * min(self._plan.effort, 1)), 2)
        self._round(min(self.density.width, most))

    def go_on(self, num_starts: int | None = None) -> None:
        """Work outward from the best peaks, find the symmetries, and add starts while they pay."""
        scanned_mass = -np.inf

        def has_new_base() -> bool:
            found = self.found
            return bool(
                self.density.dim and found.basins and found.main.log_mass > scanned_mass + 1
            )

        for _ in range(config.SCANNED_MODES):
            if has_new_base():
                self._work_outward()
                scanned_mass = self.found.main.log_mass
            self.orbits.update()
            for rows in self._neighbourhoods.starts():
                self._add(*ascend(self.discrete, rows, self.starts.scale), is_scanned=True)
            while (size := self._next_round(num_starts)) > 0:
                self._round(min(size, config.LARGEST_ROUND))
            if self.found.modes() and not self._vetted and self.density.dim:
                self._look_elsewhere()
            if not has_new_base():
                break
        self.orbits.update()

    def climb_from(self, rows: Rows, is_scanned: bool = False) -> np.ndarray:
        """Add the basins of points that were found some other way, and give their heights."""
        with np.errstate(all="ignore"):
            peaks, logdensities = ascend(self.discrete, rows, 1e-3 * self.starts.scale)
            self._add(peaks, logdensities, is_scanned=is_scanned)
        return logdensities

    def proposal(self) -> Proposal:
        with np.errstate(all="ignore"):
            if not (modes := self.found.modes()):
                raise _nothing_finite()
            main, density = modes[0].fit, self.density
            check_precision(density(main.transport.center[None], main.d)[0], density.dtype)
            proposal = build_proposal(
                modes,
                self.discrete,
                self.orbits.listed,
                num_starts=self.num_starts,
                is_cut_short=self._is_cut_short or self._has_too_few_starts(),
                tempered_evidence=self._tempered_evidence,
            )
        shared = {
            "maps": self.model.maps,
            "folded": self.orbits.folded,
            "listed": self.orbits.listed,
        }
        return proposal._replace(**cast(shared, density.dtype))

    def bins(self) -> Bins | None:
        return steps_in(self.starts, self.found.main) if self.density.dim else None

    def recut(self) -> tuple[Map, ...] | None:
        """The maps with their circles cut away from the modes, if any needs it."""
        if not (self.density.dim and (modes := self.found.modes())):
            return None
        old = next((step for step in self.model.maps if isinstance(step, Circles)), None)
        circles = recut(self.density, modes, old, bool(self.orbits.folded + self.orbits.listed))
        others = [step for step in self.model.maps if step is not old]
        is_binned = [isinstance(step, Bins) for step in others]
        return circles and (
            *others[: len(others) - sum(is_binned)],
            circles,
            *others[len(others) - sum(is_binned) :],
        )

    def with_low_rank(self) -> tuple[Map, ...] | None:
        """The maps with a low-rank one added, where a lone mode is too large for a dense fit."""
        modes, dim = self.found.modes(), self.density.dim
        if self.found.dense or dim <= config.ALWAYS_DENSE or len(modes) != 1 or self.orbits.folded:
            return None
        if modes[0].fit.better.non_gaussianity < 0.01:
            return None
        low_rank = fit_low_rank(self.density, modes[0].fit, self._rng)
        return low_rank and (*self.model.maps, low_rank)

    def taking_over(self, other: "Search") -> "Search":
        """With the modes and the record of a finished search in other variables."""
        modes = other.found.modes()
        rows = Rows(
            np.stack([m.fit.transport.center for m in modes]), np.stack([m.fit.d for m in modes])
        )
        if other.model.maps:
            rows = Rows(
                *other.density.in_batches(
                    lambda rows: other.model.density.mapped("outer", rows)[:2], *rows
                )
            )
        peaks = ascend(self.discrete, self.starts.inward(rows), 1e-3 * self.starts.scale)
        # A variational fit may have found the mass where no peak lies.
        if any(mode.variational_hits for mode in modes):
            look_for_mass(self.starts, self.found, peaks[0], self._rng)
        hits, is_scanned = np.array([(mode.hits, mode.is_scanned) for mode in modes]).T
        self.orbits.add(Peaks(*peaks, hits, is_scanned > 0))
        self.orbits.update(suspects=bool(other.orbits.folded + other.orbits.listed))
        self.num_starts, self._vetted = other.num_starts, other._vetted
        self._is_cut_short, self._tempered_evidence = other._is_cut_short, other._tempered_evidence
        return self

    def _add(
        self, rows: Rows, values: np.ndarray, hit: bool = False, is_scanned: bool = False
    ) -> None:
        self.orbits.add(
            Peaks(rows, values, np.full(rows.size, int(hit)), np.full(rows.size, is_scanned))
        )

    def _round(self, size: int) -> None:
        rows, is_first = self.starts.screened(size), not self.num_starts
        if self.discrete.groups and rows.size:
            # For half of the starts, first set the discrete values to their conditional modes,
            # which suits labels. The rest keep their prior draws, which suits a choice of model.
            rows.d[::2] = self.discrete.sweeps(rows.take(slice(None, None, 2)), greedy=True).d
        peaks, values = ascend(self.discrete, rows, self.starts.scale, on_finish=self._bar.update)
        if is_first and peaks.x.size:
            means = look_for_mass(
                self.starts, self.found, peaks.take(np.argsort(-values)), self._rng
            )
            self.orbits.hints.append(means)
        self._add(peaks, values, hit=True)
        if is_first and self.found.basins:
            self.found.consider_dense()
        for rows in () if is_first else self._neighbourhoods.starts():
            self._add(*ascend(self.discrete, rows, self.starts.scale), is_scanned=True)
        self.num_starts += size
        self._bar.set_postfix(peaks=len(self.found.basins), refresh=False)

    def _next_round(self, num_starts: int | None) -> int:
        """The starts double while ``starts < most and work < budget``.

        Each sign of missing modes raises both limits. If every ascent met one peak, it ends.
        """
        if num_starts is not None:
            return num_starts - self.num_starts
        if not (modes := self.found.modes()):
            most, budget = config.NOTHING_FOUND
        elif self.orbits.has_one_peak and self._plan.effort <= 1:
            return 0
        elif unseen_mass(modes, self.orbits.listed) > config.ENOUGH_UNSEEN:
            most, budget = config.MODES_MISSING
        else:
            most, budget = config.SEVERAL_MODES if len(modes) > 1 else config.ONE_MODE
        effort, work = self._plan.effort, self.density.work - self._outward_work
        return self.num_starts if self.num_starts < most * effort and work < budget * effort else 0

    def _work_outward(self) -> None:
        """Scan from the best peak, and on a rugged density screen too, while that gains."""
        effort, begun = self._plan.effort, self.density.work
        for _ in range(config.MOST_CLIMBS):
            base, is_plain = self.found.main, self.orbits.has_one_peak
            heights = base.log_mass, base.logdensity
            budget = effort * (config.QUICK_SCAN_WORK if is_plain else config.SCAN_WORK)
            scanned = scan(self.starts, base, budget, not is_plain)
            self._is_rugged = scanned.is_rugged
            self._is_cut_short = scanned.is_rugged and not scanned.is_complete
            if scanned.starts.size:
                self.climb_from(scanned.starts, True)
            if is_plain and not self.orbits.has_one_peak:
                continue
            if scanned.is_rugged and not self._has_risen(*heights):
                rows, is_enough = screen(self.starts, base, scanned, effort * config.SCREEN_WORK)
                self._is_cut_short |= not is_enough
                if rows.size:
                    self.climb_from(rows, True)
            if not self._has_risen(*heights):
                break
        self._outward_work += self.density.work - begun

    def _has_risen(self, log_mass: float, logdensity: float) -> bool:
        """A higher peak of like mass counts too: the base's ascent may have stalled."""
        main = self.found.main
        return max(main.log_mass - log_mass, main.logdensity - logdensity) > config.LARGE_GAIN

    def _look_elsewhere(self) -> None:
        """Where the known modes explain the density worst, and where tempering leads."""
        density, effort = self.density, self._plan.effort
        for _ in range(config.MOST_SURPRISES):
            modes = self.found.modes()
            is_plain = self.orbits.has_one_peak or self._is_rugged or bool(self.orbits.folded)
            most, budget = (
                (config.SMALL_POOL, config.QUICK_POOL_WORK)
                if is_plain
                else (config.LARGE_POOL, config.POOL_WORK)
            )
            cost = density.cost + len(modes) * density.dim ** (1 + self.found.dense) / 4
            cost += self.model.prior.cost(None) if self.model.prior else 0
            pool = max(int(effort * min(most, budget / cost)), 1)
            self._vetted += pool
            count = min(
                config.SURPRISING_STARTS * (1 if is_plain else 4), pool // 16, density.width
            )
            rows = surprising(self.starts, modes, pool, count)
            if rows.size:
                self._add(*ascend(self.discrete, rows, self.starts.scale))
            if len(self.found.modes()) <= len(modes):
                break
        evaluations = config.TEMPERING_STAGES * config.TEMPERING_MOVES
        count = int(
            effort * min(config.PARTICLES, config.TEMPERING_WORK / density.cost / evaluations)
        )
        if density.has_prior and not self.orbits.has_one_peak and count >= config.TEMPERED_STARTS:
            particles, log_evidence = temper(self.starts, count)
            self.climb_from(particles.take(slice(None, None, count // config.TEMPERED_STARTS)))
            images = canonical(density, self.orbits.folded, particles)
            self._tempered_evidence = log_evidence + np.log(
                share_outside(self.found.modes(), images)
            )

    def _has_too_few_starts(self) -> bool:
        """A costly model has few, which is no cause for doubt if they all met."""
        is_limited = self._plan.num_starts is not None or self._plan.effort < 1
        return self.num_starts < config.FEW_STARTS and (is_limited or len(self.found.modes()) > 1)

    def _valid_points(self) -> Rows:
        guesses = self._guesses
        stacks = [guesses.rows.take(np.isfinite(self.density(*guesses.rows)[0]))] if guesses else []
        for count in (4, 64, 1024):
            if sum(rows.size for rows in stacks) < 4:
                stacks.insert(0, self.starts.screened(count))
        if not (valid := joined(*stacks)).size:
            raise self.density.last_error or _nothing_finite()
        return valid.take(slice(4))


def _nothing_finite() -> NoFiniteDensityError:
    return NoFiniteDensityError(
        "The log density or its gradient is not finite, or has no peak. Check the data for NaN, or "
        "give `guesses` where the density is positive. In float32, try float64."
    )
