"""Spike-and-slab regression in which two predictors stand in for each other.

Flipping one indicator at a time cannot swap them, since the coefficients must move too.
"""

import arviz as az
import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC

import ddhmc_jax as dd


def model(x, y):
    with numpyro.plate("predictor", x.shape[1]):
        used = numpyro.sample("used", dist.Bernoulli(0.2))
        b = numpyro.sample("b", dist.Normal(0.0, 3.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    effect = numpyro.deterministic("effect", used * b)
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(x @ effect, noise), obs=y)


rng = np.random.default_rng(0)
x = rng.normal(size=(100, 8))
x[:, 1] = x[:, 0] + rng.normal(0, 0.03, 100)
y = rng.normal(2.0 * x[:, 0] - 1.0 * x[:, 5], 0.5)

settings = {"num_chains": 4, "chain_method": "vectorized"}
mcmc = MCMC(dd.DDHMC(model), num_warmup=500, num_samples=2000, **settings)
mcmc.run(jax.random.key(0), x, y)

print(az.summary(az.from_numpyro(mcmc), var_names=["effect", "noise"]))
used = np.asarray(mcmc.get_samples()["used"])
print("\nProbability that each predictor is used:", used.mean(0).round(2))
subsets, counts = np.unique(used, axis=0, return_counts=True)
for index in np.argsort(-counts)[:4]:
    print(f"predictors {np.flatnonzero(subsets[index])}: {counts[index] / len(used):.3f}")
print(dd.mode_summary(mcmc).verdict)
