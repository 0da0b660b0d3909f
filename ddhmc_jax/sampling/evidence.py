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
from ddhmc_jax.mcmc.symmetries import draw_frames, unfold
from ddhmc_jax.sampling.bridge import Evidence, bridge, mixture_draw, mixture_noise
from ddhmc_jax.sampling.diagnostics import effective_size
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.result import Result, as_result
from ddhmc_jax.sampling.verdict import chain_doubts, search_doubts, warn

_BATCH_OPERATIONS, _LARGEST_BATCH = 2**22, 50
_PROVEN_MISS = 6.0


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
    doubts = [*search_doubts(result.proposal), *chain_doubts(result.proposal, result.statistics)]
    record = result.proposal.search
    # An unbiased estimate exceeds the truth by t nats with probability at most exp(-t).
    missed = float(record.tempered_evidence or -np.inf) - result.evidence.value if record else 0
    if missed > _PROVEN_MISS:
        raise ValueError(
            f"Tempering found {missed:.1f} nats more evidence than the draws hold, so a mode was "
            "missed. Raise the kernel's `search_effort` tenfold."
        )
    if doubts:
        warn(f"The evidence may be off by more than its standard error. {doubts[0]}")
    return result.evidence


def _estimate(result: Result, model: Model, rng: np.random.Generator) -> Evidence:
    recorded = -np.asarray(result.statistics["potential_energy"], float)
    positions, proposal = result.flat_positions(), result.proposal._replace(search=None)
    recorded += model.report(positions)[1].reshape(recorded.shape) if model.maps else 0
    frames = [rng.uniform(1e-7, 1 - 1e-7, (recorded.size, 2, s.size)) for s in proposal.folded]
    noise = mixture_noise(proposal, recorded.size, rng)
    rows = cast((positions, noise, frames), model.layout.dtype)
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


@jax.jit(static_argnums=3)
def _log_densities(
    density: Program, proposal: Proposal, rows: tuple, batch: int
) -> Float[Array, "draws 4"]:
    """``log π``, then ``log q``, each at a draw and at a proposal.

    With symmetries, the bridge joins ``π ρ`` and the mixture in a random frame.
    """
    target, symmetries = target_of(density), proposal.folded

    def pair(row: tuple) -> Array:
        (x, d), noise, uniforms = row
        frames, *canonical = draw_frames(symmetries, x, d, tuple(u[0] for u in uniforms))
        random = tuple(s.random(u[1]) for s, u in zip(symmetries, uniforms, strict=True))
        exact, mixture = [], []
        for own, point in ((frames, canonical), (random, mixture_draw(proposal, *noise))):
            y, d, log_rho = unfold(symmetries, own, *point)
            log_chance = sum(s.log_chance(frame) for s, frame in zip(symmetries, own, strict=True))
            exact.append(target.logdensity(y, d))
            mixture.append(log_mixture(proposal, *point) + log_chance - log_rho)
        return jax.numpy.stack([*exact, *mixture])

    return jax.lax.map(pair, rows, batch_size=None if density.code.callbacks else batch)
