"""How many parts does a mixture have? Compare the evidence for each number.

The evidence needs every order of the parts, which a sampler that stays in one mode leaves out.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy.special import softmax

import ddhmc_jax as dd


def model(y, parts):
    share = (
        numpyro.sample("share", dist.Dirichlet(jnp.full(parts, 4.0))) if parts > 1 else jnp.ones(1)
    )
    with numpyro.plate("part", parts):
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0))
    sd = numpyro.sample("sd", dist.LogNormal(0.0, 0.5))
    numpyro.sample(
        "y", dist.MixtureSameFamily(dist.Categorical(share), dist.Normal(mean, sd)), obs=y
    )


rng = np.random.default_rng(0)
y = rng.normal(rng.choice([-4.0, 0.0, 5.0], 90), 0.8)

evidence = {}
for parts in (1, 2, 3, 4):
    result = dd.sample(model, y, parts, num_samples=1000)
    evidence[parts] = dd.log_evidence(result)
    print(f"{parts} parts. {dd.mode_summary(result).verdict}")

print("\nparts  log evidence      probability")
probabilities = softmax([found.value for found in evidence.values()])
for (parts, found), probability in zip(evidence.items(), probabilities, strict=True):
    print(f"{parts:5}  {found.value:8.3f} ± {found.standard_error:.3f}  {probability:.3f}")
print(f"Most probable: {max(evidence, key=lambda parts: evidence[parts].value)} parts")
