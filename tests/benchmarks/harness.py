"""Timing in fresh processes, with compilation told apart."""

import multiprocessing
import os
import re
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from numpyro.infer import MCMC

MOST_MEGABYTES = 12_000

# Tracing nests, so only the spans' union counts.
_compiling = []
jax.monitoring.register_event_time_span_listener(
    lambda event, start, end, **_: "/compile/" in event and _compiling.append((start, end))
)


@contextmanager
def clock():
    """Wall seconds in all, and those left once tracing, lowering and compiling are taken out."""
    _compiling.clear()
    result, start = SimpleNamespace(), time.time()
    yield result
    result.total = time.time() - start
    result.running, reached = result.total, start
    for begin, end in sorted(_compiling):
        result.running -= max(end - max(begin, reached), 0)
        reached = max(reached, end)


def in_fresh_process(function, *args, x64=False, devices=1, cores=None, cap=None):
    """None if the call passes `cap` seconds, or the machine's share of memory."""
    # The server has imported the libraries, and has started no backend.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ddhmc_jax", "scipy.stats", "pytest", __name__])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        try:
            return pool.submit(_call, function, args, x64, devices, cores, cap).result()
        except BrokenProcessPool:
            return None


def _call(function, args, x64, devices, cores, cap):
    warnings.simplefilter("ignore")
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    jax.config.update("jax_enable_x64", x64)
    if devices > 1:
        jax.config.update("jax_num_cpu_devices", devices)
    jax.devices()
    threading.Thread(target=_watch, args=[time.time() + (cap or np.inf)], daemon=True).start()
    return function(*args)


def _watch(deadline):
    while time.time() < deadline and megabytes("VmRSS") < MOST_MEGABYTES:
        time.sleep(0.25)
    os._exit(1)


def timed_run(kernel, seed, warmup, draws, chains=4, method="vectorized", bar=False, fields=()):
    settings = {"num_chains": chains, "chain_method": method, "progress_bar": bar}
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, **settings)
    with clock() as seconds:
        mcmc.run(jax.random.key(seed), extra_fields=fields)
        jax.block_until_ready(mcmc.get_samples(group_by_chain=True))
    return mcmc, seconds


def as_columns(samples, names):
    """Draws as (chains, draws, parameters)."""
    arrays = (np.asarray(samples[name], float) for name in names)
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)


def worst_ess(columns):
    """The lower of bulk and tail effective sample size, for the worst parameter."""
    from arviz_stats.base import array_stats

    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(columns, method="bulk", **axes)
    tail = array_stats.ess(columns, method="tail", prob=(0.05, 0.95), **axes)
    return float(min(bulk.min(), tail.min()))


def print_row(*cells):
    shown = (
        np.format_float_positional(cell, 3, fractional=False, trim="-").replace("nan", "")
        if isinstance(cell, float | np.floating)
        else str(cell)
        for cell in cells
    )
    print("|", " | ".join(shown), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def best_time(function, *args, seconds=1.0, is_warm=False, **kwargs):
    """The fastest of the calls that fit in about a second, after a first that is not counted."""
    times = [0.0] * is_warm
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        jax.block_until_ready(function(*args, **kwargs))
        times.append(time.perf_counter() - start)
    return min(times[1:])


def megabytes(field="VmHWM"):
    """By default the peak, of this process alone. `getrusage` would start from its parent's."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
