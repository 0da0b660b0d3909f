"""The linear system and its sparse input, against a dense calculation and Clarabel."""

import jax
import numpy as np
import pytest
from scipy import optimize

import ddhmc_jax as dd
from tests.problems.spikes import by_clarabel, certificate, planted, quadratic_program


def test_simulation_and_its_edits():
    system, u, _ = planted(60)
    x0 = np.arange(10.0)
    powers = [system.C @ np.linalg.matrix_power(system.A, t) for t in range(60)]
    driven = [sum(powers[t - 1 - s] @ system.B * u[s] for s in range(t)) for t in range(1, 60)]
    expected = np.vstack([np.zeros(9), driven]) + np.array(powers) @ x0
    np.testing.assert_allclose(system.simulate(u, x0), expected, atol=1e-9)
    np.testing.assert_allclose(system.impulse_response(60), np.array(powers) @ system.B, atol=1e-9)
    np.testing.assert_allclose(system.scaled(2).simulate(u, x0), 2 * expected, atol=1e-9)
    np.testing.assert_allclose(jax.jit(dd.LDS.simulate)(system, u, x0), expected, atol=1e-2)


@pytest.mark.parametrize("kind", ["easy", "hard", "boxed", "gaps", "repeated poles"])
def test_the_optimum_is_clarabels(kind):
    system, u, y = planted(250, hard=kind == "hard")
    weights = np.random.default_rng(1).uniform(0.5, 2, 250)
    if kind == "boxed":
        y = 3 * y
    if kind == "gaps":
        y[40:60], y[::7, 2] = np.nan, np.nan
    if kind == "repeated poles":
        system = dd.LDS(0.9 * np.eye(3) + np.eye(3, k=1), [0, 0, 1], [1, 0, 0])
        y = system.simulate(u) + y[:, :1] / 100
    found = dd.deconvolve(y, system, 10.0, bound=1.0, baseline=0.0, weights=weights, tolerance=1e-9)
    reference = by_clarabel(quadratic_program(system, y, 10 * weights))
    objective, gap = certificate(system, y, 10 * weights, found.u)
    assert objective == pytest.approx(certificate(system, y, 10 * weights, reference)[0], rel=1e-7)
    assert found.objective == pytest.approx(objective) and max(gap, found.gap) < 2e-9
    np.testing.assert_allclose(found.u, reference, atol=1e-3)
    np.testing.assert_allclose(found.reconstruction, system.simulate(found.u), atol=1e-8)
    assert np.mean((found.u == 0) == (np.abs(reference) < 1e-6)) > 0.97 and (
        kind != "boxed" or np.abs(found.u).max() == 1
    )
    assert certificate(system, y, 10 * weights, 0.99 * found.u)[1] > 1e-4


def test_reweighting_units_and_a_first_state():
    system, u, y = planted(250)
    plain, sparser = (dd.deconvolve(y, system, reweightings=count).u for count in (0, 3))
    assert np.count_nonzero(sparser) < np.count_nonzero(plain)
    assert np.abs(sparser - u).sum() < np.abs(plain - u).sum()
    np.testing.assert_allclose(dd.deconvolve(y / 1e6, system.scaled(1e-6)).u, plain, atol=1e-6)
    x0 = np.ones(10)
    moved = y + system.simulate(0 * u, x0)
    np.testing.assert_allclose(dd.deconvolve(moved, system, x0=x0).u, plain, atol=1e-6)
    assert not dd.deconvolve(0 * y, system).u.any()


def test_under_jit_and_vmap_without_float64():
    system, _, y = planted(100, order=4, channels=2)
    both = jax.jit(jax.vmap(lambda y: dd.deconvolve(y, system, 10.0).u))(np.stack([y, y * np.nan]))
    np.testing.assert_allclose(both[0], dd.deconvolve(y, system, 10.0).u, atol=1e-4)
    assert np.isnan(both[1]).all() and not jax.config.jax_enable_x64


def test_a_long_series_with_tiny_noise():
    system, u, _ = planted(10_000)
    y = system.simulate(u).astype(np.float32)
    np.testing.assert_allclose(
        dd.deconvolve(y, system, 1e-2, tolerance=1e-4).u[:-1], u[:-1], atol=1e-3
    )


def test_an_unstable_system_is_refused():
    with pytest.raises(ValueError, match=r"unstable.*1\.01"):
        dd.deconvolve(np.ones(9), dd.LDS([[1.01]], [1], [1]))


@pytest.mark.parametrize("noise", [0.003, 0.12])
def test_default_penalties_do_not_fit_the_noise(noise):
    system, u = dd.LDS([[0.95]], [1], [1]), 0.8 * (np.arange(1000) % 100 == 50)
    y = np.random.default_rng(0).normal(system.simulate(u), noise)
    assert np.count_nonzero(dd.deconvolve(y, system).u) < 40
    np.testing.assert_array_equal(dd.deconvolve(y, system, reweightings=3).u != 0, u != 0)
    np.testing.assert_array_equal(dd.fit_sparse_lds(y + 20, 1).u != 0, u != 0)
    with pytest.warns(UserWarning, match="baseline"):
        dd.deconvolve(y + 20, system, bound=1.0, baseline=0.0)


@pytest.mark.quick
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("height", "level"), [(20.0, 0.0), (0.8, 0.2), (3e3, 1e5), (1e-6, -1.0)])
def test_spikes_of_any_size_on_any_baseline(height, level, nonnegative):
    system, u = dd.LDS([[0.95]], [1], [1]), height * (np.arange(600) % 200 == 50)
    y = np.random.default_rng(0).normal(system.simulate(u) + level, 0.01 * height)
    for rounds, most in ((0, 9), (3, 3)):
        found = dd.deconvolve(y, system, nonnegative=nonnegative, reweightings=rounds)
        assert np.count_nonzero(found.u) <= most and abs(found.baseline - level) < 0.01 * height
        np.testing.assert_allclose(found.u, u, atol=0.05 * height)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("bound", "nonnegative"), [(None, False), (None, True), (2.0, True)])
def test_the_gap_covers_the_baseline_and_the_bounds(bound, nonnegative, gaps):
    system, _, y = planted(80, order=4, channels=5)
    y = 4 * y + np.arange(5.0)
    y[::7, 2] = np.nan if gaps else y[::7, 2]
    seen = ~np.isnan(y.ravel())
    effects = np.stack([system.simulate(unit).ravel() for unit in np.eye(80)], axis=1)
    design = np.hstack([effects, -effects, np.tile(np.eye(5), (80, 1))])[seen]
    prices = np.repeat([10.0, 0.0], [160, 5])

    def objective(v):
        residual = design @ v - y.ravel()[seen]
        return residual @ residual + prices @ v, 2 * design.T @ residual + prices

    limits = [(0, bound)] * 80 + [(0, 0 if nonnegative else bound)] * 80 + [(None, None)] * 5
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 50_000, "maxfun": 10**5}
    best = optimize.minimize(objective, np.zeros(165), jac=True, bounds=limits, options=options).fun
    found = dd.deconvolve(y, system, 10.0, bound=bound, nonnegative=nonnegative, tolerance=1e-8)
    reached = objective(np.r_[found.u.clip(0), -found.u.clip(max=0), found.baseline])[0]
    assert found.objective == pytest.approx(reached) and found.gap < 1e-8
    assert reached == pytest.approx(best, rel=1e-6) and reached * (1 - found.gap) <= best + 1e-9
    assert np.all((found.u >= (0 if nonnegative else -np.inf)) & (found.u <= (bound or np.inf)))
