"""Hierarchical models as written, beside an expert's non-centred form under NUTS.

python -m tests.benchmarks.hierarchies {real,simulated,scaling} [problem ...]

The expert is the better of diagonal and dense NUTS on two host devices, timed as in `posteriors`.
"""

import sys
from functools import partial

import jax
import numpy as np
from scipy import stats

import ddhmc_jax as dd
from tests.benchmarks.harness import (
    as_columns,
    clock,
    in_fresh_process,
    print_header,
    print_row,
    worst_ess,
)
from tests.benchmarks.posteriors import peers_to_goal, run_ddhmc, run_nuts
from tests.problems import hard_geometry, hierarchical

CAP, OWN_CAP = 45, 150
STOPPED = {"Seconds": np.inf, "ESS/gradient": 0.0, "Error": np.nan, "Divergent": np.nan}


def problem(name, sampler):
    """The model, and its error as a function of the draws."""
    if name in hard_geometry.HARD:
        model, watched, cdf = hard_geometry.HARD[name]()
        return model, lambda s: stats.kstest(np.ravel(s[watched]), cdf).statistic if cdf else np.nan
    effect = hierarchical.centred if sampler == "DDHMC" else hierarchical.non_centred
    error = partial(hierarchical.error, quantiles=hierarchical.reference(name))
    return partial(hierarchical.model(name), effect), error


def measure(name, sampler, draws=None, seed=0):
    model, error = problem(name, sampler)
    is_own = sampler == "DDHMC"
    samples, fields, seconds = run_ddhmc(model, seed) if is_own else run_nuts(model, sampler, draws)
    ess = worst_ess(as_columns(samples, [site for site in samples if not site.endswith("_raw")]))
    return {
        "Seconds": seconds.total,
        "Compiling": seconds.total - seconds.running,
        "ESS": ess,
        "ESS/gradient": ess / float(np.sum(fields["num_steps"])),
        "Error": error(samples),
        "Divergent": float(np.mean(fields["diverging"])),
    }


def real(names):
    titles = "Worst error", "Divergent", "Seconds", "ESS/gradient", "Expert, s", "Its ESS/gradient"
    print_header("Model", *titles, "Speed-up", "Ratio a gradient")
    ratios = []
    for name in names or hierarchical.BUILDERS:
        runs = [
            in_fresh_process(measure, name, "DDHMC", None, seed, x64=True, cap=OWN_CAP) or STOPPED
            for seed in (1, 2, 3)
        ]
        worst = [np.nanmax([run[key] for run in runs]) for key in ("Error", "Divergent")]
        seconds, rate = (
            np.median([run[key] for run in runs]) for key in ("Seconds", "ESS/gradient")
        )
        experts = peers_to_goal(measure, name, ("NUTS", "dense NUTS"), CAP).values()
        fastest = min([np.inf, *(row["Seconds"] for row in experts)])
        leanest = max([row["ESS/gradient"] for row in experts] or [np.nan])
        ratios.append([(fastest if fastest < CAP else np.nan) / seconds, rate / leanest])
        print_row(
            name,
            *worst,
            seconds,
            rate,
            fastest if fastest < CAP else f"over {CAP}",
            leanest,
            *ratios[-1],
        )
    print_row("Geometric mean", *[""] * 6, *stats.gmean(ratios, nan_policy="omit"))


def simulated(names):
    """NUTS runs on the same form, for 1,000 draws a chain."""
    print_header("Model", "Kolmogorov distance", "NUTS's", "ESS/s", "NUTS's", "Speed-up")
    for name in names or hard_geometry.HARD:
        own, peer = (
            in_fresh_process(measure, name, sampler, 1000, 1, devices=devices)
            for sampler, devices in (("DDHMC", 1), ("NUTS", 2))
        )
        rates = [run["ESS"] / run["Seconds"] for run in (own, peer)]
        print_row(name, own["Error"], peer["Error"], *rates, rates[0] / rates[1])


def seconds_a_draw(name, size):
    """Of one chain under NumPyro's kernel, compiled and warmed up."""
    if name == "groups":
        model = hard_geometry.hierarchical_logistic(size, 10 * size).model
    else:
        model = hard_geometry.stochastic_volatility(size).model
    kernel, lengths = dd.DDHMC(model), max(1_000_000 // size, 50)

    @jax.jit
    def steps(state, count):
        def step(_, carry):
            state = kernel.sample(carry[0], (), {})
            return state, carry[1] + state.num_steps

        return jax.lax.fori_loop(0, count, step, (state, 0 * state.num_steps))

    with clock() as setup:
        state, _ = jax.block_until_ready(steps(kernel.init(jax.random.key(0), 100), 100))
    with clock() as seconds:
        _, gradients = jax.block_until_ready(steps(state, lengths))
    return setup.total, 1e3 * seconds.running / lengths, int(gradients) / lengths


def scaling(names):
    titles = "Set-up, s", "Milliseconds a draw", "Gradients a draw", "Over the size before"
    print_header("Model", "Size", *titles, "The same, a gradient")
    for name in names or ("groups", "steps"):
        last = np.nan
        for size in (1000, 10_000, 100_000):
            found = in_fresh_process(seconds_a_draw, name, size, x64=True, cap=300) or [np.nan] * 3
            costs = np.array([found[1], found[1] / found[2]])
            print_row(name, size, *found, *costs / last)
            last = costs


if __name__ == "__main__":
    {task.__name__: task for task in (real, simulated, scaling)}[sys.argv[1]](sys.argv[2:])
