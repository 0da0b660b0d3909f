"""Switch off each heuristic in turn, and name the problems that miss it.

python -m tests.benchmarks.ablation [heuristic ...]

A problem is named if its error passes 0.1, or if its effective draws a gradient fall by a third.
"""

import sys
import warnings
from unittest import mock

import jax
import numpy as np
from scipy.stats import gmean

import ddhmc_jax as dd
from ddhmc_jax.adaptation import config as adaptation
from ddhmc_jax.mcmc import config as mcmc
from ddhmc_jax.sampling.chains import _compiled
from ddhmc_jax.search import config as search
from tests.benchmarks.harness import as_columns, print_header, print_row, worst_ess
from tests.problems import hard_geometry, known_masses, many_modes, posteriordb, rough

HEURISTICS = {
    "POOL": (search, 1),
    "BOX_SHARE": (search, 0),
    "NEARLY_GAUSSIAN": (search, np.inf),
    "PATIENCE": (search, 10**6),
    "LONGEST_NEWTON": (search, 0),
    "SCREENS_PER_POINT": (search, 0),
    "MOST_SURPRISES": (search, 0),
    "TEMPERING_WORK": (search, 0),
    "FAILURE_PENALTY": (adaptation, 0),
    "FURTHEST_DRAW": (adaptation, np.inf),
    "SMALLEST_SPLIT_STEP": (adaptation, 0),
    "TRUSTED_WINDOW": (adaptation, np.inf),
    "SWITCH_TIME_RATE": (adaptation, 0),
    "WEIGHT_RATE": (adaptation, 0),
    "DEFENSIVE_RETREAT": (mcmc, -10),
    "LENGTH_JITTER": (mcmc, 0),
    "LONG_TURN": (mcmc, 1),
    "PLAIN_JUMP_SHARE": (mcmc, 0),
}


def problems():
    found = {name: known_masses.PROBLEMS[name](3) for name in ("skewed_modes", "cadence")}
    found |= {"unequal_modes": known_masses.unequal_modes(3, narrowest=0.6), "wall": rough.wall(3)}
    found |= {"bananas": many_modes.bananas(3), "tones": many_modes.tones(3, 2, 60, 600.0)}
    found |= {"decoy": many_modes.decoy(3, 60, 1500)}
    found = {name: (problem.model, problem.error) for name, problem in found.items()}
    found["cauchy"] = hard_geometry.cauchy().model, lambda _: 0
    for name in (
        "eight_schools-eight_schools_noncentered",
        "sblrc-blr",
        "gp_pois_regr-gp_pois_regr",
    ):
        found[name.split("-")[0]] = posteriordb.model(name), lambda _: 0
    return found


def scores(suite):
    found = {}
    for name, (model, error) in suite.items():
        result = dd.sample(model, num_samples=2000)
        samples = result.get_samples(True)
        rate = (
            worst_ess(as_columns(samples, samples)) / result.get_extra_fields()["num_steps"].sum()
        )
        found[name] = error(result.get_samples()), rate
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    suite = problems()
    base = scores(suite)
    print_header("Without", "ESS a gradient, relative", "Missed by")
    for name in sys.argv[1:] or HEURISTICS:
        module, value = HEURISTICS[name]
        with mock.patch.object(module, name, value):
            if module is mcmc:
                _compiled.cache_clear()
            found = scores(suite)
        ratios = {one: found[one][1] / base[one][1] for one in suite}
        missed = [f"{one} (error {found[one][0]:.2f})" for one in suite if found[one][0] > 0.1]
        missed += [f"{one} ({ratio:.2f})" for one, ratio in ratios.items() if ratio < 2 / 3]
        print_row(name, gmean(list(ratios.values())), ", ".join(missed))
