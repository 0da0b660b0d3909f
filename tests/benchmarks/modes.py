"""Error in the modes' masses, and the time to reach 0.03 beside tempered SMC.

python -m tests.benchmarks.modes {errors,times,tune} [problem ...]

`errors` also takes the problems 5000_clips and 50_predictors, on three seeds.
"""

import sys
from functools import partial

import numpy as np

import ddhmc_jax as dd
from tests.benchmarks.harness import clock, in_fresh_process, print_header, print_row
from tests.benchmarks.smc import run_smc
from tests.problems.known_masses import PROBLEMS, gallery, selection

LARGE = {"5000_clips": partial(gallery, clips=5000), "50_predictors": partial(selection, width=50)}
CONTINUOUS = "unequal_modes", "skewed_modes", "cadence", "labels", "planet"
GOAL = 0.03
TUNING_SEEDS = range(4)
DRAWS = (250, 500, 1000, 2500, 5000, 10_000)
# Particles, moves a stage and leapfrog steps a move.
SMC_LADDER = ((4000, 3, 5), (12_000, 3, 5), (32_000, 3, 5), (64_000, 3, 5), (64_000, 5, 5))
# The draws a chain from which 9 of 10 seeds reach the goal, as `errors` prints them.
DDHMC_DRAWS = {
    "unequal_modes": 500,
    "skewed_modes": 2500,
    "cadence": 1000,
    "labels": 2500,
    "gallery": 1000,
    "selection": 500,
    "planet": 5000,
}
# The first rung that reached the goal on all the tuning seeds; `tune` finds it again.
SMC_RUNG = {
    "unequal_modes": 3,
    "skewed_modes": 4,
    "cadence": 3,
    "labels": 2,
    "gallery": 3,
    "selection": 1,
    "planet": 3,
}


def errors_by_length(name, seed):
    problem = (PROBLEMS | LARGE)[name](seed)
    samples = dd.sample(problem.model, seed=seed, num_samples=DRAWS[-1]).get_samples(True)
    return [
        problem.error({site: np.concatenate(draws[:, :count]) for site, draws in samples.items()})
        for count in DRAWS
    ]


def many_seeds(name):
    return np.array([errors_by_length(name, seed) for seed in range(3 if name in LARGE else 10)])


def errors(names):
    print_header(
        "Problem", "Precision", "Seeds within 0.03", "Median", "Worst", "Draws for 9 of 10"
    )
    for name in names:
        for x64 in (False, True) if name in CONTINUOUS else (False,):
            table = in_fresh_process(many_seeds, name, x64=x64)
            passed, last = (table <= GOAL).sum(0), table[:, -1]
            enough = next(
                (n for i, n in enumerate(DRAWS) if passed[i:].min() >= 0.9 * len(table)), "more"
            )
            precision = "float64" if x64 else "float32"
            print_row(name, precision, passed[-1], np.median(last), last.max(), enough)


def time_ddhmc(name, draws):
    problem = PROBLEMS[name]()
    with clock() as seconds:
        samples = dd.sample(problem.model, num_samples=draws).get_samples()
    return problem.error(samples), seconds


def time_smc(name, rung, seed=0):
    problem = PROBLEMS[name](seed)
    with clock() as seconds:
        samples = run_smc(problem.model, seed, *SMC_LADDER[rung])
    return problem.error(samples), seconds


def tune(names):
    for name in names:
        for rung in range(len(SMC_LADDER)):
            if all(reaches_goal(name, rung, seed) for seed in TUNING_SEEDS):
                break


def reaches_goal(name, rung, seed):
    error, seconds = time_smc(name, rung, seed)
    print_row(name, SMC_LADDER[rung], seed, error, seconds.total, seconds.running)
    return error <= GOAL


def times(names):
    print_header(
        "Problem", "Sampler", "Error", "Seconds", "Less compiling", "SMC / this", "Less compiling"
    )
    for name in names:
        error, peer = in_fresh_process(time_smc, name, SMC_RUNG[name])
        print_row(
            name, f"SMC {SMC_LADDER[SMC_RUNG[name]]}", error, peer.total, peer.running, "", ""
        )
        draws = DDHMC_DRAWS[name]
        error, own = in_fresh_process(time_ddhmc, name, draws)
        ratios = peer.total / own.total, peer.running / own.running
        print_row("", f"DDHMC, 4 x {draws}", error, own.total, own.running, *ratios)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (errors, times, tune)}
    tasks[sys.argv[1]](sys.argv[2:] or list(PROBLEMS))
