"""Deconvolution beside Clarabel and OSQP; fits, segments and classes beside their controls.

python -m tests.benchmarks.spikes [solvers | calcium | planted | bodies | segments | classes]
"""

import sys
import time
from functools import partial

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics.cluster import contingency_matrix

import ddhmc_jax as dd
from ddhmc_jax.recognition.body import GLOBAL, body_parts
from tests.benchmarks.harness import (
    best_time,
    in_fresh_process,
    megabytes,
    print_header,
    print_row,
)
from tests.problems import spikes
from tests.problems.galleries import cmu86, hdm05, matched_share

PENALTY, GAP = 10.0, 1e-6


def by_osqp(program, tolerance):
    import osqp

    P, q, equalities, box = program
    rows, solver = equalities.shape[0], osqp.OSQP()
    upper = np.repeat([0.0, 1.0], [rows, box.shape[0]])
    constraints = sparse.csc_matrix(sparse.vstack([equalities, box]))
    settings = {"eps_abs": tolerance, "eps_rel": tolerance, "max_iter": 10**6}
    settings["time_limit"] = len(upper) / 2e4  # About three times what Clarabel needs.
    solver.setup(
        sparse.csc_matrix(P),
        q,
        constraints,
        0 * upper,
        upper,
        polishing=True,
        verbose=False,
        **settings,
    )
    return np.subtract(*np.split(solver.solve().x[rows:], 2)).clip(-1, 1)


def time_to_gap(solver, system, y):
    """At the loosest tolerance that meets the certificate. Building the matrices is not counted."""
    program = spikes.quadratic_program(system, y, PENALTY)
    for tolerance in 10.0 ** -np.arange(4 if solver is by_osqp else 7, 13):
        start = time.perf_counter()
        u = solver(program, tolerance)
        seconds = time.perf_counter() - start
        if spikes.certificate(system, y, PENALTY, u)[1] <= GAP:
            return seconds
        if seconds > 12 * len(y) / 2e4:
            break
    return np.inf


def own_solve(frames, hard):
    system, _, y = spikes.planted(frames, hard=hard)
    before, start = megabytes(), time.perf_counter()
    u = dd.deconvolve(y, system, PENALTY, bound=1.0, baseline=0.0).u
    first, memory = time.perf_counter() - start, megabytes() - before
    assert spikes.certificate(system, y, PENALTY, u)[1] <= GAP
    return first, memory, best_time(dd.deconvolve, y, system, PENALTY, bound=1.0, baseline=0.0)


def solvers():
    print_header(
        "System", "Frames", "First call, s", "MB", "Later, s", "Clarabel", "OSQP", "Speed-up"
    )
    for hard in (False, True):
        for frames in (500, 5000, 50_000, 500_000):
            own, (system, _, y) = (
                in_fresh_process(own_solve, frames, hard),
                spikes.planted(frames, hard=hard),
            )
            peers = [
                time_to_gap(solver, system, y) if frames < 10**5 else np.nan
                for solver in (spikes.by_clarabel, by_osqp)
            ]
            print_row("hard" if hard else "easy", frames, *own, *peers, min(peers) / own[-1])


def calcium():
    """Poisson spikes at 30 Hz, in a camera's units. Both methods know only the decay."""
    from oasis.functions import deconvolve as oasis

    print_header("Decay", "Noise", "Correlation", "OASIS's", "ms", "OASIS, ms")
    for decay, noise in ((0.9, 0.1), (0.95, 0.3), (0.95, 0.6), (0.98, 0.3)):
        system, rows = dd.LDS([[decay]], [1], [1]), []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            u = rng.poisson(0.02, 5000).astype(float)
            y = 800 + 150 * (system.simulate(u)[:, 0] + rng.normal(0, noise, 5000))
            own = partial(dd.deconvolve, y, system, nonnegative=True)
            peer = partial(oasis, y, g=(decay,), penalty=1)
            rows.append([np.corrcoef(f, u[:-1])[0, 1] for f in (own().u[:-1], peer()[1][1:])])
        times = [1e3 * best_time(call, seconds=0.2) for call in (own, peer)]
        print_row(decay, noise, *np.mean(rows, 0), *times)


def planted():
    print_header("Systems", "Method", "Correlations")
    for hard in (False, True):
        for method in ("refined", "paper"):
            problems = (spikes.planted(1500, seed, hard) for seed in range(10, 20))
            found = [
                spikes.best_correlation(dd.fit_sparse_lds(y, method=method).u, u)
                for _, u, y in problems
            ]
            print_row("hard" if hard else "easy", method, np.sort(found).round(3))


def noise_driven_errors(y, rng):
    """Simulated, and 5 and 10 ahead. States are ten principal components of five frames."""
    y = y - y.mean(0)
    past = np.hstack([y[lag : len(y) - 4 + lag] for lag in range(5)])
    x, y = past @ linalg.svd(past, full_matrices=False)[2][:10].T, y[4:]
    A, C = linalg.lstsq(x[:-1], x[1:])[0], linalg.lstsq(x, y)[0]
    values, vectors = linalg.eig(A)
    A = (vectors * (values / np.maximum(np.abs(values), 1)) @ linalg.pinv(vectors)).real
    states = [x[0]]
    for noise in rng.multivariate_normal(0 * x[0], np.cov((x[1:] - x[:-1] @ A).T), len(x) - 1):
        states.append(states[-1] @ A + noise)
    ahead = (x[:-k] @ np.linalg.matrix_power(A, k) @ C - y[k:] for k in (5, 10))
    return [np.abs(error).mean(0) for error in (states @ C - y, *ahead, y)]


def bodies():
    clips, rng = hdm05()[0], np.random.default_rng(0)
    print_header("HDM05", "Degrees", "Zeros", "Size")
    for method in ("refined", "paper"):
        fits = [dd.fit_body(clip, method=method) for clip in clips]
        print_row(method, *np.mean([(fit.error, fit.zeros, fit.compression) for fit in fits], 0))
    errors = []
    for parts in map(body_parts, clips):
        limbs = [y[:, np.ptp(y, axis=0) > 1e-6] for name, y in parts.items() if name not in GLOBAL]
        errors.append(np.hstack([noise_driven_errors(y, rng) for y in limbs]).mean(1))
    for row in zip(("simulated", "5 ahead", "10 ahead", "mean"), np.mean(errors, 0), strict=True):
        print_row(*row)
    for trial in ("01", "09", "10"):
        clip = cmu86(trial)[0][:5000]
        print_row(f"{len(clip)} frames, s", best_time(dd.fit_body, clip))


def an_hour():
    angles = np.resize(cmu86("10")[0].angles, (3600 * 120, 59))
    angles += np.random.default_rng(0).normal(0, 0.1, angles.shape)
    start = time.perf_counter()
    dd.segment(angles, 120)
    return time.perf_counter() - start, megabytes()


def segments():
    scores = {}
    for trial in ("01", "09", "10"):
        clip, truth, passing = cmu86(trial)
        body, paper = dd.fit_body(clip), dd.fit_body(clip, method="paper")
        found = {
            "default": dd.segment(clip).labels,
            "speed, lossy": dd.segment(clip, method="lossy").labels,
            "spikes": dd.segment(body, 120, features="spikes").labels,
            "histograms": dd.segment(body, 120, features="histograms").labels,
            "the paper's": dd.segment(paper, 120, features="histograms", method="lossy").labels,
            "every 4 s": np.arange(len(clip)) // 480,
        }
        for name, labels in found.items():
            lenient = contingency_matrix(truth[~passing], labels[~passing]).max(0).sum()
            scores.setdefault(name, []).append(
                (matched_share(truth, labels), lenient / np.sum(~passing))
            )
    print_header("Method", "01", "09", "10", "One to one", "Lenient")
    for name, rows in scores.items():
        print_row(name, *np.transpose(rows)[0], *np.mean(rows, 0))
    print_header("Recording", "Seconds", "Peak MB")
    print_row("An hour at 120 fps", *in_fresh_process(an_hour))


def velocity_roots(clip):
    """The control: no linear system, only the limbs' smoothed angular velocities."""
    from scipy.ndimage import gaussian_filter1d

    angles = np.hstack([y for name, y in body_parts(clip).items() if name not in GLOBAL])
    velocity = gaussian_filter1d(angles, 6, axis=0, order=1, mode="nearest")[::8]
    return np.sign(velocity) * np.sqrt(np.abs(velocity))


def classes():
    clips, labels, actors = hdm05()
    control = dd.Pathway("velocity", velocity_roots, "sqeuclidean", ends="fixed")

    def by_gallery(pathway):
        return lambda known, asked: [
            found.label
            for found in dd.recognize(
                list(clips[asked]),
                dd.Gallery(clips[known], labels[known], actors[known], [pathway]),
            )
        ]

    def by_words(shared):
        return lambda known, asked: (
            dd.SpikeClassifier(shared=shared).fit(clips[known], labels[known]).predict(clips[asked])
        )

    print_header("Method", f"Right of {len(clips)}", "Share")
    for name, predict in {
        "spikes pathway": by_gallery("spikes"),
        "control": by_gallery(control),
        "words, shared systems": by_words(True),
        "words, a system a clip": by_words(False),
    }.items():
        right = sum(
            np.sum(predict(actors != a, actors == a) == labels[actors == a]) for a in set(actors)
        )
        print_row(name, right, right / len(clips))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (solvers, calcium, planted, bodies, segments, classes)}
    for name in sys.argv[1:] or parts:
        parts[name]()
