import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

import ddhmc_jax as dd

# A right sampler exceeds this many standard errors about once in 100,000 comparisons.
TOLERANCE = 4.5


def make_mcmc(kernel, warmup=300, draws=2000, chains=1, method="vectorized", **options):
    kernel = dd.DDHMC(kernel) if callable(kernel) else kernel
    options = {"num_chains": chains, "chain_method": method, "progress_bar": False} | options
    return MCMC(kernel, num_warmup=warmup, num_samples=draws, **options)


def sample(kernel, *args, **options):
    mcmc = make_mcmc(kernel, **options)
    mcmc.run(jax.random.key(0), *args)
    return mcmc


def draws_of(mcmc, site):
    return np.asarray(mcmc.get_samples(group_by_chain=True)[site], float)


def assert_mean(draws, expected, min_ess=100):
    """Draws of shape (chains, draws, ...) agree with a known mean, within Monte Carlo error."""
    draws = np.asarray(draws, float)
    ess, count = effective_sample_size(draws), draws.shape[0] * draws.shape[1]
    # NumPyro's estimate is negative for a chain that nearly alternates.
    ess = np.where(ess < 0, count, np.minimum(ess, count))
    assert np.all(ess > min_ess), f"too few effective draws to judge: {ess}"
    error = (draws.mean((0, 1)) - expected) / (draws.std((0, 1)) / np.sqrt(ess))
    assert np.all(np.abs(error) < TOLERANCE), f"off by {error} standard errors"


def assert_normal(draws, mean, sd, min_ess=100):
    assert_mean(draws, mean, min_ess)
    assert_mean((draws - mean) ** 2, np.square(sd), min_ess)
