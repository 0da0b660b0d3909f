"""The evidence of a model, from a finished run."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_count
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.density import target_of
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.responsibility import log_mixture
from ddhmc_jax.sampling.bridge import Evidence, bridge, mixture_draw, mixture_noise
from ddhmc_jax.sampling.diagnostics import effective_size
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.result import Result, as_result
from ddhmc_jax.search.batched import Rows

_BATCH_OPERATIONS, _LARGEST_BATCH = 2**22, 50


def log_evidence(mcmc: Any, *, seed: int = 0) -> Evidence:
    """Estimate the log marginal likelihood, with ``.value`` and ``.standard_error``.

    It bridges between the draws and the mixture that the chains jumped by, at two evaluations of
    the density for each draw. Like the draws, it leaves out any mode that the search missed.

    Args:
        mcmc: A :class:`Result`, or a finished ``MCMC`` of :class:`DDHMC`. Priors must be proper.
            For a plain log density, the evidence is its normalising constant.
        seed: Seeds the draws from the mixture.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model():
        ...     numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal())), obs=0.5)
        >>> round(dd.log_evidence(dd.sample(model)).value, 1)
        -1.3

    References:
        Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity.
    """
    seed, result = as_count("seed", seed, 0), as_result(mcmc)
    if result.model is None:
        if result.evidence is None:
            raise ValueError(
                "A saved result holds no model. Call `log_evidence` before `save`, which keeps it."
            )
        return result.evidence
    if improper := list(result.model.improper):
        raise ValueError(
            f"The sites {improper} have improper or masked priors, so the evidence is not "
            "defined. Give each a proper prior."
        )
    with jax.enable_x64(result.model.layout.dtype == np.float64):
        result.evidence = _estimate(result, result.model, np.random.default_rng(seed))
    return result.evidence


def _estimate(result: Result, model: Model, rng: np.random.Generator) -> Evidence:
    recorded = -np.asarray(result.statistics["potential_energy"], float)
    positions, proposal = _positions(result, model), result.proposal._replace(search=None)
    rows = cast((positions, mixture_noise(proposal, recorded.size, rng)), model.layout.dtype)
    batch = int(
        np.clip(_BATCH_OPERATIONS / (1 + model.density.cost("logdensity")), 1, _LARGEST_BATCH)
    )
    found = np.asarray(_log_densities(model.density, proposal, rows, batch), float)
    (at_draws, at_proposals), mixture = found.T.reshape(2, 2, *recorded.shape)
    if not np.median(np.abs(at_draws - recorded)) < 0.1 + 1e-5 * np.abs(recorded).mean():
        raise ValueError(
            "The draws' values do not give back their densities, as happens with your own "
            "`postprocess_fn`. Run with `dd.sample`, which keeps the unconstrained draws."
        )
    with np.errstate(invalid="ignore"):
        return bridge(at_draws - mixture[0], at_proposals - mixture[1], effective_size)


def _positions(result: Result, model: Model) -> Rows:
    count = result.statistics["energy"].size
    if result.positions is not None:
        return Rows(*(a.reshape(count, a.shape[-1]) for a in result.positions))
    assert model.unconstrain is not None
    samples = result.get_samples()
    if dropped := sorted(model.position.keys() - samples.keys()):
        raise ValueError(f"The evidence needs the draws of {dropped}. Run again and keep them.")
    latent = {name: np.asarray(samples[name]) for name in model.position}
    return Rows(*model.in_batches(model.unconstrain, None, (latent,)))


@jax.jit(static_argnums=3)
def _log_densities(
    density: Program, proposal: Proposal, rows: tuple, batch: int
) -> Float[Array, "draws 4"]:
    """``log π``, then ``log q``, each at a draw and at a proposal."""
    target = target_of(density)

    def pair(row: tuple) -> Array:
        points = row[0], mixture_draw(proposal, *row[1])
        exact = [target.logdensity(*point) for point in points]
        return jax.numpy.stack([*exact, *(log_mixture(proposal, *point) for point in points)])

    return jax.lax.map(pair, rows, batch_size=None if density.code.callbacks else batch)
