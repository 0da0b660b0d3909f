"""The parts of the transition, each against an exact answer."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from ddhmc_jax._jax.control import open_uniforms
from ddhmc_jax.adaptation.metric import Moments, fit_gaussian
from ddhmc_jax.mcmc import gibbs as sweeps
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.discrete import DiscreteLogistic, Group
from ddhmc_jax.mcmc.integrators import Half, Path, split_move
from ddhmc_jax.mcmc.nuts import NUM_UNIFORMS, nuts_move
from ddhmc_jax.mcmc.transports import diagonal
from tests.test_invariance import logdensity, poor_mixture

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)


@pytest.mark.parametrize("step_size", [0.3, 0.9])
def test_nuts_leaves_a_skewed_target_invariant(step_size):
    """The log of a gamma variable, at two scales, so that trees stop at all depths."""
    count, scales = 25_000, np.array([1.0, 4.0])
    x = np.log(np.random.default_rng(0).gamma(1.5, size=(count, 2))) * scales
    target = Layout(x[0]).flatten(lambda x: 1.5 * x / scales - jnp.exp(x / scales))
    transport = diagonal(jnp.zeros(2), jnp.ones(2))

    def chain(start):
        def step(point, key):
            momentum = jax.random.normal(jax.random.fold_in(key, 99), (2,))
            uniforms = open_uniforms(key, NUM_UNIFORMS, jnp.float32)
            move = nuts_move(target, transport, jnp.float32(step_size), point, momentum, uniforms)
            return move.point, None

        point = target.point(start[1], jnp.zeros(0, jnp.int32))
        return jax.lax.scan(step, point, jax.random.split(start[0], 4))[0].x

    end = jax.jit(lambda *a: jax.lax.map(chain, a))(jax.random.split(jax.random.key(0), count), x)
    for before, after, scale in zip(x.T, np.asarray(end).T, scales, strict=True):
        assert stats.kstest(np.exp(after / scale), stats.gamma(1.5).cdf).pvalue > 1e-4
        assert abs(np.corrcoef(before, after)[0, 1]) < 0.5


def test_a_faded_jump_is_undone_by_its_reverse(float64):
    """The energy gives the final momentum's length; its direction follows from a derivative."""
    transports = poor_mixture(discrete=True).transports
    target = Layout((np.zeros(2), np.zeros(1, int))).flatten(logdensity)
    legs = [
        Half(jnp.int32(k), jnp.int32(points), jnp.float64(step), jnp.array([d], jnp.int32))
        for k, points, step, d in ((1, 3, 0.3, 0), (2, 6, 0.2, 3))
    ]
    start, momentum = target.point(jnp.array([-1.0, 0.5]), legs[0].d), jnp.array([0.3, -0.8])
    forth = split_move(target, transports, Path(*legs, jnp.bool_(True)), start, momentum)

    @jax.jit
    def back(p):
        return split_move(target, transports, Path(*legs[::-1], jnp.bool_(True)), forth.point, p)

    p = jnp.zeros(2)
    for _ in range(20):
        p -= jnp.linalg.solve(jax.jacfwd(lambda p: back(p).point.x)(p), back(p).point.x - start.x)
    np.testing.assert_allclose(back(p).log_ratio, -forth.log_ratio, atol=1e-8)
    np.testing.assert_allclose(p @ p / 2, forth.energy + forth.point.logdensity, atol=1e-8)


COUPLED = np.random.default_rng(1).normal(size=(3, 3, 3))


def sweep_p_value(scheme):
    """Three coupled entries, which two of the schemes are wrongly told are independent."""

    def terms(d):
        inside = jnp.where((d >= 0) & (d < 3), 0, -jnp.inf)
        return inside + jnp.asarray(COUPLED)[jnp.arange(3), d, jnp.roll(d, 1)]

    values = np.array(list(itertools.product(range(3), repeat=3)), np.int32)
    exact = special.softmax(np.asarray(jax.vmap(terms)(values).sum(1), float))
    starts = np.random.default_rng(0).choice(values, 20_000, p=exact)
    plan = (None, None) if scheme == "one at a time" else (jnp.zeros(3, int), jnp.arange(3)[None])
    groups = (Group(jnp.arange(3), jnp.zeros(3, int), jnp.full(3, 2.0), *plan),)
    sizes, target = (None if scheme == "side by side" else 3,), Layout(values[0]).flatten(terms)

    def chain(key, d):
        def step(d, key):
            x, uniforms = jnp.zeros(0), open_uniforms(key, 12, jnp.float32)
            return sweeps.sweep(target, groups, sizes, x, d, target.logdensity(x, d), uniforms).d, 0

        return jax.lax.scan(step, d, jax.random.split(key, 10))[0]

    end = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), len(starts)), starts)
    assert np.any(end != starts, axis=1).mean() > 0.5
    return stats.chisquare(np.bincount(end @ np.array([9, 3, 1]), minlength=27), exact * len(end))[
        1
    ]


@pytest.mark.parametrize("scheme", ["one at a time", "enumerated", "side by side"])
def test_a_sweep_is_exact_even_with_a_wrong_plan(scheme):
    assert sweep_p_value(scheme) > 1e-4


@pytest.mark.parametrize("scheme", ["enumerated", "side by side"])
def test_a_sweep_that_trusts_the_plan_is_caught(scheme, monkeypatch):
    monkeypatch.setattr(sweeps._Update, "settle", lambda self, old, new, *_: new)
    assert sweep_p_value(scheme) < 1e-6


@quick
@given(st.floats(-50, 50), st.floats(0.1, 30))
def test_a_count_law_is_normalised_and_drawn_as_scored(center, scale):
    distribution, values = (
        DiscreteLogistic(np.array([center]), np.array([scale])),
        np.arange(-2000, 2000),
    )
    probabilities = np.exp(distribution.log_prob(values))
    np.testing.assert_allclose(probabilities.sum(), 1)
    draws = distribution.draw((np.arange(5000) + 0.5) / 5000)
    np.testing.assert_allclose(
        np.bincount(draws + 2000, minlength=4000) / 5000, probabilities, atol=5e-4
    )


@quick
@given(st.integers(1, 6), st.integers(0, 1000))
def test_matching_recovers_a_gaussian_from_points_that_are_not_its_draws(dim, seed):
    rng = np.random.default_rng(seed)
    mean, scale = rng.normal(size=dim), np.eye(dim) + 0.3 * np.tril(rng.normal(size=(dim, dim)), -1)
    z = rng.uniform(size=(3 * dim + 2, dim))
    gradients = np.linalg.solve(scale @ scale.T, (mean - z).T).T
    joint = np.cov(z.T, gradients.T)
    spreads = joint[:dim, :dim], joint[dim:, dim:], np.diag(joint[:dim, dim:])
    match = fit_gaussian(Moments(len(z), z.mean(0), gradients.mean(0), *spreads), ridge=0.0)
    np.testing.assert_allclose(match.transport.center, mean, atol=1e-5)
    np.testing.assert_allclose(
        match.transport.scale @ match.transport.scale.T, scale @ scale.T, atol=1e-5
    )
    assert match.non_gaussianity < 1e-6
