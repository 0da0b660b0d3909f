"""Systems driven by planted spikes, and the deconvolution as a sparse quadratic program."""

import numpy as np
from scipy import linalg, sparse

import ddhmc_jax as dd


def planted(frames, seed=0, hard=False, order=10, channels=9):
    """Lightly damped modes of 0.3 to 4 Hz at 120 Hz; 5% spikes; output of rms 20; noise 1.

    A hard system has CB = 0, so that a spike does not show in the next frame.
    """
    rng = np.random.default_rng(seed)
    radii, turns = (
        rng.uniform(0.97, 0.995, order // 2),
        rng.uniform(0.3, 4, order // 2) * np.pi / 60,
    )
    blocks = (
        [[np.cos(w), -np.sin(w)], [np.sin(w), np.cos(w)]] * r
        for r, w in zip(radii[:, None], turns, strict=True)
    )
    A, B, C = linalg.block_diag(*blocks), rng.normal(size=order), rng.normal(size=(channels, order))
    if hard:
        C -= np.outer(C @ B, B) / (B @ B)
    u = rng.uniform(-1, 1, frames) * (rng.random(frames) < 0.05)
    system = dd.LDS(A, B, C)
    system = system.scaled(20 / system.simulate(u).std())
    return system, u, system.simulate(u) + rng.normal(size=(frames, channels))


def best_correlation(found, u):
    """Over sign, and shifts of a few frames."""
    return max(abs(np.corrcoef(np.roll(found, shift), u)[0, 1]) for shift in range(-3, 4))


def quadratic_program(system, y, cost):
    """P, q, the equalities and the box, over the states and the input's two signs."""
    frames, order, seen = len(y), system.order, ~np.isnan(y)
    outputs = sparse.kron(sparse.eye(frames), system.C, "csr")[seen.ravel()]
    P = sparse.block_diag([2 * outputs.T @ outputs, sparse.csr_array((2 * frames, 2 * frames))])
    q = np.concatenate([-2 * outputs.T @ y[seen], *[np.broadcast_to(cost, frames)] * 2])
    delay = sparse.eye(frames, k=-1)
    drive = sparse.kron(delay, system.B[:, None])
    steps = sparse.eye(frames * order) - sparse.kron(delay, sparse.csr_array(system.A), "csr")
    box = sparse.eye(2 * frames, len(q), k=frames * order)
    return sparse.triu(P, format="csc"), q, sparse.hstack([steps, -drive, drive]), box


def by_clarabel(program, tolerance=1e-10):
    import clarabel

    P, q, equalities, box = program
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, tolerance, tolerance
    settings.iterative_refinement_enable = tolerance < 1e-9
    rows, width = equalities.shape[0], box.shape[0]
    cones = [clarabel.ZeroConeT(rows), clarabel.NonnegativeConeT(2 * width)]
    constraints = sparse.vstack([equalities, -box, box], "csc")
    bounds = np.repeat([0.0, 0.0, 1.0], [rows, width, width])
    found = clarabel.DefaultSolver(P, q, constraints, bounds, cones, settings).solve()
    return np.subtract(*np.split(np.array(found.x)[rows:], 2))


def certificate(system, y, cost, u):
    """The objective and the relative duality gap, by FFT, apart from the library's own."""
    from scipy.signal import fftconvolve

    h = np.vstack([np.zeros((1, y.shape[1])), system.impulse_response(len(y) - 1)])
    residual = np.nan_to_num(fftconvolve(h, u[:, None], axes=0)[: len(y)] - y)
    gradient = 2 * fftconvolve(residual[::-1], h, axes=0)[: len(y)].sum(1)[::-1]
    objective = np.sum(residual**2) + np.sum(cost * np.abs(u))
    gap = np.sum(cost * np.abs(u) + gradient * u + np.maximum(np.abs(gradient) - cost, 0))
    return objective, gap / objective
