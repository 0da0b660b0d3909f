"""Default settings on multimodal posteriors whose masses are known."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import ddhmc_jax as dd
from tests.helpers import TOLERANCE, assert_mean, draws_of, sample
from tests.problems import known_masses
from tests.problems.data import needs_data


def assert_masses(problem, mcmc):
    samples = mcmc.get_samples()
    regions = np.asarray(problem.region(samples)).reshape(mcmc.num_chains, -1, 1)
    heavy = np.flatnonzero(problem.truth > 0.02)
    assert_mean(regions == heavy, problem.truth[heavy], min_ess=500)
    assert problem.error(samples) <= 0.03


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("unequal_modes", "float32"),
        ("skewed_modes", "float32"),
        ("cadence", "float32"),
        ("cadence", "float64"),
        ("labels", "float32"),
        pytest.param("planet", "float64", marks=needs_data),
    ],
    indirect=["precision"],
)
def test_masses(name, precision):
    problem = known_masses.PROBLEMS[name](seed=1)
    assert_masses(problem, sample(problem.model, warmup=500, draws=25_000))


def test_nuts_fails_the_same_check():
    problem = known_masses.unequal_modes()
    assert problem.error(sample(numpyro.infer.NUTS(problem.model)).get_samples()) > 0.3


def test_guesses_find_modes_with_tiny_basins():
    problem = known_masses.unequal_modes(narrowest=0.3)
    guesses = [{"x": center + 0.1} for center in problem.centers]
    assert_masses(problem, sample(dd.DDHMC(problem.model, guesses), draws=20_000))
    assert not dd.mode_summary(sample(dd.DDHMC(problem.model, num_starts=6))).search_looks_complete


def test_a_guess_may_name_only_some_sites():
    problem = known_masses.cadence()
    aliases = 0.358, 1.358, 2.358, 0.641
    kernel = dd.DDHMC(problem.model, [{"frequency": f} for f in aliases], num_starts=1)
    assert_masses(problem, sample(kernel, draws=20_000))


def test_a_phase_model_with_many_aliases():
    t = np.arange(1.0, 9.0)
    y = np.sin(2 * np.pi * 0.2 * t + 0.5) + np.random.default_rng(0).normal(0, 0.3, 8)
    prior = dist.TruncatedNormal(4.0, 4.0, low=0.0, high=12.0)

    def likelihood(frequency, phase):
        return dist.Normal(jnp.sin(2 * np.pi * frequency * t + phase), 0.3)

    def model():
        frequency, phase = numpyro.sample("f", prior), numpyro.sample("p", dist.Uniform(-1.0, 4.5))
        numpyro.sample("y", likelihood(frequency, phase), obs=y)

    f, p = (np.arange(4800) + 0.5) / 400, np.linspace(-1, 4.5, 200)
    grid = likelihood(f[:, None, None], p[:, None]).log_prob(y).sum(-1) + prior.log_prob(f)[:, None]
    masses = np.exp(grid).reshape(24, -1).sum(1)
    problem = known_masses.Problem(model, lambda s: (2 * s["f"]).astype(int), masses / masses.sum())
    assert_masses(problem, sample(model, draws=25_000))


def test_mode_summary_names_both_modes_with_honest_errors():
    def model():
        parts = dist.LogNormal(np.log([2.0, 50.0]), 0.05)
        numpyro.sample(
            "<mass>", dist.MixtureSameFamily(dist.Categorical(np.array([0.8, 0.2])), parts)
        )

    mcmc = sample(model, chains=40, draws=500)
    summary = dd.mode_summary(mcmc)
    table, high = summary.table, draws_of(mcmc, "<mass>") > 10
    np.testing.assert_allclose(table["<mass>"], [2, 50], rtol=0.02)
    assert np.all(abs(table["mass"] - [0.8, 0.2]) < TOLERANCE * table["mcse"])
    np.testing.assert_allclose(table["mcse"], high.mean(1).std() / np.sqrt(40), rtol=0.5)
    np.testing.assert_allclose(table["switches"].sum(), np.diff(high).sum(), rtol=0.01)
    assert table["hits"].sum() >= mcmc.sampler.proposal.search.num_starts
    assert summary.search_looks_complete
    assert "looks complete" in str(summary)
    assert "<mass>" not in summary._repr_html_()
