"""What chains need before their first step. It is found once for all chains."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt32

from ddhmc_jax._jax.compat import AnyArray, eval_context, is_traced
from ddhmc_jax._jax.devices import outside_devices
from ddhmc_jax._jax.program import TracedDataError
from ddhmc_jax.infer.checks import checked_latents, explain_no_density, improper_sites
from ddhmc_jax.infer.guesses import Guesses, guessed_starts
from ddhmc_jax.infer.informed import SiteWeights
from ddhmc_jax.infer.model import BoundModel, Latents
from ddhmc_jax.mcmc import ddhmc as algorithm
from ddhmc_jax.mcmc.ddhmc import DDHMCState
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.proposal import MAIN, Proposal
from ddhmc_jax.search.batched import BatchedDensity
from ddhmc_jax.search.dependence import covers
from ddhmc_jax.search.driver import (
    NoFiniteDensityError,
    PrecisionError,
    check_precision,
    search,
)
from ddhmc_jax.search.find import typical_points
from ddhmc_jax.search.starts import Starts


class Launch(NamedTuple):
    """A table, a stack of points for chains to start from, and the density that they are for."""

    fingerprint: UInt32[AnyArray, " words"]
    proposal: Proposal
    points: DDHMCState


@dataclass(frozen=True)
class SearchOptions:
    guesses: Guesses
    proposal: Proposal | None
    seed: int
    num_starts: int | None
    progress_bar: bool | None
    spread: bool
    guide: SiteWeights | None = None


def prepare(
    model: BoundModel, options: SearchOptions, last: Launch | None, within: BoundModel | None = None
) -> Launch:
    """Check the model and search it, unless ``last`` is for the same code and data.

    If the model is conditioned on values that will change, ``within`` gives the discrete ranges.
    """
    latents = checked_latents(model)
    if within is not None:
        ranges = checked_latents(within).ranges
        latents = latents._replace(ranges={name: ranges[name] for name in latents.ranges})
    if options.guide is not None:
        options.guide.check(latents)
    try:
        # Under parallel chains this is called inside `pmap`, but needs none of its tracers.
        with eval_context(), outside_devices():
            return _from_search(model, latents, options, last)
    except TracedDataError:
        if options.proposal is None:
            raise
        return _from_proposal(model, latents, _guided(options, options.proposal, latents))
    except PrecisionError as error:
        if improper := improper_sites(model):
            error.add_note(f"Or the posterior is improper: check the priors of {improper}.")
        raise
    except NoFiniteDensityError:
        with eval_context(), outside_devices():
            raise NoFiniteDensityError(explain_no_density(model, latents.template)) from None


def fingerprint_of(model: BoundModel) -> UInt32[np.ndarray, " words"]:
    return _words(BatchedDensity(model.log_terms, checked_latents(model).template))


def _words(density: BatchedDensity) -> UInt32[np.ndarray, " words"]:
    return np.frombuffer(density.fingerprint, np.uint32)[:2]


def _from_search(
    model: BoundModel, latents: Latents, options: SearchOptions, last: Launch | None
) -> Launch:
    density = BatchedDensity(model.log_terms, latents.template, options.spread)
    fingerprint = _words(density)
    if last is not None and not is_traced(last) and np.array_equal(last.fingerprint, fingerprint):
        return last
    rng = np.random.default_rng(options.seed)
    if options.proposal is None:
        starts = Starts(density, model.draw_start, latents.ranges, rng)
        hints = [] if options.guide is None else options.guide.guesses()
        guesses, known = guessed_starts(model, [*options.guesses, *hints], starts)
        proposal = search(starts, guesses, known, options.num_starts, options.progress_bar)
    else:
        proposal = _checked(options.proposal, latents)
    points = algorithm.as_state(density.layout, typical_points(density, proposal, rng))
    check_precision(points.logdensity)
    return Launch(fingerprint, _guided(options, proposal, latents), points)


def _guided(options: SearchOptions, proposal: Proposal, latents: Latents) -> Proposal:
    return proposal if options.guide is None else options.guide.applied(proposal, latents)


def _checked(proposal: Proposal, latents: Latents) -> Proposal:
    layout = Layout(latents.template)
    suited = algorithm.suited(proposal, layout)
    if not is_traced(proposal.groups) and not covers(proposal, layout, latents.ranges):
        raise ValueError(
            "`proposal` was found for narrower ranges of the discrete sites than this model may "
            "have, and would cut them short. Search on these data."
        )
    return suited


def _from_proposal(model: BoundModel, latents: Latents, proposal: Proposal) -> Launch:
    """With traced data, chains start at the first mode, and its density tells data sets apart."""
    layout = Layout(latents.template)
    proposal = _checked(proposal, latents)
    position = layout.merge(proposal.transports.center[MAIN], proposal.anchors[MAIN])
    point = algorithm.init(position, model.log_terms)
    bits = jax.lax.bitcast_convert_type(point.logdensity, jnp.uint32)
    return Launch(jnp.resize(bits, (2,)), proposal, jax.tree.map(lambda leaf: leaf[None], point))
