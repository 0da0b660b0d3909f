"""Time to 4,000 effective draws on eight real one-mode posteriors, beside NUTS and nutpie.

python -m tests.benchmarks.posteriors [posterior ...]

Every sampler has both cores and a fresh process. A peer cannot stop by itself, so it runs twice:
once to learn its rate, and then, timed, for just the draws that it needs. A peer that is still
running after `CAP` seconds is stopped.
"""

import math
import sys

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS
from numpyro.infer.util import initialize_model
from scipy.stats import gmean

import ddhmc_jax as dd
from ddhmc_jax.sampling.verdict import chain_doubts, search_doubts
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

GOAL, CAP, FIRST_DRAWS = 4000, 15, 2000
NUTPIES = {"nutpie": "diag", "low-rank nutpie": "low_rank"}
PEERS = "NUTS", "dense NUTS", *NUTPIES


def run_ddhmc(model, seed=0):
    with clock() as seconds:
        result = dd.sample(model, min_ess=GOAL, seed=seed)
    for doubt in (
        *search_doubts(result.proposal),
        *chain_doubts(result.proposal, result.statistics),
    ):
        print("Warned:", doubt, flush=True)
    return result.get_samples(True), result.get_extra_fields(), seconds


def run_nuts(model, sampler, draws):
    """One chain on each of two host devices, with NumPyro's usual 1,000 warm-up steps."""
    kernel = NUTS(model, dense_mass=sampler == "dense NUTS")
    mcmc, seconds = timed_run(kernel, 0, 1000, draws, 2, "parallel", fields=("num_steps",))
    return mcmc.get_samples(True), mcmc.get_extra_fields(), seconds


def run_nutpie(model, sampler, draws):
    """Two chains on two cores, with nutpie's own length of warm-up."""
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

        logdensity(np.asarray(x))
        program = from_pyfunc(
            x.size, lambda: logdensity, lambda *_: expand, [np.dtype(float)], [x.shape], ["x"]
        )
        settings = {"draws": draws, "chains": 2, "cores": 2, "seed": 1}
        result = nutpie.sample(program, adaptation=NUTPIES[sampler], progress_bar=False, **settings)
    samples = jax.vmap(jax.vmap(lambda x: constrain(unravel(x))))(result.posterior["x"].values)
    return samples, {"num_steps": result.sample_stats["n_steps"].values}, seconds


def measure(name, sampler, draws=None):
    model, reference = posteriordb.model(name), posteriordb.reference(name)
    if sampler == "DDHMC":
        samples, fields, seconds = run_ddhmc(model)
    else:
        run = run_nutpie if sampler in NUTPIES else run_nuts
        samples, fields, seconds = run(model, sampler, draws)
    ours, exact = (as_columns(draws, reference) for draws in (samples, reference))
    ess, sd = worst_ess(ours), exact.std((0, 1))
    return {
        "Seconds": seconds.total,
        "Compiling": seconds.total - seconds.running,
        "ESS": ess,
        "ESS/gradient": ess / float(np.sum(fields["num_steps"])),
        "Mean error": np.max(np.abs(ours.mean((0, 1)) - exact.mean((0, 1))) / sd),
        "Sd error": np.max(np.abs(ours.std((0, 1)) / sd - 1)),
    }


def to_goal(measure, name, sampler, cap, best=math.inf):
    """Infinite seconds if the peer would pass `cap` or the `best` so far. None if no rate."""
    settings = {"x64": True, "devices": 2 if "NUTS" in sampler else 1, "cap": cap}
    if (first := in_fresh_process(measure, name, sampler, FIRST_DRAWS, **settings)) is None:
        return None
    draws = math.ceil(FIRST_DRAWS * GOAL / first["ESS"])
    running = (first["Seconds"] - first["Compiling"]) * draws / (FIRST_DRAWS + 1000)
    if first["Compiling"] + running > 1.2 * min(cap, best):
        return first | {"Seconds": math.inf}
    timed = in_fresh_process(measure, name, sampler, draws, **settings)
    return timed or first | {"Seconds": math.inf}


def peers_to_goal(measure, name, samplers, cap):
    rows = {}
    for sampler in samplers:
        best = min([math.inf, *(row["Seconds"] for row in rows.values())])
        if row := to_goal(measure, name, sampler, cap, best):
            rows[sampler] = row
    return rows


def main(names):
    ratios = []
    for name in names:
        own = in_fresh_process(measure, name, "DDHMC", x64=True)
        rows = peers_to_goal(measure, name, PEERS, CAP)
        print_header(name, *own)
        for sampler, row in ({"DDHMC": own} | rows).items():
            print_row(sampler, *row.values())
        fastest = min([CAP, *(row["Seconds"] for row in rows.values())])
        leanest = max([row["ESS/gradient"] for row in rows.values()] or [math.nan])
        ratios.append([fastest / own["Seconds"], own["ESS/gradient"] / leanest])
    print_header("DDHMC over the best peer", "Speed-up", "ESS/gradient")
    for name, row in (*zip(names, ratios, strict=True), ("Geometric mean", gmean(ratios))):
        print_row(name, *row)


if __name__ == "__main__":
    main(sys.argv[1:] or list(posteriordb.BUILDERS))
