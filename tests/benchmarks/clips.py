"""The ready model with 1,000 clips: our kernels beside NumPyro's.

python -m tests.benchmarks.clips [sampler ...]

The error is the total variation from the clip's posterior, by importance sampling.
"""

import sys

import jax
import numpy as np
from numpyro.infer import HMC, NUTS, DiscreteHMCGibbs, MixedHMC
from numpyro.infer.util import log_density
from scipy import stats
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


def over_clips(model, values, clips):
    """The log joint density of each draw with each clip."""

    def joint(at):
        return jax.vmap(lambda c: log_density(model, (), {}, at | {"clip": c})[0])(clips)

    return np.asarray(jax.lax.map(joint, values, batch_size=64), float)


def clip_posterior(model):
    """Draws from a wide prior weigh every clip, then many more weigh those that matter."""
    scales, centers = np.array([0.25, 0.5, 0.15, 0.4]), np.array([0, 0, 0, np.log(0.15)])
    masses, clips = np.zeros(1000), np.arange(1000)
    for count, kept in ((2**14, 256), (2**18, 24), (2**21, 0)):
        z = stats.t(5).ppf(stats.qmc.Sobol(4, rng=0).random(count).clip(1e-6, 1 - 1e-6))
        x = centers + 1.3 * scales * z
        values = {n: v if n == "shift" else np.exp(v) for n, v in zip(CONTINUOUS, x.T, strict=True)}
        correction = x[:, [0, 1, 3]].sum(1) - stats.t(5).logpdf(z).sum(1) - np.log(count)
        masses[clips] = logsumexp(over_clips(model, values, clips) + correction[:, None], axis=0)
        clips = np.argsort(-masses)[:kept]
    return softmax(masses)


def problem():
    clips, labels, actors = hdm05()
    known = actors != actors[0]
    pieces, sources = cuts(clips[known], 1000, seed=0)
    gallery = dd.Gallery(pieces, labels[known][sources], actors[known][sources])
    query = cuts(clips[~known], 1, seed=0)[0][0]
    return dd.clip_model(query, gallery), query, gallery


def exact_masses():
    return clip_posterior(problem()[0])


def measure(sampler, draws, exact):
    model, query, gallery = problem()
    chains = 1 if sampler == "enumerated NUTS" else 4
    mcmc, seconds = timed_run(
        SAMPLERS[sampler](model, query, gallery), 0, 1000, draws, chains, dd.spread
    )
    samples, fields = dict(mcmc.get_samples(True)), mcmc.get_extra_fields()
    if "clip" not in samples:
        with clock() as recovery:
            logits = over_clips(model, mcmc.get_samples(), np.arange(1000))
            samples["clip"] = jax.random.categorical(jax.random.key(0), logits)[None]
        seconds.total, seconds.running = (
            seconds.total + recovery.total,
            seconds.running + recovery.running,
        )
    shares = np.bincount(np.ravel(samples["clip"]), minlength=1000) / (chains * draws)
    ess = np.array([worst_ess(as_columns(samples, names)) for names in (["clip"], CONTINUOUS)])
    counts = (float(np.mean(fields.get(name, np.nan))) for name in ("num_steps", "screened"))
    error = np.abs(shares - exact).sum() / 2
    return error, seconds.total, *ess / seconds.total, *ess / seconds.running, *counts


if __name__ == "__main__":
    exact = in_fresh_process(exact_masses)
    rates = "Clip ESS/s", "Continuous ESS/s"
    print_header(
        "Sampler", "Error", "Seconds", *rates, *["Less compiling"] * 2, "Evaluations", "Screened"
    )
    for name in sys.argv[1:] or SAMPLERS:
        print_row(name, *in_fresh_process(measure, name, 10_000, exact))
