"""Errors, times and doubts where modes are many or hard to reach.

python -m tests.benchmarks.many_modes {errors,mcmc,sizes,peers,doubts,rough} [problem ...]

Each seed changes the data, the search and the chains. `peers` stops a peer at three times DDHMC's
time, within 15 to 45 s.
"""

import sys
import warnings

import numpy as np

import ddhmc_jax as dd
from tests.benchmarks.harness import clock, in_fresh_process, print_header, print_row, timed_run
from tests.benchmarks.nested import run_nautilus, run_nested_slice
from tests.benchmarks.smc import run_smc
from tests.problems import known_masses, many_modes
from tests.problems import rough as rough_problems

PROBLEMS = many_modes.PROBLEMS | known_masses.PROBLEMS | rough_problems.PROBLEMS
SEEDS, GOAL = range(601, 606), 0.03
SIZES = {
    "tones": {"count": 4, "rows": 150},
    "decoy": {"nights": 80, "span": 6000},
    "transit": {"days": 60},
    "factors": {"rows": 40, "columns": 8},
    "signs": {"groups": 150},
    "wells": {"pairs": 30},
    "parts": {"count": 10, "rows": 500},
    "changes": {"days": 200, "count": 3},
    "steps": {"days": 150, "count": 2},
    "shells": {"dim": 5},
    "bananas": {"dim": 8},
    "unequal_modes": {"dim": 35, "modes": 7},
}
# Each peer's settings, from the cheapest up. It stops at the first that reaches the goal.
PEERS = {
    "Nested slice": (run_nested_slice, [(1000,), (4000,)]),
    "SMC": (run_smc, [(4000, 3, 5), (32_000, 3, 5)]),
    "nautilus": (run_nautilus, [(2000,)]),
}


def run(name, seed, size=(), route="sample", draws=None, **options):
    """The error, the seconds, whether it warned, and the evidence's error with its limit."""
    problem = PROBLEMS[name](seed, **dict(size))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dd.SamplingWarning)
        if route == "sample":
            with clock() as seconds:
                result = dd.sample(
                    dd.DDHMC(problem.model, **options), seed=seed, min_ess=4000, num_samples=draws
                )
        else:
            kernel = dd.DDHMC(problem.model, search_seed=seed)
            result, seconds = timed_run(kernel, seed, 500, 10_000, method=dd.spread)
    doubts = [str(one.message) for one in caught if one.category is dd.SamplingWarning]
    missed, allowed = 0.0, np.inf
    if getattr(problem, "log_evidence", None) is not None and not draws:
        value, error = dd.log_evidence(result)
        missed, allowed = abs(value - problem.log_evidence), max(0.1, 3 * error)
    return (
        problem.error(result.get_samples()),
        seconds.total,
        len(doubts) > 0,
        missed,
        missed < allowed,
    )


def on_seeds(name, seeds, size, route):
    return np.array([run(name, seed, size, route) for seed in seeds], float)


def table(names, seeds, route="sample", sizes=None):
    """The seeds share a process, so only the first one's time includes all the compiling."""
    print_header(
        "Problem", "Within 0.03", "Worst", "First, s", "Slowest, s", "Warned", "Evidence", "Within"
    )
    for name in names:
        size = (sizes or {}).get(name, {})
        rows = in_fresh_process(on_seeds, name, seeds, size, route, cap=100 * len(seeds))
        if rows is None:
            print_row(name, "stopped")
            continue
        errors, seconds, warned, missed, within = rows.T
        passed = (f"{int(count.sum())} of {len(seeds)}" for count in (errors <= GOAL, within))
        title = " ".join([name, *(f"{key}={value}" for key, value in size.items())])
        print_row(
            title,
            next(passed),
            errors.max(),
            seconds[0],
            seconds.max(),
            int(warned.sum()),
            *((missed.max(), next(passed)) if missed.any() else ("", "")),
        )


def errors(names):
    table(names or many_modes.PROBLEMS | known_masses.PROBLEMS, SEEDS)


def mcmc(names):
    table(names or many_modes.PROBLEMS, SEEDS, "mcmc")


def sizes(names):
    table(names or SIZES, SEEDS[:2], sizes=SIZES)


def rough(names):
    table(names or rough_problems.PROBLEMS, SEEDS, "mcmc")


def run_peer(peer, name, settings):
    problem = PROBLEMS[name](SEEDS[0])
    with clock() as seconds:
        samples = PEERS[peer][0](problem.model, SEEDS[0], *settings)
    return (np.nan, 0.0) if samples is None else (problem.error(samples), seconds.total)


def peers(names):
    print_header("Problem", "DDHMC: error, s", *PEERS)
    for name in names or many_modes.PROBLEMS:
        error, seconds, *_ = in_fresh_process(run, name, SEEDS[0])
        cells, cap = [f"{error:.3f}, {seconds:.1f}"], np.clip(3 * seconds, 15, 45)
        for peer, (_, ladder) in PEERS.items():
            cell = f"over {cap:.0f} s"
            for settings in ladder:
                if (found := in_fresh_process(run_peer, peer, name, settings, cap=cap + 2)) is None:
                    break
                cell = (
                    "no discrete sites" if np.isnan(found[0]) else "{:.3f}, {:.1f}".format(*found)
                )
                if not found[0] > GOAL or found[1] > cap / 3:
                    break
            cells.append(cell)
        print_row(name, *cells)


def cut_short():
    cases = [
        (name, {"search_effort": 0.003}, {})
        for name in ("tones", "decoy", "unequal_modes", "cadence", "planet")
    ]
    cases += [
        ("unequal_modes", {"search_effort": 0.3}, {"narrowest": 0.5}),
        ("unequal_modes", {}, {"narrowest": 0.5}),
    ]
    for name, options, size in cases:
        errors, _, warned, *_ = np.array(
            [run(name, seed, size, draws=1500, **options) for seed in SEEDS]
        ).T
        wrong, right = errors > 0.1, errors <= GOAL
        print_row(
            f"{name} {options | size}",
            *(f"{int(warned[own].sum())} of {own.sum()}" for own in (wrong, right)),
        )


def doubts(_):
    print_header("Problem", "Warned, of runs with an error over 0.1", "Warned, of right runs")
    in_fresh_process(cut_short)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (errors, mcmc, sizes, peers, doubts, rough)}
    tasks[sys.argv[1]](sys.argv[2:])
