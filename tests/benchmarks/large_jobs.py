"""Crashes, two devices, growth with size, refusals, and memory over many runs.

python -m tests.benchmarks.large_jobs [crashes | races | devices | growth | refusals | repeats]

`devices` needs two free cores.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import NUTS

import ddhmc_jax as dd
from tests import test_read_exports
from tests.benchmarks.harness import (
    clock,
    in_fresh_process,
    megabytes,
    print_header,
    print_row,
    timed_run,
)
from tests.problems import spikes, stored
from tests.problems.galleries import gesture
from tests.test_limits import PAST


def run_until_killed(folder, cache, writes, mid_write, delay):
    """After some saves, die with a file half written, or at a random time."""
    jax.config.update("jax_compilation_cache_dir", cache)
    sync, left = os.fsync, iter(range(writes, -(10**6), -1))

    def watched_sync(descriptor):
        if next(left) == 0 and mid_write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        elif not mid_write and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, delay)
        sync(descriptor)

    os.fsync = watched_sync
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    dd.run_to_disk(stored.mcmc(1500), folder, jax.random.key(0), stored.Y, save_every=0)


def crashes():
    rng, context = np.random.default_rng(0), multiprocessing.get_context("spawn")
    print_header("Kill", "In a write", "Exit code", "Saves", "Same draws so far")
    with tempfile.TemporaryDirectory() as top:
        dd.run_to_disk(whole := stored.mcmc(1500), f"{top}/whole", jax.random.key(0), stored.Y)
        expected, folder = whole.get_samples(True)["x"], Path(top, "broken")
        for kill in range(21):
            moment = int(rng.integers(40)) if kill < 20 else -1, kill % 2 == 0, rng.uniform(0, 0.2)
            process = context.Process(
                target=run_until_killed, args=(folder, f"{top}/cache", *moment)
            )
            process.start()
            process.join()
            saves = len(list(folder.glob("part*")))
            found = dd.open_run(folder).posterior["x"] if saves > 60 else expected[:, :0]
            same = np.array_equal(found, expected[:, : found.shape[1]])
            print_row(kill, bool(list(folder.glob(".*tmp"))), process.exitcode, saves, same)
        assert found.shape == expected.shape


def racer(top, barrier, outcomes):
    for race in range(20):
        barrier.wait()
        try:
            dd.run_to_disk(run := stored.mcmc(1500), f"{top}/{race}", jax.random.key(0), stored.Y)
            outcomes.put((race, np.asarray(run.get_samples(True)["x"])))
        except ValueError as error:
            outcomes.put((race, str(error)))


def races():
    """Two jobs start together in one folder, twenty times."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as top:
        arguments = top, context.Barrier(2), context.Queue()
        for _ in range(2):
            context.Process(target=racer, args=arguments).start()
        dd.run_to_disk(whole := stored.mcmc(1500), f"{top}/whole", jax.random.key(0), stored.Y)
        outcomes, expected = [arguments[2].get() for _ in range(40)], whole.get_samples(True)["x"]
    refused = {race for race, found in outcomes if "Another job" in str(found)}
    right = {race for race, found in outcomes if np.array_equal(found, expected)}
    print_header("Races", "One job refused, and the other with an unbroken run's draws")
    print_row(20, len(refused & right))


def regression(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).astype(np.float32) / np.sqrt(columns, dtype=np.float32)
    y = rng.random(rows) < 1 / (1 + np.exp(-x @ rng.normal(size=columns)))

    def model():
        b = numpyro.sample("b", dist.Normal().expand([columns]))
        numpyro.sample("y", dist.Bernoulli(logits=x @ b), obs=y)

    return model


def heavy_run(count):
    """A likelihood that is a long recurrence, which XLA cannot share among cores by itself."""
    y = np.random.default_rng(0).normal(size=20_000).astype(np.float32)

    def model():
        a, b = numpyro.sample("a", dist.Beta(2.0, 2.0)), numpyro.sample("b", dist.Normal())
        level = jax.lax.scan(lambda x, y: (jax.numpy.tanh(a * x + b * y), x), 0.0, y)[1]
        numpyro.sample("y", dist.Normal(level), obs=y)

    assert jax.device_count() == count
    return timed_run(dd.DDHMC(model, spread=True), 0, 500, 2000, 4, dd.spread)[1]


def devices():
    print_header("Devices", "Seconds", "Less compiling")
    for count in (1, 2):
        os.environ["JAX_NUM_CPU_DEVICES"] = str(count)
        seconds = in_fresh_process(heavy_run, count)
        print_row(count, seconds.total, seconds.running)
    del os.environ["JAX_NUM_CPU_DEVICES"]


def sampling(model):
    return lambda: timed_run(dd.DDHMC(model), 0, 300, 500, 1)


def normals(size):
    return sampling(lambda: numpyro.sample("x", dist.Normal(0.0, np.geomspace(0.1, 10, size))))


def candidates(size):
    def model():
        choice = numpyro.sample("choice", dist.Categorical(logits=np.zeros(size)))
        x = numpyro.sample("x", dist.Normal(choice / size, 0.01))
        numpyro.sample("y", dist.Normal(x, 0.05), obs=0.5)

    return sampling(model)


def gestures(count):
    clips = [gesture(["nod", "wave", "kick"][seed % 3], seed) for seed in range(count)]
    return clips, np.arange(count) % 3


def gallery(size):
    clips, labels = gestures(size)
    return lambda: dd.recognize(clips[0], dd.Gallery(clips, labels))


def on_series(function):
    def prepared(size):
        y = spikes.planted(size)[2]
        return lambda: function(y)

    return prepared


GROWING = {
    "data rows": (10_000, lambda size: sampling(regression(size, 10))),
    "dimension": (1000, normals),
    "candidates": (1000, candidates),
    "clips": (1000, gallery),
    "frames, fit": (5000, on_series(dd.fit_sparse_lds)),
    "frames, segment": (40_000, on_series(lambda y: dd.segment(y, 120))),
    "frames, banded DTW": (50_000, on_series(lambda y: float(dd.dtw(y, y[::-1], band=100)))),
}


def job(name, size):
    run, before = GROWING[name][1](size), megabytes()
    with clock() as seconds:
        run()
    return seconds.running, megabytes() - before


def growth():
    print_header("What grows", "From", "Seconds", "MB", "Seconds at 10x", "MB")
    for name, (size, _) in GROWING.items():
        print_row(
            name, size, *in_fresh_process(job, name, size), *in_fresh_process(job, name, 10 * size)
        )


def refusal(name):
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    with tempfile.TemporaryDirectory() as folder, clock() as seconds:
        try:
            PAST[name](Path(folder))
        except ValueError:
            refused = True
    return refused, seconds.total


def huge_files():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    with tempfile.TemporaryDirectory() as folder, clock() as seconds:
        test_read_exports.test_small_files_that_declare_huge_sizes(Path(folder))
    return True, seconds.total


def refusals():
    print_header("Limit", "Refused in 2 GB", "Seconds")
    for name in PAST:
        print_row(name, *in_fresh_process(refusal, name))
    print_row("five small files that declare huge sizes", *in_fresh_process(huge_files))


def fifty_runs(kernel, bar):
    sizes = []
    for run in range(1, 51):
        timed_run(kernel(regression(50 + run, 3)), run, 50, 50, 1, bar=bar)
        sizes += [megabytes("VmRSS")] * (run % 10 == 0)
    return sizes


def repeats():
    print_header("MB after runs on new shapes", "Progress bar", 10, 20, 30, 40, 50)
    for bar in (True, False):
        for kernel in (dd.DDHMC, NUTS):
            sizes = in_fresh_process(fifty_runs, kernel, bar)
            print_row(kernel.__name__, "on" if bar else "off", *sizes)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (crashes, races, devices, growth, refusals, repeats)}
    for name in sys.argv[1:] or parts:
        parts[name]()
