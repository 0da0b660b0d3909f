"""What chains need before their first step: a proposal, and points to start from."""

import typing
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.config import PILOT_CHAINS, TARGET_ACCEPTANCE
from ddhmc_jax.adaptation.relocate import is_displaced, relocated
from ddhmc_jax.mcmc.config import ONE_STEP
from ddhmc_jax.mcmc.density import Point, target_of
from ddhmc_jax.mcmc.informed import guided
from ddhmc_jax.mcmc.proposal import MAIN, Proposal, cast_and_check
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.search.batched import BatchedDensity
from ddhmc_jax.search.dependence import covers
from ddhmc_jax.search.driver import NoFiniteDensityError, Plan, Search, search
from ddhmc_jax.search.precision import check_precision, rounding_noise

_TYPICAL_POINTS = 32
_HEAVY = 0.05
_TAIL_RADIUS, _TAIL_RATIOS = 4.0, (0.5, 2.0)


class TracedDataError(TypeError):
    def __init__(self) -> None:
        super().__init__(
            "The search for modes needs the data's values, but the data are traced, as they are "
            "inside `jax.jit` or `jax.vmap`. Search outside the transformation and pass the "
            "result as `proposal=`."
        )


@dataclass(frozen=True)
class Options:
    """How to search and sample.

    Attributes:
        plan: For the search.
        proposal: Takes the place of the search.
    """

    plan: Plan
    proposal: Proposal | None = None
    target_acceptance: float = TARGET_ACCEPTANCE

    def inform(self, proposal: Proposal) -> Proposal:
        if (weights := self.plan.weights) is None:
            return proposal
        return guided(proposal, weights.log_weights, weights.log_screen, weights.entries)


class Launch(NamedTuple):
    """It is found once, for all chains.

    Attributes:
        points: A stack of draws from the modes' Gaussians.
        is_gaussian: Whether those Gaussians fit so well that warm-up has little to learn.
        rounding: From ``rounding_noise``, or zero in float64.
        search: The search, which warm-up may resume.
    """

    proposal: Proposal
    points: Point
    is_gaussian: bool = False
    rounding: float = 0.0
    search: Search | None = None


def launch(model: Model, options: Options) -> tuple[Model, Launch]:
    """Also the model in the variables that the proposal is in."""
    if options.proposal is None:
        found = search(model, options.plan)
        return typing.cast(Model, found.model), relaunch(found, options)
    proposal = checked_proposal(model, options.proposal)
    model = model.under(proposal.maps)
    density = BatchedDensity(model, options.plan.spread)
    return model, _launch_from(density, _suited(density, proposal), options)


def relaunch(found: Search, options: Options) -> Launch:
    return _launch_from(found.density, found.proposal(), options)._replace(search=found)


def _launch_from(density: BatchedDensity, proposal: Proposal, options: Options) -> Launch:
    with np.errstate(all="ignore"):
        points = typical_points(density, proposal, np.random.default_rng(options.plan.seed))
        check_precision(points.logdensity, density.dtype)
        heavy = MAIN + np.flatnonzero(proposal.weights >= min(_HEAVY, proposal.weights.max()))
        fits = options.proposal is None and all(
            _is_gaussian(density, proposal, int(k)) for k in heavy
        )
        main = proposal.transports.row(heavy[0]), proposal.anchors[heavy[0]]
        rounding = 0.0 if density.dtype == np.float64 else rounding_noise(density, *main)
    return Launch(options.inform(proposal), points, fits, rounding)


def checked_proposal(model: Model, proposal: Proposal) -> Proposal:
    proposal = cast_and_check(proposal, model.layout)
    if not is_traced(proposal.groups) and not covers(proposal, model.layout, model.ranges):
        raise ValueError(
            "`proposal` was found for narrower ranges of the discrete sites than this model may "
            "have, and would cut them short. Search on these data."
        )
    return proposal


def typical_points(density: BatchedDensity, proposal: Proposal, rng: np.random.Generator) -> Point:
    """A stack of valid draws from the mixture's modes.

    The search underrates a mode that no Gaussian fits, such as a shell, and jumps seldom reach it
    until warm-up has refitted it. So the first chains start in the heaviest of those.
    """
    rows = MAIN + rng.choice(proposal.num_modes, _TYPICAL_POINTS, p=proposal.weights)
    modes = MAIN + np.argsort(-proposal.weights)
    unsure = modes[np.asarray(proposal.tuning.uses_nuts)[modes]][:PILOT_CHAINS]
    rows[: len(unsure)] = unsure
    d = proposal.anchors[rows]
    for radius in (1.0, 0.1, 0.0):
        noise = radius * rng.normal(size=(len(rows), density.dim))
        x = np.stack(
            [proposal.transports.row(k).forward(z) for k, z in zip(rows, noise, strict=True)]
        )
        values, gradients = density(x, d)
        # A draw far down a steep side would cost the chain its first warm-up windows.
        lowest = np.array([values[rows == row].max() for row in rows]) - 10 - density.dim
        if len(good := np.flatnonzero(values > lowest)):
            good = np.resize(good, len(rows))
            return cast(Point(x[good], d[good], values[good], gradients[good]), density.dtype)
    raise NoFiniteDensityError("The density is not finite at any of the proposal's modes.")


def _is_gaussian(density: BatchedDensity, proposal: Proposal, component: int) -> bool:
    """Whether the fit was good, and the density falls as a Gaussian's does far along the axes."""
    if not density.dim:
        return True
    if proposal.tuning.step_size[component] < ONE_STEP:
        return False
    axes = np.linspace(0, density.dim - 1, min(density.dim, density.width), dtype=int)
    z = _TAIL_RADIUS * (np.arange(density.dim) == axes[:, None])
    x = proposal.transports.row(component).forward(np.concatenate([0 * z[:1], z, -z]))
    center, *tails = density(x, proposal.anchors[component])[0]
    ratios = (center - np.array(tails)) / (_TAIL_RADIUS**2 / 2)
    return bool(np.all((ratios > _TAIL_RATIOS[0]) & (ratios < _TAIL_RATIOS[1])))


def _suited(density: BatchedDensity, proposal: Proposal) -> Proposal:
    """A supplied proposal, moved to these data's modes if it was made for others."""
    modes = range(MAIN, proposal.num_modes + 1)
    values, gradients = density(proposal.means, proposal.anchors[modes])
    whitened = [
        proposal.transports.row(k).pullback(g) for k, g in zip(modes, gradients, strict=True)
    ]
    if not np.any(is_displaced(np.array(whitened)) & np.isfinite(values)):
        return proposal
    return jax.device_get(_relocated(density.program, proposal))


@jax.jit
def _relocated(density: Program, proposal: Proposal) -> Proposal:
    return relocated(target_of(density), proposal)
