"""A NumPyro model as a ``Model``, searched and ready for chains."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt32

from ddhmc_jax._jax.compat import AnyArray, eagerly, is_traced
from ddhmc_jax._jax.control import take_row
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.relocate import relocated
from ddhmc_jax.infer.checks import checked_latents, explain_no_density
from ddhmc_jax.infer.guesses import Guesses, guessed_starts
from ddhmc_jax.infer.informed import SiteWeights
from ddhmc_jax.infer.model import BoundModel, Latents
from ddhmc_jax.mcmc.density import Layout, target_of
from ddhmc_jax.mcmc.reparameterisation import reparameterised
from ddhmc_jax.sampling.launch import Launch, Options, TracedDataError, checked_proposal, launch
from ddhmc_jax.sampling.model import Model, trace_prior
from ddhmc_jax.search.driver import NoFiniteDensityError
from ddhmc_jax.search.precision import PrecisionError


@dataclass(frozen=True)
class Settings:
    """A kernel's arguments."""

    options: Options
    guesses: Guesses
    weights: SiteWeights | None = None


class Traced(NamedTuple):
    """A model with its data as they are now. ``model`` is not yet complete."""

    bound: BoundModel
    latents: Latents
    model: Model

    def fingerprint(self) -> UInt32[np.ndarray, " words"]:
        density = self.model.density
        total = hashlib.sha256(density.fingerprint)
        if density.code.callbacks:
            # What Python code computes can be told only by calling it.
            x, d = self.model.layout.zeros()
            probe = np.random.default_rng(0).uniform(-1, 1, (1, x.size)).astype(x.dtype)
            total.update(np.asarray(density.mapped("logdensity", (probe, d[None]))).tobytes())
        return np.frombuffer(total.digest(), np.uint32)[:2]

    def with_inverse(self) -> Model:
        """For a run that keeps its draws only in the model's own units."""
        model = self.model
        latent = {name: model.density.code.shapes["values"][name] for name in model.position}
        inverse = Program.trace(lambda v: model.layout.split(self.bound.unconstrain(v)), latent)
        return replace(model, unconstrain=inverse)


def trace_model(bound: BoundModel, within: BoundModel | None = None) -> Traced:
    """If the model is conditioned on values that will change, ``within`` gives the ranges."""
    latents = checked_latents(bound)
    if within is not None:
        ranges = checked_latents(within).ranges
        latents = latents._replace(ranges={name: ranges[name] for name in latents.ranges})
    layout = Layout(latents.template)
    facts = {"improper": latents.improper, "plates": latents.plates}
    model = Model(layout, latents.template, latents.ranges, bound.density(layout), **facts)
    return Traced(bound, latents, model)


def options_for(traced: Traced, settings: Settings) -> Options:
    options, guesses, weights = settings.options, list(settings.guesses), settings.weights
    if weights is not None:
        options = replace(options, plan=options.plan._replace(weights=weights.flat(traced.latents)))
        guesses += weights.guesses(traced.latents)
    guessed = partial(guessed_starts, traced.bound, guesses) if guesses else None
    return replace(options, plan=options.plan._replace(guessed=guessed))


def search_model(traced: Traced, options: Options) -> tuple[Model, Launch]:
    """Errors name the site at fault."""
    bound, latents, model = traced
    if is_traced(model.density):
        raise TracedDataError
    # Under parallel chains this is called inside `pmap`, but needs none of its tracers.
    with eagerly():
        try:
            if options.proposal is None:
                model = replace(
                    model, prior=trace_prior(model.layout, model.ranges, bound.draw_start)
                )
            return launch(model, options)
        except PrecisionError as error:
            if improper := list(latents.improper):
                error.add_note(f"Or the posterior is improper: check the priors of {improper}.")
            raise
        except NoFiniteDensityError:
            raise NoFiniteDensityError(explain_no_density(bound, latents)) from None


def launch_on_traced_data(model: Model, options: Options) -> tuple[Launch, UInt32[AnyArray, "2"]]:
    """Chains start at the heaviest mode, and its density tells data sets apart.

    Traced data cannot be refused, so where they give no density, every draw is NaN.
    """
    if options.proposal is None:
        raise TracedDataError
    proposal = checked_proposal(model, options.proposal)
    target = target_of(reparameterised(model.density, proposal.maps))
    proposal = relocated(target, proposal) if model.layout.dim else proposal
    heaviest = jnp.argmax(proposal.log_weights)
    point = target.point(*take_row((proposal.transports.center, proposal.anchors), heaviest))
    is_valid = jnp.isfinite(point.logdensity)
    point = point._replace(
        x=jnp.where(is_valid, point.x, jnp.nan),
        d=jnp.where(is_valid, point.d, np.iinfo(np.int32).min),
        logdensity=jnp.where(is_valid, point.logdensity, jnp.nan),
    )
    bits: Any = jnp.resize(jax.lax.bitcast_convert_type(point.logdensity, jnp.uint32), (2,))
    return Launch(options.inform(proposal), jax.tree.map(lambda leaf: leaf[None], point)), bits
