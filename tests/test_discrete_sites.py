"""Discrete latent sites, beside continuous ones or alone."""

import itertools

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from blackjax.util import run_inference_algorithm
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import ddhmc_jax as dd
from tests.helpers import assert_mean, assert_normal, draws_of, sample
from tests.problems import known_masses
from tests.test_known_masses import assert_masses


def assert_frequencies(draws, values, probabilities):
    probabilities = np.asarray(probabilities) / np.sum(probabilities)
    common = (probabilities > 0.01) & (probabilities < 0.99)
    assert np.isin(draws, values).all()
    assert_mean(draws[..., None] == np.asarray(values)[common], probabilities[common])


@pytest.mark.parametrize(
    ("name", "precision"),
    [("gallery", "float32"), ("selection", "float64")],
    indirect=["precision"],
)
def test_masses(name, precision):
    problem = known_masses.PROBLEMS[name](seed=1)
    assert_masses(problem, sample(problem.model, warmup=500, draws=20_000))


def test_one_choice_among_thousands():
    problem = known_masses.gallery(clips=5000, frames=30)
    assert_masses(problem, sample(problem.model, draws=10_000))


def test_six_indicators_against_all_their_models():
    problem = known_masses.selection(width=6, count=20)
    mcmc = sample(problem.model, draws=20_000)
    assert_frequencies(
        draws_of(mcmc, "used") @ 2 ** np.arange(5, -1, -1), range(64), problem.subsets
    )


@pytest.mark.contract
@pytest.mark.parametrize("method", ["vectorized", "parallel"])
def test_ranges_that_do_not_start_at_zero_and_no_continuous_site(method):
    ranges = (1, 2), (5, 7), (-2, 2)

    def model():
        for low, high in ranges:
            numpyro.sample(f"from {low}", dist.DiscreteUniform(low, high))
        numpyro.sample("ragged", dist.Binomial(np.array([1, 4]), 0.5))

    mcmc = sample(model, chains=2, method=method)
    for low, high in ranges:
        assert jnp.issubdtype(mcmc.get_samples()[f"from {low}"].dtype, jnp.integer)
        assert_frequencies(
            draws_of(mcmc, f"from {low}"), range(low, high + 1), np.ones(high - low + 1)
        )
    assert_mean(draws_of(mcmc, "ragged"), [0.5, 2])
    assert abs(dd.log_evidence(mcmc).value) < 0.05


def test_four_overlapping_parts_with_unequal_weights():
    weights, means = np.array([0.15, 0.3, 0.3, 0.25]), np.array([-2.0, 0.0, 2.0, 4.0])

    def model():
        part = numpyro.sample("part", dist.Categorical(weights))
        numpyro.sample("x", dist.Normal(jnp.asarray(means)[part], 1 + part / 3))

    mcmc = sample(model, draws=30_000)
    part = draws_of(mcmc, "part").astype(int)
    assert_frequencies(part, range(4), weights)
    assert_normal((draws_of(mcmc, "x") - means[part]) / (1 + part / 3), 0, 1)


def test_a_count_used_as_an_index_never_leaves_its_support():
    table = np.array([0.0, 1.0, 2.0, 0.5])

    def model():
        count = numpyro.sample("count", dist.Poisson(0.7, validate_args=False))
        numpyro.sample("y", dist.Normal(jnp.asarray(table)[count]), obs=1.2)

    values = np.arange(30)
    exact = stats.poisson(0.7).pmf(values) * stats.norm(table[np.minimum(values, 3)]).pdf(1.2)
    assert_frequencies(draws_of(sample(model, draws=10_000), "count"), values, exact)


def test_unbounded_counts_that_must_all_exceed_the_data():
    seen = np.random.default_rng(0).poisson(12, 80)

    def model():
        rate = numpyro.sample("rate", dist.Gamma(2.0, 0.2))
        with numpyro.plate("site", len(seen)):
            present = numpyro.sample("present", dist.Poisson(rate))
            numpyro.sample("seen", dist.Binomial(present, 0.6), obs=seen)

    mcmc = sample(model, draws=10_000)
    rate = stats.gamma(2 + seen.sum(), scale=1 / (0.2 + 0.6 * len(seen)))
    assert_normal(draws_of(mcmc, "rate"), rate.mean(), rate.std())
    assert_mean(draws_of(mcmc, "present"), seen + 0.4 * rate.mean())


def test_a_range_that_depends_on_another_site():
    def model():
        trials = numpyro.sample("trials", dist.Poisson(40.0))
        numpyro.sample("wins", dist.Binomial(trials, numpyro.sample("p", dist.Beta(30.0, 10.0))))

    mcmc = sample(model, draws=30_000)
    assert_normal(draws_of(mcmc, "trials"), 40, 40**0.5)
    assert_mean(draws_of(mcmc, "wins"), 30)


def test_a_change_point():
    y = np.random.default_rng(0).poisson(np.repeat([3.0, 1.5], [40, 70]))

    def model():
        rates = numpyro.sample("rates", dist.Exponential(0.5).expand([2]))
        change = numpyro.sample("change", dist.DiscreteUniform(1, len(y) - 1))
        numpyro.sample("y", dist.Poisson(jnp.where(np.arange(len(y)) < change, *rates)), obs=y)

    changes, before = np.arange(1, len(y)), np.cumsum(y)[:-1]
    sides = (before, changes), (y.sum() - before, len(y) - changes)
    exact = sum(special.gammaln(1 + total) - (1 + total) * np.log(0.5 + n) for total, n in sides)
    assert_frequencies(
        draws_of(sample(model, draws=20_000), "change"), changes, special.softmax(exact)
    )


def test_a_hidden_markov_chain_in_scan_updates_in_two_colours():
    y, stay = np.random.default_rng(0).normal(0.5, 1, 10), np.array([0.2, 0.85])

    def model():
        def step(state, y):
            state = numpyro.sample("state", dist.Bernoulli(jnp.asarray(stay)[state]))
            numpyro.sample("y", dist.Normal(state, 0.8), obs=y)
            return state, None

        scan(step, 0, y)

    paths = np.array(list(itertools.product([0, 1], repeat=10)))
    moves = stats.bernoulli(stay[np.pad(paths[:, :-1], ((0, 0), (1, 0)))]).logpmf(paths)
    exact = special.softmax((moves + stats.norm(paths, 0.8).logpdf(y)).sum(1)) @ paths
    mcmc = sample(model, draws=10_000)
    assert_mean(draws_of(mcmc, "state"), exact)
    assert len(mcmc.sampler.proposal.groups[0].owners) == 2


def test_a_thousand_explicit_labels_visit_every_order():
    problem = known_masses.labels(explicit=True, count=1000)
    mcmc = sample(problem.model, draws=10_000)
    assert_masses(problem, mcmc)
    np.testing.assert_allclose(np.sort(draws_of(mcmc, "mean")[0]).mean(0), [-4, 0, 5], atol=0.7)


def test_labels_recover_from_a_bad_start():
    mcmc = sample(known_masses.labels(explicit=True, count=50).model, warmup=100, draws=200)
    start = {"label": jnp.zeros(50, int), "mean": jnp.zeros(3)}
    mcmc.run(jax.random.key(0), init_params=start)
    np.testing.assert_allclose(np.sort(draws_of(mcmc, "mean")[0]).mean(0), [-4, 0, 5], atol=0.7)


@pytest.mark.parametrize("count", [100, 1000])
def test_a_sweep_costs_one_evaluation_for_each_value(count):
    evaluations, problem = [], known_masses.labels(explicit=True, count=count)
    proposal = dd.DDHMC(problem.model, num_starts=8).search()
    kernel = dd.DDHMC(
        lambda: (problem.model(), jax.debug.callback(lambda: evaluations.append(1))),
        proposal=proposal,
    )
    state, step = kernel.init(jax.random.key(0), 0), jax.jit(lambda s: kernel.sample(s, (), {}))
    jax.effects_barrier()
    evaluations.clear()
    state = step(state)
    jax.effects_barrier()
    assert len(evaluations) - state.num_steps == 3 + 1


@pytest.mark.contract
@pytest.mark.parametrize("infer", [{}, {"enumerate": "parallel"}], ids=["sampled", "enumerated"])
def test_arviz_log_likelihood_and_loo(infer):
    y = np.random.default_rng(0).normal(np.repeat([-3.0, 3.0], 10))

    def model():
        mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([2]).to_event())
        with numpyro.plate("row", len(y)):
            label = numpyro.sample("label", dist.Bernoulli(0.5), infer=infer)
            center = numpyro.deterministic("center", mean[label])
            numpyro.sample("y", dist.Normal(center), obs=y)

    data = az.from_numpyro(sample(model, chains=2, draws=500), log_likelihood=True)
    assert data.posterior["label"].dtype.kind == "i"
    expected = stats.norm(data.posterior["center"].values).logpdf(y)
    np.testing.assert_allclose(data.log_likelihood["y"], expected, rtol=1e-4)
    assert az.loo(data).n_data_points == len(y)
    assert len(az.summary(data, var_names="label")) == len(y)


@pytest.mark.contract
def test_integer_leaves_in_the_blackjax_layer():
    def logdensity(position):
        side, count, x = position["side"], position["count"], position["x"]
        return jnp.log(side - 2.0), dist.Poisson(5.0).log_prob(count), -50 * (x - 10 * side) ** 2

    position = {"side": 3, "count": jnp.array([1, 1]), "x": 0.0}
    ranges = {"side": range(3, 5), "count": None, "x": None}
    proposal = dd.find_proposal(jax.random.key(0), logdensity, position, ranges=ranges)
    (state, tuned), _ = dd.ddhmc_adaptation(logdensity, proposal).run(jax.random.key(1), position)
    _, (states, _) = run_inference_algorithm(
        jax.random.key(2), dd.ddhmc(logdensity, **tuned), 8000, state
    )
    draws = jax.tree.map(lambda leaf: np.asarray(leaf)[None], states.position)
    assert_mean(draws["side"] == 4, 2 / 3)
    assert_normal(draws["count"], 5, 5**0.5)
