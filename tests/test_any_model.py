"""Model features and geometries that NUTS serves."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import NUTS, Gibbs
from numpyro.infer.reparam import LocScaleReparam, ProjectedNormalReparam
from scipy import special, stats

import ddhmc_jax as dd
from tests.helpers import assert_mean, assert_normal, draws_of, make_mcmc, sample
from tests.problems import hard_geometry


@pytest.mark.contract
@pytest.mark.parametrize("event_dims", [0, 1])
def test_a_support_that_depends_on_another_site(event_dims):
    def model():
        a = numpyro.sample("a", dist.Normal(0.0, 3.0).expand([2]))
        numpyro.sample("b", dist.Uniform(a, a + 1).to_event(event_dims))

    mcmc = sample(dd.DDHMC(model, guesses=[{"a": 2.0, "b": 2.5}]))
    gap = draws_of(mcmc, "b") - draws_of(mcmc, "a")
    assert np.all((gap > 0) & (gap < 1))
    assert_normal(gap, 0.5, 12**-0.5)


def test_scan_with_constrained_states():
    def model():
        def step(level, _):
            return (numpyro.sample("level", dist.LogNormal(0.8 * jnp.log(level), 0.6)),) * 2

        scan(step, 1.0, None, length=6)

    variance = np.cumsum(0.36 * 0.64 ** np.arange(6))
    assert_normal(np.log(draws_of(sample(model), "level")), 0, variance**0.5)


def test_masks_scales_and_parameters():
    y, seen = np.array([1.0, 99.0, 3.0]), np.array([True, False, True])

    def model():
        sd = numpyro.param("sd", 2.0, constraint=dist.constraints.positive)
        x = numpyro.sample("x", dist.Normal(0.0, sd))
        with handlers.mask(mask=seen):
            numpyro.sample("unused", dist.Normal().expand([3]))
            with handlers.scale(scale=2.0):
                numpyro.sample("y", dist.Normal(x), obs=y)

    mcmc = sample(model)
    assert_normal(draws_of(mcmc, "x"), 8 / 4.25, 4.25**-0.5)
    assert np.isfinite(draws_of(mcmc, "unused")).all()


def test_reparameterisation_handlers_and_matrix_supports():
    @handlers.reparam(config={"x": LocScaleReparam(0), "axis": ProjectedNormalReparam()})
    def model():
        hard_geometry.funnel().model()
        numpyro.sample("axis", dist.ProjectedNormal(jnp.zeros(3)))
        numpyro.sample("factor", dist.LKJCholesky(3, 2.0))

    mcmc = sample(model, draws=4000)
    assert_normal(draws_of(mcmc, "v"), 0, 3)
    assert_normal(draws_of(mcmc, "axis"), 0, 3**-0.5)
    assert_normal(draws_of(mcmc, "factor")[..., 1, 0], 0, 6**-0.5)


def test_cauchy_tails():
    x = draws_of(sample(hard_geometry.cauchy().model, draws=600, chains=10, method=dd.spread), "x")
    # Long trips into a tail defeat an estimate of autocorrelation, so chains give the error.
    shares = (np.abs(x[..., None]) > [1, 12.706]).mean((1, 2))
    assert np.all(stats.ttest_1samp(shares, [[0.5, 0.05]]).pvalue > 1e-4)


def test_a_spurious_peak_made_by_rounding_is_ignored():
    """In float32 this density is noise, and enormous, once the concentration passes 1e7."""
    wins = np.random.default_rng(0).binomial(45, 0.27, 18)

    def model():
        mean = numpyro.sample("mean", dist.Uniform(0.0, 1.0))
        concentration = numpyro.sample("concentration", dist.Pareto(1.0, 1.5))
        rates = dist.Beta(mean * concentration, (1 - mean) * concentration).expand([18])
        numpyro.sample("wins", dist.Binomial(45, numpyro.sample("rate", rates)), obs=wins)

    mean, k = np.linspace(0.1, 0.45, 100)[:, None], np.geomspace(1, 1e6, 400)
    likelihood = sum(stats.betabinom(45, mean * k, (1 - mean) * k).logpmf(w) for w in wins)
    exact = special.softmax(likelihood - 1.5 * np.log(k))[:, k < 100].sum()
    mcmc = sample(model, warmup=1000, draws=10_000)
    assert_mean(draws_of(mcmc, "concentration") < 100, exact)


def test_ten_thousand_dimensions_need_no_matrix_and_no_history():
    sd = np.geomspace(0.01, 100, 10_000, dtype=np.float32)
    kernel = dd.DDHMC(lambda: numpyro.sample("x", dist.Normal(0.0, sd)))

    def peak_bytes(warmup):
        state = kernel.init(jax.random.key(0), warmup)
        loop = jax.jit(
            lambda s: jax.lax.fori_loop(0, warmup, lambda _, s: kernel.sample(s, (), {}), s)
        )
        memory = loop.lower(state).compile().memory_analysis()
        return memory.temp_size_in_bytes + memory.argument_size_in_bytes

    assert peak_bytes(100) == peak_bytes(1000) < 20e6
    z = draws_of(sample(kernel, warmup=100, draws=500), "x") / sd
    assert_mean((z**2).mean(-1), 1, min_ess=50)


def test_a_scan_longer_than_a_batch(monkeypatch):
    """As in a model of 100,000 dimensions."""
    monkeypatch.setattr("ddhmc_jax.search.config.BATCH", 64)
    proposal = dd.DDHMC(lambda: numpyro.sample("x", dist.Normal(3.0).expand([10]))).search()
    np.testing.assert_allclose(proposal.means, 3, atol=0.01)


def two_blocks():
    spread = numpyro.sample("spread", dist.LogNormal(0.0, 0.3))
    sides = dist.LogNormal(np.array([-3.0, 3.0]), 0.1 * spread)
    numpyro.sample("x", dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), sides))


@pytest.mark.contract
@pytest.mark.parametrize("method", ["sequential", "parallel", jax.vmap])
def test_as_a_block_of_gibbs(method):
    kernel = Gibbs([(dd.DDHMC(two_blocks), ["x"]), (NUTS(two_blocks), None)])
    mcmc = make_mcmc(kernel, chains=2, method=method)
    mcmc.run(jax.random.key(0))
    log_x, spread = np.log(draws_of(mcmc, "x")), draws_of(mcmc, "spread")
    assert_mean(log_x > 0, 0.7)
    assert_normal((np.abs(log_x) - 3) / spread, 0, 0.1)
    assert_normal(np.log(spread), 0, 0.3)


@pytest.mark.contract
def test_gibbs_hands_a_block_constrained_starting_values():
    kernel = Gibbs([(dd.DDHMC(two_blocks), ["x"]), (NUTS(two_blocks), None)])
    state = kernel.init(jax.random.key(0), 10, {"x": jnp.asarray(20.0)}, (), {})
    np.testing.assert_allclose(state.z["x"], np.log(20), rtol=1e-5)


def test_a_support_that_depends_on_another_block_is_refused():
    def model():
        numpyro.sample("b", dist.Uniform(0.0, numpyro.sample("a", dist.LogNormal())))

    with pytest.raises(ValueError, match="'b' depends on a site in another block"):
        make_mcmc(Gibbs([(dd.DDHMC(model), ["b"]), (NUTS(model), None)])).run(jax.random.key(0))


def test_a_block_keeps_a_range_that_depends_on_another_block_open():
    def model():
        numpyro.sample(
            "wins", dist.Binomial(numpyro.sample("trials", dist.DiscreteUniform(1, 9)), 0.5)
        )

    mcmc = sample(Gibbs([(dd.DDHMC(model), ["wins"]), (dd.DDHMC(model), None)]), draws=30_000)
    exact = stats.binom(np.arange(1, 10), 0.5).sf(5).mean()
    assert_mean(draws_of(mcmc, "wins") > 5, exact)


def test_a_block_does_not_start_at_a_prior_draw_of_zero_density():
    def model():
        numpyro.sample("other", dist.Normal())
        numpyro.factor("wall", jnp.where(numpyro.sample("x", dist.Normal()) > 1.5, 0, -jnp.inf))

    kernel = Gibbs([(dd.DDHMC(model), ["x"]), (dd.DDHMC(model), None)])
    assert kernel.init(jax.random.key(0), 10, {"x": jnp.asarray(0.0)}, (), {}).z["x"] > 1.5
