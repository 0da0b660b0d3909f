"""Accuracy and efficiency on eight real one-mode posteriors, beside NUTS and nutpie.

python -m tests.benchmarks.posteriors [posterior ...]
"""

import sys

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS
from numpyro.infer.util import initialize_model
from scipy.stats import gmean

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
from tests.problems import posteriordb

# Warm-up, draws and chains. On diamonds, NUTS takes a thousand gradients a draw.
LENGTHS, SHORT = (1000, 2000, 4), {"diamonds-diamonds": (500, 1000, 1)}
KERNELS = {
    "DDHMC": dd.DDHMC,
    "NUTS": NUTS,
    "dense NUTS": lambda model: NUTS(model, dense_mass=True),
}
NUTPIES = {"nutpie": "diag", "low-rank nutpie": "low_rank"}


def run_kernel(model, sampler, warmup, draws, chains):
    mcmc, seconds = timed_run(
        KERNELS[sampler](model), 0, warmup, draws, chains, dd.spread, fields=("num_steps",)
    )
    fields = mcmc.get_extra_fields()
    return mcmc.get_samples(True), fields["num_steps"].sum(), fields["diverging"].sum(), seconds


def run_nutpie(model, sampler, warmup, draws, chains):
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    with clock() as seconds:
        (start, *_), potential, constrain, _ = initialize_model(jax.random.key(0), model)
        x, unravel = ravel_pytree(start)
        compiled = jax.jit(jax.value_and_grad(lambda x: -potential(unravel(x))))

        def logdensity(x):
            value, gradient = compiled(x)
            return float(value), np.asarray(gradient)

        def expand(x):
            return {"x": np.array(x)}

        program = from_pyfunc(
            x.size, lambda: logdensity, lambda *_: expand, [np.dtype(float)], [x.shape], ["x"]
        )
        settings = {"tune": warmup, "draws": draws, "chains": chains, "cores": 1, "seed": 1}
        result = nutpie.sample(program, adaptation=NUTPIES[sampler], progress_bar=False, **settings)
    samples = jax.vmap(jax.vmap(lambda x: constrain(unravel(x))))(result.posterior["x"].values)
    stats = result.sample_stats
    return samples, stats["n_steps"].sum(), stats["diverging"].sum(), seconds


def measure(name, sampler):
    run = run_kernel if sampler in KERNELS else run_nutpie
    samples, gradients, divergences, seconds = run(
        posteriordb.model(name), sampler, *SHORT.get(name, LENGTHS)
    )
    reference = posteriordb.reference(name)
    ours, exact = (as_columns(draws, reference) for draws in (samples, reference))
    ess, sd = worst_ess(ours), exact.std((0, 1))
    return {
        "Mean error": np.max(np.abs(ours.mean((0, 1)) - exact.mean((0, 1))) / sd),
        "Sd error": np.max(np.abs(ours.std((0, 1)) / sd - 1)),
        "Divergences": int(divergences),
        "ESS/gradient": ess / float(gradients),
        "ESS/s": ess / seconds.total,
        "ESS/s less compiling": ess / seconds.running,
    }


def main(names):
    ratios = []
    for name in names:
        rows = {s: in_fresh_process(measure, name, s, x64=True) for s in (*KERNELS, *NUTPIES)}
        print_header(name, *rows["DDHMC"])
        for sampler, row in rows.items():
            print_row(sampler, *row.values())
        own = rows.pop("DDHMC")
        speeds = [key for key in own if key.startswith("ESS")]
        ratios.append([own[key] / max(row[key] for row in rows.values()) for key in speeds])
    print_header("DDHMC / best peer", *speeds)
    for name, row in (*zip(names, ratios, strict=True), ("Geometric mean", gmean(ratios))):
        print_row(name, *row)


if __name__ == "__main__":
    main(sys.argv[1:] or list(posteriordb.BUILDERS))
