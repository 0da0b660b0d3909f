"""Blind identification, and the posterior of spikes."""

import numpy as np
import pytest
from scipy import special, stats

import ddhmc_jax as dd
from tests.helpers import assert_mean, draws_of, sample
from tests.problems.data import needs_data
from tests.problems.galleries import hdm05
from tests.problems.spikes import best_correlation, planted


def test_planted_inputs_are_recovered():
    correlations = []
    for seed in range(10):
        _, u, y = planted(1000, seed)
        fit = dd.fit_sparse_lds(y)
        assert fit.system.spectral_radius < 1 and np.abs(fit.u).max() <= 1
        np.testing.assert_allclose(fit.synthesize(), fit.reconstruction, atol=1e-6)
        correlations.append(best_correlation(fit.u, u))
    assert sorted(correlations)[1] > 0.95
    assert best_correlation(dd.fit_sparse_lds(y, method="paper").u, u) < 0.95


def test_units_constant_channels_wraps_and_gaps():
    _, u, y = planted(1000)
    fit = dd.fit_sparse_lds(y)
    np.testing.assert_allclose(dd.fit_sparse_lds(np.radians(y)).u, fit.u, atol=1e-4)
    wrapped = y % 360
    with pytest.raises(ValueError, match="period=360"):
        dd.fit_sparse_lds(wrapped / 1.0)
    np.testing.assert_allclose(dd.fit_sparse_lds(wrapped, period=360).u, fit.u, atol=1e-4)
    y[:, 0], y[300:310] = 7.0, np.nan
    fit = dd.fit_sparse_lds(y)
    np.testing.assert_allclose(fit.reconstruction[:, 0], 7)
    assert best_correlation(fit.u, u) > 0.9
    with pytest.raises(ValueError, match="20 whole frames, but order 10 needs 34"):
        dd.fit_sparse_lds(y[:20])


def test_order_bound_and_sharing():
    _, u, y = planted(1000, order=4)
    assert dd.fit_sparse_lds(y, None).system.order == 4
    bounded = dd.fit_sparse_lds(y, 4, response_bound=500.0)
    assert np.abs(bounded.system.impulse_response(999)).sum() <= 500 + 1e-6
    first, second = dd.fit_sparse_lds([y[:500], y[500:]], 4)
    assert first.system is second.system
    assert best_correlation(np.append(first.u, second.u), u) > 0.8


def test_growing_data_give_a_stable_system():
    y = np.exp(np.linspace(0, 5, 200))
    assert dd.fit_sparse_lds(y, 2).system.spectral_radius < 1


@needs_data
def test_real_bodies():
    fits = [dd.fit_body(clip) for clip in hdm05()[0][::40]]
    assert all(len(fit.parts) == 7 for fit in fits)
    assert np.mean([fit.error for fit in fits]) < 1.0
    assert np.mean([fit.zeros for fit in fits]) > 0.7


def test_two_overlapping_spikes_against_quadrature():
    """The sizes are Gaussian given the times, so only those need a grid."""
    system, frames, noise = dd.LDS([[0.8, -0.3], [0.3, 0.8]], [1, 0], [0, 8]), 24, 0.3
    u = np.zeros(frames)
    u[[6, 9]] = 0.6, 0.4
    y = system.simulate(u).ravel() + np.random.default_rng(0).normal(0, noise, frames)
    grid = (np.arange(460) + 0.5) / 20
    shares = np.maximum(1 - np.abs(np.arange(frames) - grid[:, None]), 0)
    responses = np.array([system.simulate(share).ravel() for share in shares])
    pairs = np.transpose(np.triu_indices(len(grid)))
    design = responses[pairs]
    precision = design @ design.swapaxes(1, 2) / noise**2 + np.eye(2) / 0.5**2
    pull = design @ y / noise**2
    sizes = np.linalg.solve(precision, pull[..., None])[..., 0]
    log_weights = (np.sum(pull * sizes, 1) - np.linalg.slogdet(precision)[1]) / 2
    weights = special.softmax(log_weights - np.log(2) * (pairs[:, 0] == pairs[:, 1]))

    mcmc = sample(dd.DDHMC(*dd.spike_model(y, system, 2, noise=noise)), draws=30_000)
    times = draws_of(mcmc, "time")
    assert_mean(times, weights @ grid[pairs])
    assert_mean(times**2, weights @ grid[pairs] ** 2)
    assert_mean(draws_of(mcmc, "size"), weights @ sizes)
    assert stats.pearsonr(*draws_of(mcmc, "size")[0].T).statistic < -0.2
