"""What chains need before their first step. It is found once for all chains."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, UInt32

from ddhmc_jax.infer.checks import check_sites, explain_no_density
from ddhmc_jax.infer.guesses import Guesses, guessed_starts
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.mcmc import algorithm
from ddhmc_jax.mcmc.algorithm import DDHMCState
from ddhmc_jax.mcmc.proposal import MAIN, Proposal
from ddhmc_jax.mcmc.search.find import NoFiniteDensityError, search, typical_points
from ddhmc_jax.mcmc.search.landscape import Landscape
from ddhmc_jax.mcmc.search.program import TracedDataError
from ddhmc_jax.mcmc.search.starts import Starts


class Launch(NamedTuple):
    """A table, a stack of points for chains to start from, and the density that they are for."""

    fingerprint: UInt32[Array, " words"]
    proposal: Proposal
    points: DDHMCState


@dataclass(frozen=True)
class SearchOptions:
    guesses: Guesses
    proposal: Proposal | None
    seed: int
    num_starts: int | None
    progress_bar: bool | None


def prepare(model: BoundModel, options: SearchOptions, last: Launch | None) -> Launch:
    """Check the model and search it, unless ``last`` is for the same code and data."""
    template = model.template(check_sites)
    try:
        # Under parallel chains this is called inside `pmap`, but needs none of its tracers.
        with jax.core.eval_context():
            return _from_search(model, template, options, last)
    except TracedDataError:
        if options.proposal is None:
            raise
        return _from_proposal(model, template, options.proposal)
    except NoFiniteDensityError:
        with jax.core.eval_context():
            raise NoFiniteDensityError(explain_no_density(model, template)) from None


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _from_search(
    model: BoundModel, template: Values, options: SearchOptions, last: Launch | None
) -> Launch:
    landscape = Landscape(model.logdensity, template)
    fingerprint = np.frombuffer(landscape.fingerprint, np.uint32)[:2]
    if last is not None and not is_traced(last) and np.array_equal(last.fingerprint, fingerprint):
        return last
    rng = np.random.default_rng(options.seed)
    if options.proposal is None:
        starts = Starts(landscape, model.draw_start, rng)
        guesses, known = guessed_starts(model, options.guesses, starts)
        proposal = search(starts, guesses, known, options.num_starts, options.progress_bar)
    else:
        proposal = algorithm.suited(options.proposal, landscape.origin.astype(landscape.dtype))
    return Launch(fingerprint, proposal, typical_points(landscape, proposal, rng))


def _from_proposal(model: BoundModel, template: Values, proposal: Proposal) -> Launch:
    """With traced data, chains start at the first mode, and its density tells data sets apart."""
    x, unravel = ravel_pytree(template)
    proposal = algorithm.suited(proposal, x)
    point = algorithm.init(unravel(proposal.charts.center[MAIN]), model.logdensity)
    bits = jax.lax.bitcast_convert_type(point.logdensity, jnp.uint32)
    return Launch(jnp.resize(bits, 2), proposal, jax.tree.map(lambda leaf: leaf[None], point))
