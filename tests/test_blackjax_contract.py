"""The BlackJAX layer, on pytree positions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.util import run_inference_algorithm
from jax.scipy.stats import norm

import ddhmc_jax as dd
from tests.helpers import assert_mean, assert_normal

pytestmark = pytest.mark.contract

POSITION = {"a": 4.0, "nested": (np.zeros((2, 2)), [0.0])}


def logdensity(position):
    a, (matrix, [last]) = position["a"], position["nested"]
    modes = jnp.logaddexp(jnp.log(0.2) + norm.logpdf(a, -6, 0.3), jnp.log(0.8) + norm.logpdf(a, 4))
    return modes + norm.logpdf(matrix, 1, 0.1).sum() + norm.logpdf(last, a, 0.5)


def assert_posterior(positions):
    assert_mean(positions["a"] < -2, 0.2)
    assert_normal(positions["nested"][0], 1, 0.1)
    assert_normal(positions["nested"][1][0] - positions["a"], 0, 0.5)


def test_warmup_and_sampling_under_jit_and_vmap(precision):
    proposal = dd.find_proposal(jax.random.key(0), logdensity, POSITION)

    def chain(key):
        warmup_key, key = jax.random.split(key)
        (state, tuned), _ = dd.ddhmc_adaptation(logdensity, proposal).run(warmup_key, POSITION, 300)
        return run_inference_algorithm(key, dd.ddhmc(logdensity, **tuned), 2000, state)[1]

    states, info = jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(1), 3))
    assert_posterior(states.position)
    assert states.logdensity.dtype == info.energy.dtype == precision
    assert not info.is_divergent.any()


def test_the_search_alone_is_enough_to_sample():
    sampler = dd.ddhmc(logdensity, dd.find_proposal(jax.random.PRNGKey(0), logdensity, POSITION))
    _, (states, _) = run_inference_algorithm(jax.random.key(1), sampler, 4000, None, POSITION)
    assert_posterior(jax.tree.map(lambda leaf: leaf[None], states.position))


def test_the_raw_kernel_compiles_once_for_any_table_of_a_size(compilations):
    kernel = jax.jit(dd.ddhmc.build_kernel(), static_argnums=2)
    state = dd.ddhmc.init(POSITION, logdensity)
    proposals = [dd.find_proposal(jax.random.key(seed), logdensity, POSITION) for seed in range(3)]
    compilations.clear()
    for proposal in proposals:
        state, _ = kernel(jax.random.key(0), state, logdensity, proposal)
    assert compilations == ["jit(kernel)"]
    expected = jax.value_and_grad(logdensity)(state.position)
    close = lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3)  # noqa: E731
    jax.tree.map(close, (state.logdensity, state.logdensity_grad), expected)


def test_warmup_repairs_a_poor_chart():
    covariance = np.array([[100.0, 0.99], [0.99, 0.01]])

    def target(x):
        return jax.scipy.stats.multivariate_normal.logpdf(x, jnp.array([3.0, 1.0]), covariance)

    poor = dd.find_proposal(jax.random.key(0), lambda x: norm.logpdf(x).sum(), jnp.zeros(2))
    (state, tuned), _ = dd.ddhmc_adaptation(target, poor).run(jax.random.key(1), jnp.zeros(2), 1000)
    sampler = dd.ddhmc(target, **tuned)
    _, (states, info) = run_inference_algorithm(jax.random.key(2), sampler, 2000, state)
    assert_normal(np.asarray(states.position)[None], [3, 1], [10, 0.1], min_ess=500)
    assert info.num_integration_steps.mean() < 8


def test_guesses_reach_a_hidden_mode_and_may_be_partial():
    def needle(x):
        far = norm.logpdf(x, jnp.array([3000.0, 1.0]), 0.05).sum()
        return jnp.logaddexp(norm.logpdf(x).sum(), far)

    def modes(**options):
        return dd.find_proposal(jax.random.key(0), needle, jnp.zeros(2), **options).num_modes

    assert modes() == 1
    assert modes(guesses=[jnp.array([3000.1, jnp.nan])]) == 2
    assert modes(sample_start=lambda key: 4000 * jax.random.uniform(key, (2,))) == 2


def test_mismatched_input_is_refused():
    key = jax.random.key(0)
    sampler = dd.ddhmc(jnp.sum, dd.find_proposal(key, norm.logpdf, 0.0))
    with pytest.raises(ValueError, match="made for 1 continuous"):
        sampler.step(key, sampler.init(jnp.zeros(3)))
    with pytest.raises(ValueError, match="not finite"):
        dd.find_proposal(key, lambda x: x * jnp.nan, 0.0)
    with pytest.raises(ValueError, match="shaped like"):
        dd.find_proposal(key, norm.logpdf, 0.0, guesses=[jnp.zeros(2)])


def test_a_boolean_leaf_needs_no_range():
    def coin(heads):
        return jnp.where(heads, jnp.log(0.3), jnp.log(0.7))

    sampler = dd.ddhmc(coin, dd.find_proposal(jax.random.key(0), coin, False))
    _, (states, _) = run_inference_algorithm(jax.random.key(1), sampler, 4000, None, False)
    assert_mean(states.position[None], 0.3)


def test_densities_that_differ_only_in_a_callback_share_no_program():
    def about(center):
        def logdensity(x):
            shape = jax.ShapeDtypeStruct((), x.dtype)
            return norm.logpdf(x, jax.pure_callback(lambda: np.float32(center), shape))

        return dd.find_proposal(jax.random.key(0), logdensity, 0.0, num_starts=8).transports.center[
            1
        ]

    np.testing.assert_allclose([about(1.0), about(5.0)], [[1], [5]], atol=0.01)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jitted"])
def test_large_data_sets_of_one_shape_are_told_apart(wrap):
    def about(center):
        y = np.full(5000, center, np.float32)
        target = wrap(lambda x: norm.logpdf(y, x, 30.0).sum())
        return dd.find_proposal(jax.random.key(0), target, 0.0, num_starts=8).transports.center[1]

    np.testing.assert_allclose([about(1.0), about(5.0)], [[1], [5]], atol=0.05)
