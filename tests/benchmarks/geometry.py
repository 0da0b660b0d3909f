"""Bias and speed beside default NUTS where no Gaussian guide fits.

python -m tests.benchmarks.geometry [problem ...]

Bias is the Kolmogorov distance of the watched site from its exact posterior. Figures are means
over 6 seeds, or 3 for the two large models.
"""

import sys

import numpy as np
from numpyro.infer import NUTS
from scipy import stats

import ddhmc_jax as dd
from tests.benchmarks.harness import (
    as_columns,
    in_fresh_process,
    print_header,
    print_row,
    timed_run,
    worst_ess,
)
from tests.problems.hard_geometry import HARD


def one_seed(name, kernel, seed):
    problem = HARD[name]()
    draws = 5000 if problem.cdf else 1000
    mcmc, seconds = timed_run(
        kernel(problem.model), seed, 1000, draws, 4, dd.spread, fields=("num_steps",)
    )
    samples, fields = mcmc.get_samples(True), mcmc.get_extra_fields()
    watched, ess = np.ravel(samples[problem.watched]), worst_ess(as_columns(samples, samples))
    return {
        "Bias": stats.kstest(watched, problem.cdf).statistic if problem.cdf else np.nan,
        "Median": np.median(watched),
        "Divergences": fields["diverging"].sum(),
        "Gradients a draw": fields["num_steps"].mean(),
        "ESS": ess,
        "Seconds": seconds.total,
        "ESS/s": ess / seconds.total,
        "Less compiling": ess / seconds.running,
    }


def measure(name, kernel):
    seeds = range(6 if HARD[name]().cdf else 3)
    runs = [in_fresh_process(one_seed, name, kernel, seed) for seed in seeds]
    return {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}


if __name__ == "__main__":
    for name in sys.argv[1:] or HARD:
        rows = {kernel.__name__: measure(name, kernel) for kernel in (dd.DDHMC, NUTS)}
        print_header(name, *rows["NUTS"])
        for sampler, row in rows.items():
            print_row(sampler, *row.values())
