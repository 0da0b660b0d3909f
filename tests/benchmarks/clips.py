"""The ready model with 1,000 clips: our kernels beside NumPyro's.

python -m tests.benchmarks.clips [sampler ...]

The error is the total variation from the clip's posterior, by importance sampling.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import HMC, NUTS, DiscreteHMCGibbs, MixedHMC
from numpyro.infer.util import log_density
from scipy.special import logsumexp, softmax

import ddhmc_jax as dd
from tests.benchmarks.harness import (
    as_columns,
    clock,
    in_fresh_process,
    print_header,
    print_row,
    timed_run,
    worst_ess,
)
from tests.helpers import by_map
from tests.problems.galleries import cuts, hdm05

CONTINUOUS = "tempo", "mass", "shift", "noise"
SAMPLERS = {
    "DDHMCMotion": dd.DDHMCMotion,
    "DDHMCShape": dd.DDHMCShape,
    "DDHMC": lambda model, *_: dd.DDHMC(model),
    "DiscreteHMCGibbs": lambda model, *_: DiscreteHMCGibbs(NUTS(model)),
    "MixedHMC": lambda model, *_: MixedHMC(HMC(model, trajectory_length=1.2)),
    "enumerated NUTS": lambda model, *_: NUTS(enumerated(model)),
}


def enumerated(model):
    from numpyro.contrib.funsor import config_enumerate

    return config_enumerate(model)


def over_clips(model, values):
    """The log joint density of each draw with each clip, and the draws' log prior."""

    def joint(at):
        return jax.vmap(lambda c: log_density(model, (), {}, at | {"clip": c})[0])(jnp.arange(1000))

    return np.asarray(jax.lax.map(joint, values), float)


def clip_posterior(model):
    scales, centers = np.array([0.25, 0.5, 0.15, 0.4]), np.array([0, 0, 0, np.log(0.15)])
    z = np.random.default_rng(0).normal(size=(40_000, 4))
    x = centers + 1.3 * scales * z
    values = {n: v if n == "shift" else np.exp(v) for n, v in zip(CONTINUOUS, x.T, strict=True)}
    correction = (z**2).sum(1) / 2 + x[:, [0, 1, 3]].sum(1)
    return softmax(logsumexp(over_clips(model, values) + correction[:, None], axis=0))


def measure(sampler, draws):
    clips, labels, actors = hdm05()
    known = actors != actors[0]
    pieces, sources = cuts(clips[known], 1000, seed=0)
    gallery = dd.Gallery(pieces, labels[known][sources], actors[known][sources])
    query = cuts(clips[~known], 1, seed=0)[0][0]
    model = dd.clip_model(query, gallery)
    mcmc, seconds = timed_run(SAMPLERS[sampler](model, query, gallery), 0, 1000, draws, 4, by_map)
    samples, fields = dict(mcmc.get_samples(True)), mcmc.get_extra_fields()
    if "clip" not in samples:
        with clock() as recovery:
            logits = over_clips(model, mcmc.get_samples())
            samples["clip"] = jax.random.categorical(jax.random.key(0), logits).reshape(4, -1)
        seconds.total, seconds.running = (
            seconds.total + recovery.total,
            seconds.running + recovery.running,
        )
    shares = np.bincount(np.ravel(samples["clip"]), minlength=1000) / (4 * draws)
    ess = np.array([worst_ess(as_columns(samples, names)) for names in (["clip"], CONTINUOUS)])
    counts = (float(np.mean(fields.get(name, np.nan))) for name in ("num_steps", "screened"))
    error = np.abs(shares - clip_posterior(model)).sum() / 2
    return error, seconds.total, *ess / seconds.total, *ess / seconds.running, *counts


if __name__ == "__main__":
    rates = "Clip ESS/s", "Continuous ESS/s"
    print_header(
        "Sampler", "Error", "Seconds", *rates, *["Less compiling"] * 2, "Evaluations", "Screened"
    )
    for name in sys.argv[1:] or SAMPLERS:
        print_row(name, *in_fresh_process(measure, name, 10_000))
