"""A three-part mixture with 1,000 explicit labels, beside NumPyro's DiscreteHMCGibbs.

python -m tests.benchmarks.labels
"""

import numpy as np
from numpyro.infer import NUTS, DiscreteHMCGibbs

import ddhmc_jax as dd
from tests.benchmarks.harness import in_fresh_process, print_header, print_row, timed_run, worst_ess
from tests.problems.known_masses import labels


def measure(sampler, warmup, draws):
    problem = labels(count=1000, explicit=True)
    kernel = (
        dd.DDHMC(problem.model) if sampler == "DDHMC" else DiscreteHMCGibbs(NUTS(problem.model))
    )
    mcmc, seconds = timed_run(kernel, 0, warmup, draws, chains=1)
    means = np.sort(mcmc.get_samples(True)["mean"])
    shares = np.bincount(problem.region(mcmc.get_samples()), minlength=6) / draws
    ess = worst_ess(means)
    return shares.round(3), ess, seconds.total, ess / seconds.total, ess / seconds.running


if __name__ == "__main__":
    print_header(
        "Sampler", "Draws", "Share of each order", "ESS", "Seconds", "ESS/s", "Less compiling"
    )
    for draws in (2000, 20_000):
        for sampler in ("DiscreteHMCGibbs", "DDHMC"):
            print_row(sampler, draws, *in_fresh_process(measure, sampler, 500, draws))
