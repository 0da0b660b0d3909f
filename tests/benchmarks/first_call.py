"""The first call on a small model, import and compilation included, by each way to run chains.

python -m tests.benchmarks.first_call [regression] [cadence]
"""

import subprocess
import sys

import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import NUTS

import ddhmc_jax as dd
from tests.benchmarks.harness import in_fresh_process, print_header, print_row, timed_run
from tests.problems.known_masses import cadence


def regression():
    x = np.linspace(0, 1, 50)
    y = np.random.default_rng(0).normal(1 + 2 * x, 0.5)

    def model():
        b = numpyro.sample("b", dist.Normal(0.0, 5.0).expand([2]))
        sd = numpyro.sample("sd", dist.HalfNormal(1.0))
        numpyro.sample("y", dist.Normal(b[0] + b[1] * x, sd), obs=y)

    return model


def first_call(kernel, name, chains, method, bar):
    model = regression() if name == "regression" else cadence().model
    method = dd.spread if method == "spread" else method
    return timed_run(kernel(model), 0, 500, 1000, chains, method, bar)[1].total


def import_time(before, module):
    """The best of five fresh processes."""
    code = f"import {before}; t = time.time(); import {module}; print(time.time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


if __name__ == "__main__":
    print_header("Import, after NumPyro and BlackJAX, s")
    print_row(import_time("time, numpyro, blackjax", "ddhmc_jax"))
    imports = import_time("time", "numpyro"), import_time("time", "numpyro, ddhmc_jax")
    print_header("Model", "Chains", "Progress bar", "NUTS, s", "DDHMC, s", "DDHMC / NUTS")
    for name in sys.argv[1:] or ("regression", "cadence"):
        for chains, method, bar in (
            (1, "sequential", True),
            (4, "sequential", True),
            (4, "sequential", False),
            (4, "vectorized", False),
            (4, "spread", False),
        ):
            peer, own = (
                imported + in_fresh_process(first_call, kernel, name, chains, method, bar)
                for imported, kernel in zip(imports, (NUTS, dd.DDHMC), strict=True)
            )
            print_row(name, f"{chains} {method}", "on" if bar else "off", peer, own, own / peer)
