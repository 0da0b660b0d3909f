"""Hierarchical models as they are written, against exact answers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import ddhmc_jax as dd
from ddhmc_jax.mcmc.factors import factor_blocks, factor_chains
from ddhmc_jax.mcmc.hierarchy import Chains, Groups, Splines
from ddhmc_jax.mcmc.reparameterisation import LowRank
from tests.helpers import TOLERANCE, assert_mean, assert_normal, draws_of, sample
from tests.problems import hard_geometry

pytestmark = pytest.mark.filterwarnings("error::ddhmc_jax.SamplingWarning")
LEVELS = np.array([0.02, 0.25, 0.5, 0.9])


def assert_distribution(draws, cdf):
    assert_mean(cdf(draws)[..., None] < LEVELS, LEVELS, min_ess=500)


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["small blocks", "large blocks", "chain"])
def test_factors_match_dense_cholesky(kind, float64):
    rng, size = np.random.default_rng(0), 3 if kind == "small blocks" else 9
    matrix, right = np.cov(rng.normal(size=(size, 30))), rng.normal(size=(size, 2))
    if kind == "chain":
        matrix = np.triu(np.tril(matrix, 1), -1) + np.eye(size)
        factor = factor_chains(np.diag(matrix)[:, None], np.append(0, np.diag(matrix, 1))[:, None])
    else:
        factor = factor_blocks(jnp.asarray(matrix)[None])
    lower, stacked = np.linalg.cholesky(matrix), right[:, None] if kind == "chain" else right[None]
    expected = np.linalg.solve(lower, right), np.linalg.solve(lower.T, right), lower.T @ right
    for operation, exact in zip(
        (factor.solve_lower, factor.solve_upper, factor.times_upper), expected, strict=True
    ):
        np.testing.assert_allclose(operation(stacked).reshape(size, 2), exact)
    np.testing.assert_allclose(factor.log_det, np.log(np.diag(lower)).sum())


@pytest.mark.quick
def test_a_spline_has_its_inverse_and_its_slope():
    rng, z = np.random.default_rng(0), np.linspace(-7, 7, 57)[:, None] + [0.0, 0.1]
    splines = Splines(rng.normal(size=2), rng.lognormal(size=(2, 9)))
    x, log_slopes = splines.forward(z)
    np.testing.assert_allclose(splines.inverse(x), z, atol=1e-9)
    np.testing.assert_allclose(
        (splines.forward(z + 1e-7)[0] - x) / 1e-7, np.exp(log_slopes), rtol=1e-4
    )


@pytest.mark.contract
@pytest.mark.parametrize(("name", "route"), [("funnel", dd.sample), ("centred_schools", sample)])
def test_funnels_have_no_bias(name, route):
    problem = hard_geometry.HARD[name]()
    run = route(problem.model)
    assert_distribution(draws_of(run, problem.watched), problem.cdf)
    fields = run.get_extra_fields()
    assert fields["num_steps"].mean() < 3 and fields["diverging"].mean() < 0.002


def gaussian_marginal(covariance, y):
    """The scale's exact distribution function and the evidence, under a half-normal prior."""
    grid = np.arange(0.002, 5, 0.004)
    log_mass = [stats.multivariate_normal(cov=covariance(s)).logpdf(y) for s in grid]
    log_mass += stats.halfnorm.logpdf(grid) + np.log(0.004)
    cumulative = special.softmax(log_mass).cumsum()
    return lambda s: np.interp(s, grid + 0.002, cumulative), special.logsumexp(log_mass)


def test_a_walk_in_scan_with_crossed_effects_and_its_evidence(float64):
    steps, rng = np.arange(40), np.random.default_rng(0)
    y, same_season = (
        rng.normal(0.2 * rng.normal(size=40).cumsum(), 0.5),
        steps[:, None] % 4 == steps % 4,
    )

    def model():
        sd = numpyro.sample("sd", dist.HalfNormal(1.0))
        _, walk = scan(
            lambda last, _: (numpyro.sample("walk", dist.Normal(last, sd)),) * 2, 0.0, None, 40
        )
        season = jnp.log(numpyro.sample("season", dist.LogNormal(0.0, sd).expand([4])))
        numpyro.sample("y", dist.Normal(walk + season[steps % 4], 0.5), obs=y)

    shared = np.minimum(steps[:, None], steps) + 1 + same_season
    cdf, exact = gaussian_marginal(lambda s: s**2 * shared + 0.25 * np.eye(40), y)
    mcmc = sample(model, draws=3000)
    [hierarchy] = mcmc.sampler.proposal.maps
    assert [type(part) for part in hierarchy.parts] == [
        Chains
    ] and hierarchy.border.places.size == 4
    assert_distribution(draws_of(mcmc, "sd"), cdf)
    evidence = dd.log_evidence(mcmc)
    assert abs(evidence.value - exact) < 0.005 + TOLERANCE * evidence.standard_error


def test_correlated_effects_with_an_lkj_factor(float64):
    def model():
        sd = numpyro.sample("sd", dist.LogNormal(0.0, 1.0).expand([2]))
        factor = numpyro.sample("factor", dist.LKJCholesky(2, 2.0))
        numpyro.sample("b", dist.MultivariateNormal(scale_tril=sd[:, None] * factor).expand([30]))

    result = dd.sample(model)
    [part] = result.proposal.maps[0].parts
    assert isinstance(part, Groups) and part.places.shape == (30, 2)
    assert_normal(np.log(draws_of(result, "sd")), 0, 1)
    assert_normal(draws_of(result, "factor")[..., 1, 0], 0, 0.2**0.5)


def test_a_gaussian_process_and_student_effects(float64):
    gaps = (np.arange(8.0)[:, None] - np.arange(8.0)) ** 2

    def model():
        length, sd = (numpyro.sample(name, dist.LogNormal(0.0, 0.5)) for name in ("length", "sd"))
        kernel = jnp.exp(-gaps / (2 * length**2)) + 1e-3 * np.eye(8)
        numpyro.sample("f", dist.MultivariateNormal(0.0, kernel))
        numpyro.sample("effect", dist.StudentT(8.0, 1.0, sd**3).expand([10]))

    result = dd.sample(model)
    for name in ("length", "sd"):
        assert_normal(np.log(draws_of(result, name)), 0, 0.5)
    assert result.get_extra_fields()["num_steps"].mean() < 20


def test_a_hierarchy_inside_a_multimodal_and_partly_discrete_model():
    problem = hard_geometry.centred_schools()

    def model():
        problem.model()
        side = numpyro.sample("side", dist.Bernoulli(0.3))
        numpyro.sample("x", dist.Normal(20.0 * side, 1.0))

    result = dd.sample(model, min_ess=2000)
    assert_distribution(draws_of(result, "tau"), problem.cdf)
    assert_mean(draws_of(result, "x") > 10, 0.3)


def test_a_non_centred_model_is_made_exactly_gaussian(float64):
    y = np.random.default_rng(0).normal(0, 1.0, 40)

    def model():
        sd = numpyro.sample("sd", dist.HalfNormal(1.0))
        raw = numpyro.sample("raw", dist.Normal().expand([40]))
        numpyro.sample("y", dist.Normal(sd * raw, 0.05), obs=y)

    result = dd.sample(model)
    assert_distribution(
        draws_of(result, "sd"), gaussian_marginal(lambda s: (s**2 + 0.0025) * np.eye(40), y)[0]
    )
    assert result.get_extra_fields()["num_steps"].mean() < 3


def test_correlations_in_a_thousand_dimensions():
    loadings = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    prior = dist.LowRankMultivariateNormal(
        np.zeros(1000, np.float32), loadings, np.full(1000, 0.1, np.float32)
    )
    result = dd.sample(lambda: numpyro.sample("x", prior), num_samples=300)
    assert isinstance(result.proposal.maps[-1], LowRank)
    along = draws_of(result, "x") @ loadings
    assert_normal(
        along, 0, np.sqrt(np.diag(loadings.T @ prior.covariance_matrix @ loadings)), min_ess=300
    )
    assert result.get_extra_fields()["num_steps"].mean() < 10


def test_a_run_on_disk_resumes_under_its_transport(tmp_path):
    problem = hard_geometry.funnel()
    for draws in (100, 3000):
        mcmc = numpyro.infer.MCMC(
            dd.DDHMC(problem.model), num_warmup=100, num_samples=draws, progress_bar=False
        )
        dd.run_to_disk(mcmc, tmp_path, jax.random.key(0))
    assert_distribution(draws_of(mcmc, "v"), problem.cdf)
    at = {name: draws[5] for name, draws in mcmc.get_samples().items()}
    lp = numpyro.infer.util.log_density(problem.model, (), {}, at)[0]
    np.testing.assert_allclose(dd.open_run(tmp_path).sample_stats["lp"][0, 5], lp, atol=1e-3)


def test_a_horseshoe_warns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 30))
    y = rng.normal(x[:, :3] @ [2, -1.5, 1])

    def model():
        scales = numpyro.sample("scales", dist.HalfCauchy(1.0).expand([30]))
        b = numpyro.sample(
            "b", dist.Normal(0, numpyro.sample("tau", dist.HalfCauchy(0.1)) * scales)
        )
        numpyro.sample("y", dist.Normal(x @ b, numpyro.sample("sd", dist.HalfNormal(2.0))), obs=y)

    with pytest.warns(dd.SamplingWarning, match="diverged"):
        dd.sample(model, num_samples=1500)


def test_a_hierarchy_hides_no_mode_of_its_gaussian_sites():
    """The frequency has a normal prior, like an effect, but its likelihood has many peaks."""
    t = np.arange(12.0)
    y, grid = np.cos(1.3 * t), np.linspace(-12, 12, 48_001)

    def model():
        hard_geometry.centred_schools().model()
        frequency = numpyro.sample("frequency", dist.Normal(1.0, 3.0))
        numpyro.sample("wave", dist.Normal(jnp.cos(frequency * t), 0.3), obs=y)

    log_mass = stats.norm(np.cos(grid[:, None] * t), 0.3).logpdf(y).sum(1)
    mass = special.softmax(log_mass + stats.norm(1, 3).logpdf(grid))
    result, cuts = dd.sample(model), np.array([-3.0, 0.0, 3.0])
    assert_mean(draws_of(result, "frequency")[..., None] < cuts, mass @ (grid[:, None] < cuts))
    assert_distribution(draws_of(result, "tau"), hard_geometry.centred_schools().cdf)
