"""Error bars on spikes: the deconvolution guesses, and DDHMC samples their times and sizes."""

import arviz as az
import jax
import numpy as np
import numpyro

import ddhmc_jax as dd

system = dd.LDS([[0.85, -0.25], [0.25, 0.85]], [1, 0], [0, 8])
u = np.zeros(80)
u[[10, 14, 50]] = 0.6, 0.4, -0.5
y = np.random.default_rng(0).normal(system.simulate(u), 0.2)

model, guesses = dd.spike_model(y, system, count=3)
settings = {"num_chains": 4, "chain_method": "vectorized"}
mcmc = numpyro.infer.MCMC(dd.DDHMC(model, guesses), num_warmup=500, num_samples=1000, **settings)
mcmc.run(jax.random.key(0))
print(az.summary(az.from_numpyro(mcmc), var_names=["time", "size", "noise"]))
