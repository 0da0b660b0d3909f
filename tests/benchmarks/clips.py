"""The two named kernels beside the general one and NumPyro's, on models that pick clips.

python -m tests.benchmarks.clips [ten_segments | costly]

Ours run under `dd.sample`. NumPyro's run two chains on two devices, four times longer each time,
until the largest error in a probability is at most 0.03. The others are stopped at five times the
slower named kernel's time. Building the gallery and the model is not counted.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
from numpyro.infer import HMC, NUTS, DiscreteHMCGibbs, MixedHMC

import ddhmc_jax as dd
from ddhmc_jax.infer.informed import SiteWeights
from tests.benchmarks.harness import (
    as_columns,
    clock,
    in_fresh_process,
    print_header,
    print_row,
    timed_run,
    worst_ess,
)
from tests.problems import clip_models

GOAL, ESS = 0.03, 2000
PEERS = {
    "DiscreteHMCGibbs": lambda model: DiscreteHMCGibbs(NUTS(model)),
    "MixedHMC": lambda model: MixedHMC(HMC(model, trajectory_length=1.2)),
}


def kernels(problem):
    arguments = problem.model, problem.query, problem.gallery
    shape, unscreened = dd.DDHMCShape(*arguments), dd.DDHMCShape(*arguments)
    weights = SiteWeights("clip", shape.settings.weights.log_weights, None)
    unscreened.settings = type(shape.settings)(shape.settings.options, [], weights)
    return {
        "DDHMCShape": shape,
        "DDHMCMotion": dd.DDHMCMotion(*arguments),
        "DDHMCShape, no screen": unscreened,
        "DDHMC": dd.DDHMC(problem.model),
    } | {name: partial(make, problem.model) for name, make in PEERS.items()}


def prepare(name, path):
    problem = getattr(clip_models, name)()
    with clock() as seconds:
        made = kernels(problem)
    path.write_bytes(cloudpickle.dumps((made, problem.events, problem.exact())))
    return seconds.total


def measure(path, sampler, draws=None):
    """The error, the seconds, and the model's evaluations for each effective draw of the clip."""
    made, events, exact = cloudpickle.loads(path.read_bytes())
    if sampler in PEERS:
        run, seconds = timed_run(made[sampler](), 0, 200, draws, 2, "parallel")
    else:
        with clock() as seconds:
            run = dd.sample(made[sampler], min_ess=ESS)
    samples = {
        name: values[:: len(values) // 20_000 + 1] for name, values in run.get_samples().items()
    }
    steps = np.sum(run.get_extra_fields().get("num_steps", np.nan))
    cost = steps / worst_ess(as_columns(run.get_samples(True), ["clip"]))
    return np.abs(events(samples).mean(0) - exact).max(), seconds.total, cost


def main(name, path):
    print_header(name, "Error", "Seconds", "Evaluations an effective draw")
    print_row("Weights of all three", "", in_fresh_process(prepare, name, path), "")
    cap = 0
    for sampler in ("DDHMCShape", "DDHMCMotion"):
        print_row(sampler, *(row := in_fresh_process(measure, path, sampler, cap=300)))
        cap = max(cap, 5 * row[1])
    for sampler in ("DDHMCShape, no screen", "DDHMC", *PEERS):
        row = None
        for draws in 1000 * 4 ** np.arange(5 if sampler in PEERS else 1):
            options = {"cap": cap + 2, "devices": 1 + (sampler in PEERS)}
            row = in_fresh_process(measure, path, sampler, int(draws), **options) or row
            if row is None or row[0] <= GOAL or row[1] > cap / 3:
                break
        print_row(sampler, *(row or ("", f"over {cap:.0f}", "")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for problem_name in sys.argv[1:] or ("ten_segments", "costly"):
            main(problem_name, Path(folder, "kernels"))
