"""Every public feature on a small and a large made-up input, beside a peer or a plain baseline.

python -m tests.benchmarks.overview [word ...]

Each side of a row is a fresh process. Memory is the growth of its peak over the first call.
A later call of a sampler is a whole new run on the same model, with a new key.
"""

import contextlib
import io
import pickle
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

import ddhmc_jax as dd
from tests.benchmarks.harness import best_time, in_fresh_process, megabytes, print_header, print_row
from tests.benchmarks.large_jobs import gestures, regression
from tests.problems import motion_files, spikes
from tests.problems import plain_features as plain
from tests.problems.galleries import gesture
from tests.problems.walkers import walker

rng = np.random.default_rng(7)
folder = tempfile.TemporaryDirectory()


def runs(kernel, method="vectorized", run=MCMC.run):
    settings = {"num_chains": 4, "chain_method": method, "progress_bar": False}
    mcmc, seeds = MCMC(kernel, num_warmup=500, num_samples=1000, **settings), iter(range(10**6))

    def again():
        # NumPyro's NUTS wraps itself in another vmap at each vectorized run, and then fails.
        if isinstance(kernel, NUTS) and method == "vectorized":
            kernel.__init__(kernel.model)
        run(mcmc, jax.random.key(next(seeds)))
        return mcmc.get_samples()

    return again


def numpyro_kernel(method, rows):
    model = regression(rows, 4 + rows // 500)
    return runs(dd.DDHMC(model), method), "NUTS", runs(NUTS(model), method)


def to_disk(rows):
    model = regression(rows, 4 + rows // 500)

    def run(mcmc, key):
        dd.run_to_disk(mcmc, tempfile.mkdtemp(dir=folder.name), key)

    return runs(dd.DDHMC(model), dd.spread, run), "in memory", runs(dd.DDHMC(model), dd.spread)


def blackjax_kernel(rows):
    import blackjax
    from numpyro.infer.util import log_density

    model, start = regression(rows, 4 + rows // 500), {"b": np.zeros(4 + rows // 500, np.float32)}

    def logdensity(position):
        return log_density(model, (), {}, position)[0]

    def chain(algorithm, warmup, key):
        (state, tuned), _ = warmup.run(key, start, 500)
        return blackjax.util.run_inference_algorithm(
            key, algorithm(logdensity, **tuned), 4000, state
        )[0]

    own = jax.jit(lambda table, key: chain(dd.ddhmc, dd.ddhmc_adaptation(logdensity, table), key))
    peer = jax.jit(
        partial(chain, blackjax.nuts, blackjax.window_adaptation(blackjax.nuts, logdensity))
    )
    key = jax.random.key(0)
    return lambda: own(dd.find_proposal(key, logdensity, start), key), "NUTS", lambda: peer(key)


def after_a_run(function, rows):
    (
        mcmc := MCMC(
            dd.DDHMC(regression(rows, 8)), num_warmup=300, num_samples=4000, progress_bar=False
        )
    ).run(jax.random.key(0))
    return lambda: function(mcmc), "print_summary", quietly(mcmc.print_summary)


def quietly(function):
    def call():
        with contextlib.redirect_stdout(io.StringIO()):
            function()

    return call


def clip_kernel(kernel, count):
    gallery, query = dd.Gallery(*gestures(count)), gesture("wave", 10**6)
    model = dd.clip_model(query, gallery)
    return (
        runs(kernel(model, query, gallery), dd.spread),
        "DiscreteHMCGibbs",
        runs(DiscreteHMCGibbs(NUTS(model)), dd.spread),
    )


def plain_distances(query, clips):
    from dtaidistance import dtw_ndim

    sides = (
        [c.positions.reshape(len(c), -1) for c in (query, *clips)],
        [np.sqrt(plain.plain_kinetic(c.positions)) for c in (query, *clips)],
    )
    options = {"block": ((0, 1), (1, len(clips) + 1)), "compact": True, "parallel": False}
    return lambda: [dtw_ndim.distance_matrix_fast(side, **options) for side in sides]


def building(count):
    clips, labels = gestures(count)

    def by_numpy():
        return [plain.plain_kinetic(clip.positions) for clip in clips]

    return lambda: dd.Gallery(clips, labels), "NumPy's HES alone", by_numpy


def recognising(count):
    (clips, labels), query = gestures(count), gesture("wave", 10**6)
    gallery = dd.Gallery(clips, labels)
    return (
        lambda: dd.recognize(query[:], gallery),
        "dtaidistance, plain DTW",
        plain_distances(query, clips),
    )


def storing(count):
    gallery, path = dd.Gallery(*gestures(count)), Path(folder.name, "gallery")
    kept = gallery.contents()
    return (
        lambda: dd.save(gallery, path) or len(dd.load(path)),
        "pickle",
        lambda: path.write_bytes(pickle.dumps(kept)) and len(pickle.loads(path.read_bytes())),
    )


def reading_bvh(frames):
    text = motion_files.bvh_text(frames=frames)
    (path := Path(folder.name, "a.bvh")).write_text(text)
    return (
        lambda: dd.read(path),
        "pandas, numbers alone",
        lambda: pd.read_csv(path, sep=" ", skiprows=len(text.splitlines()) - frames),
    )


def reading_table(frames):
    table = pd.DataFrame(rng.normal(size=(10 * frames, 2)).round(3), columns=["x", "y"])
    table["frame"], table["id"] = np.divmod(np.arange(10 * frames), 10)
    table.to_csv(path := Path(folder.name, "a.csv"), index=False)
    return (
        lambda: dd.read(path, 30),
        "pandas, pivoted",
        lambda: pd.read_csv(path).pivot(index="frame", columns="id").size,
    )


def mechanics(function, frames):
    positions = rng.normal(size=(frames, 31, 3)).cumsum(0)
    return (
        lambda: function(positions, 120),
        "NumPy",
        lambda: 7200 * np.einsum("tkd,tkd->tk", *[np.gradient(positions, axis=0)] * 2),
    )


def silhouettes(function, baseline, frames):
    masks = np.resize(walker(), (frames, 64, 112))
    return lambda: function(masks), "NumPy", lambda: baseline(masks)


def plain_mhi(masks):
    history = np.zeros(masks.shape[1:], np.int32)
    for frame in range(1, len(masks)):
        history[masks[frame] != masks[frame - 1]] = frame
    return history


def gradients(count):
    from skimage.feature import hog

    frames = rng.random((count, 32, 32))
    return (
        lambda: dd.hog(frames),
        "scikit-image",
        lambda: [hog(f, cells_per_block=(2, 2)) for f in frames],
    )


def warping(function, frames):
    from dtaidistance import dtw

    a, b = rng.normal(size=(2, frames)).cumsum(1)
    peer = dtw.distance_fast if function is dd.dtw else dtw.warping_path_fast
    return lambda: function(a, b), "dtaidistance", lambda: peer(a, b)


def all_pairs(count):
    from dtaidistance import dtw

    series = rng.normal(size=(count, 120)).cumsum(1)
    return (
        lambda: dd.dtw_matrix(series),
        "dtaidistance",
        lambda: dtw.distance_matrix_fast(series, parallel=False),
    )


def simulating(frames):
    system, u, _ = spikes.planted(frames, 7)
    matrices = system.A, system.B[:, None], system.C, np.zeros((9, 1)), 1
    return lambda: system.simulate(u), "SciPy", lambda: scipy.signal.dlsim(matrices, u)


def deconvolving(frames):
    system, _, y = spikes.planted(frames, 7)
    program = spikes.quadratic_program(system, y, 100.0)
    return (
        lambda: dd.deconvolve(y, system, 100.0, bound=1.0, baseline=0.0),
        "Clarabel",
        lambda: spikes.by_clarabel(program, 1e-7),
    )


def fitting(frames):
    y = spikes.planted(frames, 7)[2]
    return (
        lambda: dd.fit_sparse_lds(y).u,
        "the paper's method",
        lambda: dd.fit_sparse_lds(y, method="paper").u,
    )


def segmenting(frames):
    import ruptures

    y = rng.normal(size=(frames, 30)) * np.repeat(rng.uniform(1, 5, (frames // 600, 30)), 600, 0)

    def by_ruptures():
        blocks = np.log(np.abs(np.gradient(y, axis=0)).reshape(-1, 12, 30).mean(1))
        return ruptures.KernelCPD("rbf", min_size=10).fit_predict(blocks, pen=5)

    return lambda: dd.segment(y, 120).labels, "ruptures, cuts alone", by_ruptures


FEATURES = {
    "DDHMC, vectorized; rows": (partial(numpyro_kernel, "vectorized"), 100, 10_000),
    "DDHMC, spread; rows": (partial(numpyro_kernel, dd.spread), 100, 10_000),
    "ddhmc; rows": (blackjax_kernel, 100, 10_000),
    "run_to_disk; rows": (to_disk, 100, 10_000),
    "mode_summary; rows": (partial(after_a_run, lambda m: dd.mode_summary(m).verdict), 100, 10_000),
    "log_evidence; rows": (partial(after_a_run, dd.log_evidence), 100, 10_000),
    "DDHMCShape; clips": (partial(clip_kernel, dd.DDHMCShape), 30, 1000),
    "DDHMCMotion; clips": (partial(clip_kernel, dd.DDHMCMotion), 30, 1000),
    "Gallery; clips": (building, 30, 3000),
    "recognize; clips": (recognising, 30, 3000),
    "save and load; clips": (storing, 30, 3000),
    "read, BVH; frames": (reading_bvh, 300, 100_000),
    "read, table; frames": (reading_table, 100, 50_000),
    "hes; frames": (partial(mechanics, dd.hes), 100, 100_000),
    "action; frames": (partial(mechanics, dd.action), 100, 100_000),
    "landmarks; frames": (partial(silhouettes, dd.landmarks, plain.plain_outline), 40, 4000),
    "gai; frames": (
        partial(silhouettes, dd.gai, lambda m: plain.plain_gai(plain.plain_outline(m))),
        40,
        4000,
    ),
    "gei; frames": (
        partial(silhouettes, dd.gei, lambda m: plain.plain_gei(m, plain.plain_outline(m))),
        40,
        4000,
    ),
    "mhi; frames": (partial(silhouettes, dd.mhi, plain_mhi), 40, 4000),
    "hog; frames": (gradients, 40, 4000),
    "dtw; frames": (partial(warping, dd.dtw), 120, 8000),
    "dtw_path; frames": (partial(warping, dd.dtw_path), 120, 4000),
    "dtw_matrix; series": (all_pairs, 12, 600),
    "simulate; frames": (simulating, 300, 100_000),
    "deconvolve; frames": (deconvolving, 300, 20_000),
    "fit_sparse_lds; frames": (fitting, 300, 20_000),
    "segment; frames": (segmenting, 3000, 120_000),
}


def one_side(name, size, is_own):
    own, peer_name, peer = FEATURES[name][0](size)
    call, before, start = own if is_own else peer, megabytes(), time.perf_counter()
    jax.block_until_ready(call())
    first, memory = time.perf_counter() - start, megabytes() - before
    return peer_name, first, 1e3 * best_time(call, seconds=0.5, is_warm=True), memory


if __name__ == "__main__":
    costs = "First, s", "Later, ms", "MB"
    print_header("Feature", "Size", *costs, "Beside", *costs, "Speed-up, later")
    for name, (_, *sizes) in FEATURES.items():
        for size in sizes if any(word in name for word in sys.argv[1:] or [""]) else ():
            own, peer = (in_fresh_process(one_side, name, size, side) for side in (True, False))
            print_row(name, size, *own[1:], *peer, peer[2] / own[2])
