"""A stride frequency seen at sparse times, so that it aliases. NUTS finds one alias; DDHMC all.

Usage: python examples/quickstart.py [picture.png]
"""

import sys

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy.special import softmax

import ddhmc_jax as dd

LOW, HIGH, NOISE, PRIOR_SD = 0.05, 3.05, 0.4, 2.0


def waves(frequency, t):
    phase = 2 * jnp.pi * frequency * t
    return jnp.stack([jnp.sin(phase), jnp.cos(phase), jnp.ones_like(phase)], axis=-1)


def model(t, height):
    frequency = numpyro.sample("frequency", dist.Uniform(LOW, HIGH))
    b = numpyro.sample("b", dist.Normal(0.0, PRIOR_SD).expand([3]).to_event())
    numpyro.sample("height", dist.Normal(waves(frequency, t) @ b, NOISE), obs=height)


def exact_masses(t, height, bins):
    """The model is linear in b, so b integrates out, and a grid does the rest."""
    grid = LOW + (np.arange(60_000) + 0.5) * (HIGH - LOW) / 60_000
    design = np.asarray(waves(grid[:, None], t), float) / NOISE
    precision = design.mT @ design + np.eye(3) / PRIOR_SD**2
    pull = design.mT @ (height / NOISE)
    fit = np.sum(pull * np.linalg.solve(precision, pull[..., None])[..., 0], axis=1)
    return softmax((fit - np.linalg.slogdet(precision)[1]) / 2).reshape(bins, -1).sum(1)


# A foot's height, at a stride of 1.3 Hz, seen about once in two seconds.
rng = np.random.default_rng(1)
t = np.sort(rng.choice(60, 25, replace=False)) + rng.normal(0, 0.012, 25)
height = 1.5 * np.sin(2 * np.pi * 1.3 * t + 1.0) + rng.normal(0, NOISE, 25)

edges = np.linspace(LOW, HIGH, 7)
masses, runs = {"exact": exact_masses(t, height, len(edges) - 1)}, {}
for name, kernel in {"NUTS": NUTS(model), "DDHMC": dd.DDHMC(model)}.items():
    mcmc = MCMC(kernel, num_warmup=500, num_samples=2000, num_chains=4, chain_method="vectorized")
    mcmc.run(jax.random.key(0), t, height)
    runs[name] = az.from_numpyro(mcmc)
    frequency = np.asarray(mcmc.get_samples()["frequency"])
    masses[name] = np.histogram(frequency, edges)[0] / frequency.size
    print(f"\n{name}\n{az.summary(runs[name])}\n")

print(dd.mode_summary(mcmc))
print("\nPosterior mass by frequency\nHz        " + "".join(f"{name:>8}" for name in masses))
for low, high, *row in zip(edges, edges[1:], *masses.values(), strict=False):
    print(f"{low:.2f}-{high:.2f} " + "".join(f"{mass:8.3f}" for mass in row))

figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
for axis, (name, run) in zip(axes, runs.items(), strict=False):
    axis.plot(run.posterior["frequency"].values.T, ".", markersize=1.5)
    axis.set(title=f"{name}: four chains", xlabel="draw")
for offset, (name, mass), color in zip((0.37, 0.25, 0.13), masses.items(), "krb", strict=True):
    axes[2].barh(edges[:-1] + offset, mass, 0.11, color=color, label=name)
axes[0].set(ylabel="stride frequency (Hz)", ylim=(LOW, HIGH))
axes[2].set(title="Posterior mass", xlabel="share of draws")
axes[2].legend()
picture = sys.argv[1] if len(sys.argv) > 1 else "quickstart.png"
figure.savefig(picture, dpi=110)
print(f"\nSaved {picture}")
