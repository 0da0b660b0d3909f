"""Everything that NumPyro's MCMC and ArviZ do with a kernel."""

import pickle

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer import Predictive

import ddhmc_jax as dd
from ddhmc_jax.sampling import launch
from tests.helpers import assert_mean, assert_normal, draws_of, make_mcmc, sample

pytestmark = pytest.mark.contract

METHODS = ["sequential", "vectorized", "parallel", jax.vmap, jax.pmap]
NOISE, PRIOR_SD = 0.5, 10.0
Y = np.array([2.8, 3.1, 3.3, 2.8], np.float32)


def mirrored(y):
    """The data fix |x|; the prior gives its positive sign odds of three to one."""
    x = numpyro.sample("x", dist.Normal(0.0, PRIOR_SD))
    numpyro.factor("odds", jnp.where(x > 0, np.log(3), 0.0))
    size = numpyro.deterministic("size", jnp.abs(x))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(size, NOISE), obs=y)


def assert_posterior(mcmc, y=Y):
    precision = len(y) / NOISE**2 + PRIOR_SD**-2
    assert_normal(draws_of(mcmc, "size"), y.sum() / NOISE**2 / precision, precision**-0.5)
    assert_mean(draws_of(mcmc, "x") > 0, 0.75)


@pytest.fixture
def searches(monkeypatch):
    calls, search = [], launch.search
    monkeypatch.setattr(launch, "search", lambda *args: calls.append(1) or search(*args))
    return calls


@pytest.fixture(scope="module")
def finished():
    return sample(mirrored, Y, chains=2)


@pytest.mark.parametrize("method", METHODS)
def test_each_chain_method_searches_once_runs_twice_and_pickles(method, searches):
    mcmc = sample(mirrored, Y, chains=2, method=method)
    assert_posterior(mcmc)
    first = draws_of(mcmc, "x")
    assert not np.array_equal(*first)

    mcmc.run(jax.random.key(0), Y)
    np.testing.assert_array_equal(draws_of(mcmc, "x"), first)

    restored = pickle.loads(pickle.dumps(mcmc))
    restored.post_warmup_state = restored.last_state
    restored.run(jax.random.key(1), *restored._args)
    assert_posterior(restored)
    assert len(dd.mode_summary(restored).table) == 2
    assert len(searches) == 1


def test_resumed_runs_neither_search_nor_trace_a_step_nor_adapt(searches, monkeypatch):
    mcmc = make_mcmc(mirrored)
    mcmc.warmup(jax.random.key(0), Y)
    tuned = mcmc.post_warmup_state.adapt_state.warmup.proposal
    for seed in range(1, 4):
        mcmc.run(jax.random.key(seed), Y)
        monkeypatch.setattr("ddhmc_jax.infer.kernel.advance", None)
        assert_posterior(mcmc)
        mcmc.post_warmup_state = mcmc.last_state
    assert len(searches) == 1
    assert mcmc.last_state.i == 300 + 3 * 2000
    jax.tree.map(np.testing.assert_array_equal, tuned, mcmc.last_state.adapt_state.warmup.proposal)


@pytest.mark.parametrize("jit_model_args", [False, True])
def test_new_data_and_new_shapes(jit_model_args):
    mcmc = make_mcmc(mirrored, jit_model_args=jit_model_args)
    for y in (Y, Y + 5, np.tile(Y, 2)):
        mcmc.run(jax.random.key(0), y)
        assert_posterior(mcmc, y)


@pytest.mark.parametrize(
    ("method", "jit_model_args"),
    [("sequential", False), ("sequential", True), ("vectorized", True), ("parallel", False)],
)
def test_warmup_on_one_data_set_and_run_on_another(method, jit_model_args):
    mcmc = make_mcmc(mirrored, chains=2, method=method, jit_model_args=jit_model_args)
    mcmc.warmup(jax.random.key(0), Y)
    for y in (Y + 9, Y):
        mcmc.run(jax.random.key(1), y)
        assert_posterior(mcmc, y)
        np.testing.assert_allclose(abs(dd.mode_summary(mcmc).table["x"]), y.mean(), atol=0.1)


def test_data_changed_in_place_are_searched_again():
    y = Y.astype(float)
    mcmc = sample(mirrored, y)
    y += 5
    mcmc.run(jax.random.key(0), y)
    assert_posterior(mcmc, y)


def test_new_data_of_one_shape_compile_nothing_with_jit_model_args(monkeypatch, compilations):
    mcmc = make_mcmc(mirrored, warmup=20, draws=20, jit_model_args=True)
    mcmc.progress_bar = True  # Without it NumPyro compiles its own loop on every run.
    for y in (Y, Y + 1):
        compilations.clear()
        mcmc.run(jax.random.key(0), y)
        dd.mode_summary(mcmc)
    assert compilations == []


def test_thinning_extra_fields_and_dropped_sites():
    mcmc = make_mcmc(mirrored, thinning=4)
    fields = "z.x", "~z.size", "mean_accept_prob", "i"
    mcmc.run(jax.random.key(0), Y, extra_fields=fields)
    extra = mcmc.get_extra_fields()
    assert mcmc.get_samples().keys() == {"x"}
    np.testing.assert_array_equal(extra["z.x"], mcmc.get_samples()["x"])
    np.testing.assert_array_equal(np.diff(extra["i"]), 4)
    assert 0.8 < extra["mean_accept_prob"][-1] <= 1


@pytest.mark.parametrize("method", ["sequential", "vectorized", "parallel"])
def test_init_params_set_the_first_position(method):
    def hidden():
        x = numpyro.sample("x", dist.Normal(0.0, 1.0))
        numpyro.factor("far", jnp.where(jnp.abs(x - 500) < 10, 2e5, 0.0))

    mcmc = make_mcmc(hidden, warmup=0, draws=1, chains=2, method=method)
    mcmc.run(jax.random.key(0), init_params={"x": jnp.array([0.0, 500.0])})
    np.testing.assert_allclose(draws_of(mcmc, "x")[:, 0], [0, 500], atol=10)


def test_traced_data_need_a_proposal():
    def run(y, proposal):
        return sample(dd.DDHMC(mirrored, proposal=proposal), y).get_samples(True)["x"]

    with pytest.raises(TypeError, match="proposal="):
        jax.jit(run)(Y, None)
    assert_mean(jax.jit(run)(Y, dd.DDHMC(mirrored).search(Y)) > 0, 0.75)


def test_a_proposal_replaces_the_search(finished, searches):
    assert_posterior(sample(dd.DDHMC(mirrored, proposal=finished.sampler.proposal), Y))
    assert not searches


def test_progress_bars(monkeypatch, capsys):
    for name in ("CI", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)
    sample(dd.DDHMC(mirrored, progress_bar=True), Y, warmup=20, draws=20, progress_bar=True)
    shown = capsys.readouterr().err
    assert "search" in shown
    assert "acc. prob" in shown


def test_print_summary_and_predictive(finished, capsys):
    finished.print_summary()
    printed = capsys.readouterr().out
    assert " x " in printed
    assert "size" not in printed
    assert "Number of divergences: 0" in printed
    predicted = Predictive(mirrored, finished.get_samples())(jax.random.key(0), Y)
    np.testing.assert_allclose(predicted["size"], finished.get_samples()["size"])


def test_arviz_gets_the_statistics(finished):
    data = az.from_numpyro(finished)
    stats = data.sample_stats
    expected = "lp energy diverging acceptance_rate step_size n_steps candidate jump_accepted"
    assert all(stats[name].shape == (2, 2000) for name in expected.split())
    x = data.posterior["x"].values
    lp, _ = numpyro.infer.util.log_density(mirrored, (Y,), {}, {"x": x[1, 7]})
    np.testing.assert_allclose(stats["lp"][1, 7], lp, rtol=1e-5)
    assert (stats["energy"] >= -stats["lp"]).all()
    assert np.asarray(stats["jump_accepted"])[:, 1:][np.diff(x > 0) != 0].mean() > 0.99
    assert float(az.summary(data).loc["x", "r_hat"]) < 1.02


def test_num_steps_counts_every_evaluation():
    evaluations = []

    def skewed():
        x = numpyro.sample("x", dist.Normal(0.0, 3.0).expand([8]))
        sides = (dist.Gumbel(4.0, 1.0).log_prob(side * x).sum() for side in (1, -1))
        numpyro.factor("modes", jnp.logaddexp(*sides))
        jax.debug.callback(lambda: evaluations.append(1))

    kernel = dd.DDHMC(skewed)
    state, step = kernel.init(jax.random.key(0), 50), jax.jit(lambda s: kernel.sample(s, (), {}))
    jax.effects_barrier()
    evaluations.clear()
    states = [state := step(state) for _ in range(200)]
    jax.effects_barrier()
    assert sum(state.jump_accepted for state in states) > 10
    assert sum(state.num_steps for state in states) == len(evaluations)


def test_improper_priors(precision):
    y = np.random.default_rng(0).normal(100, 20, 30)

    def model():
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
        sd = numpyro.sample("sd", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)

    mcmc = sample(model, draws=10_000)
    assert mcmc.get_samples()["mean"].dtype == precision
    assert_mean(draws_of(mcmc, "mean"), y.mean())
    assert_mean(draws_of(mcmc, "sd") ** 2, y.var() * len(y) / (len(y) - 4))


def test_the_compiled_step_does_not_grow_with_starts_or_modes():
    def program_size(frequency, num_starts):
        def model():
            x = numpyro.sample("x", dist.Uniform(0.0, 1.0))
            numpyro.factor("waves", x - 20 * jnp.cos(2 * jnp.pi * frequency * x))

        kernel = dd.DDHMC(model, num_starts=num_starts)
        state = kernel.init(jax.random.key(0), 100)
        assert kernel.proposal.num_modes == frequency
        return jax.jit(lambda s: kernel.sample(s, (), {})).lower(state).as_text().count("\n")

    assert program_size(40, 2000) <= 1.01 * program_size(3, 100)
