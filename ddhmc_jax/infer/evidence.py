"""The evidence of a NumPyro model, from a finished run."""

import jax
import numpy as np
from jaxtyping import Array, Float
from numpyro.infer import MCMC

from ddhmc_jax._checks import as_count
from ddhmc_jax._jax.program import Program
from ddhmc_jax.infer.checks import improper_sites
from ddhmc_jax.infer.model import Values
from ddhmc_jax.infer.run import effective_size, finished_run
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.proposal import Proposal, log_mixture
from ddhmc_jax.sampling.bridge import Evidence, bridge, mixture_draw, mixture_noise

_BATCH = 50


def log_evidence(mcmc: MCMC, *, seed: int = 0) -> Evidence:
    """Estimate the log marginal likelihood, with ``.value`` and ``.standard_error``.

    It bridges between the draws and the mixture that each chain jumped by, at two evaluations of
    the density for each draw. Like the draws, it leaves out any mode that the search missed.

    Args:
        mcmc: A finished run of :class:`DDHMC`, on a model with proper priors.
        seed: Seeds the draws from the mixture.

    Example:
        >>> import jax, numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model():
        ...     numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal())), obs=0.5)
        >>> mcmc = numpyro.infer.MCMC(dd.DDHMC(model), num_warmup=200, num_samples=1000)
        >>> mcmc.run(jax.random.key(0))
        >>> round(dd.log_evidence(mcmc).value, 1)
        -1.3

    References:
        Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity.
    """
    seed, run = as_count("seed", seed, 0), finished_run(mcmc)
    if improper := improper_sites(run.model):
        raise ValueError(
            f"The sites {improper} have improper or masked priors, so the evidence is not "
            "defined. Give each a proper prior."
        )
    template = run.position
    samples = mcmc.get_samples(group_by_chain=True)
    if dropped := sorted(template.keys() - samples.keys()):
        raise ValueError(f"The evidence needs the draws of {dropped}. Run again and keep them.")
    layout = Layout(template)
    target = layout.flatten(run.model.log_terms)

    def log_ratios(proposal: Proposal, draws: Values, noise: tuple) -> Float[Array, "draws 2"]:
        def pair(rows: tuple[Values, tuple]) -> Array:
            points = layout.split(run.model.unconstrain(rows[0])), mixture_draw(proposal, *rows[1])
            return jax.numpy.stack(
                [target.logdensity(*p) - log_mixture(proposal, *p) for p in points]
            )

        return jax.lax.map(pair, (draws, noise), batch_size=_BATCH)

    rng, ratios, compiled = np.random.default_rng(seed), [], None
    for chain in range(mcmc.num_chains):
        proposal = jax.tree.map(lambda column, chain=chain: column[chain], run.warmups.proposal)
        draws = {name: np.asarray(samples[name])[chain] for name in template}
        count = len(next(iter(draws.values())))
        arguments = proposal, draws, mixture_noise(proposal, count, rng)
        compiled = compiled or Program(log_ratios, *arguments).single()
        ratios.append(compiled(*arguments))
    at_draws, at_proposals = np.moveaxis(np.asarray(ratios, float), -1, 0)
    return bridge(at_draws, at_proposals, effective_size)
