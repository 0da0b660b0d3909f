"""DTW beside dtaidistance, aeon and tslearn, through the public calls, packing included.

python -m tests.benchmarks.warping [workload ...]

The peers run in float64. Pin the process to one core, or to two.
"""

import os
import sys
import time

import jax
import numpy as np
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw, dtw_ndim
from tslearn.metrics import cdist_dtw, dtw_path_from_metric

import ddhmc_jax as dd
from tests.benchmarks.harness import best_time, print_header, print_row

CORES = len(os.sched_getaffinity(0))


def walks(count, lengths, *frame):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(rng.integers(*lengths), *frame)).cumsum(0) for _ in range(count)]
    return [(one - one.mean(0)) / one.std(0) for one in series]


def euclidean(series, band=None, all_pairs=False):
    """The first series against the rest, or all pairs."""
    queries, references = (series, series) if all_pairs else (series[:1], series[1:])
    library = dtw if series[0].ndim == 1 else dtw_ndim
    options = {
        "window": band and band + 1,
        "parallel": CORES > 1,
        "compact": True,
        "block": None if all_pairs else ((0, 1), (1, len(series))),
    }
    channels_first = [one.reshape(len(one), -1).T.copy() for one in series]
    sides = (channels_first,) if all_pairs else (channels_first[:1], channels_first[1:])
    window = band and band / len(series[0])
    peers = {
        "dtaidistance": lambda: library.distance_matrix_fast(series, **options),
        "aeon": lambda: dtw_pairwise_distance(*sides, window=window, n_jobs=CORES),
        "tslearn": lambda: cdist_dtw(queries, references, sakoe_chiba_radius=band),
    }
    if all_pairs:
        del peers["tslearn"]
        return lambda: np.asarray(dd.dtw_matrix(series, band=band))[
            np.triu_indices(len(series), 1)
        ], peers
    if len(references) == 1:
        peers["dtaidistance"] = lambda: library.distance_fast(*series, window=options["window"])
        return lambda: dd.dtw(*series, band=band), peers
    return lambda: dd.dtw_matrix(queries, references, band=band), peers


def kendall():
    series = walks(201, (40, 151), 64, 2)

    def by_tslearn():
        shapes = [one @ [1, 1j] for one in series]
        shapes = [z - z.mean(1, keepdims=True) for z in shapes]
        query, *rest = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in shapes)
        costs = (np.arccos(np.abs(query @ w.conj().T).clip(max=1)) for w in rest)
        return [dtw_path_from_metric(cost, metric="precomputed")[1] for cost in costs]

    return lambda: dd.dtw_matrix(series[:1], series[1:], cost="kendall"), {"tslearn": by_tslearn}


WORKLOADS = {
    "univariate": lambda: euclidean(np.array(walks(1000, (150, 151)))),
    "band": lambda: euclidean(np.array(walks(1000, (150, 151))), 15),
    "list": lambda: euclidean(walks(1000, (100, 200))),
    "all_pairs": lambda: euclidean(np.array(walks(400, (100, 101))), all_pairs=True),
    "long_series": lambda: euclidean(np.array(walks(101, (2000, 2001)))),
    "long_pair": lambda: euclidean(walks(2, (5000, 5001))),
    "long_band": lambda: euclidean(walks(2, (5000, 5001)), 500),
    "short_pair": lambda: euclidean(walks(2, (100, 101))),
    "32_channels": lambda: euclidean(walks(201, (40, 151), 32)),
    "64_channels": lambda: euclidean(walks(201, (40, 151), 64)),
    "kendall": kendall,
}

if __name__ == "__main__":
    columns = "ms", "Speed-up", "Error"
    print_header(
        "Workload", "Fastest peer", "ms", *columns, "float32, ms", *columns[1:], "First call, s"
    )
    for name in sys.argv[1:] or WORKLOADS:
        ours, peers = WORKLOADS[name]()
        times = {peer: best_time(call) for peer, call in peers.items()}
        fastest, cells = min(times, key=times.get), []
        expected = [np.ravel(call()) for peer, call in peers.items() if peer != "aeon"]
        for x64 in (True, False):
            with jax.enable_x64(x64):
                start = time.perf_counter()
                found = np.ravel(ours())
                first, seconds = time.perf_counter() - start, best_time(ours)
            error = np.abs(found / np.array(expected) - 1).max()
            cells += [1e3 * seconds, times[fastest] / seconds, f"{error:.0e}"]
        print_row(name, fastest, 1e3 * times[fastest], *cells, first)
