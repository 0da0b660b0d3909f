"""A run uses the model and data as they are when it is called, and keeps those it had."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan

import ddhmc_jax as dd
from tests.helpers import TOLERANCE, assert_mean, draws_of, make_mcmc, sample
from tests.problems import stored
from tests.problems.galleries import gesture

KEY = jax.random.key(0)


def normal(y, prior=0.0):
    numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal(prior, 1.0)), 1.0), obs=y)


@pytest.mark.contract
@pytest.mark.parametrize("jit_model_args", [False, True])
def test_a_prior_edited_between_two_data_sets(jit_model_args):
    settings, first, second = {"prior": 0.0}, np.zeros(3), np.full(3, 4.0)
    mcmc = make_mcmc(lambda y: normal(y, settings["prior"]), jit_model_args=jit_model_args)
    for y, prior in ((first, 0.0), (second, 0.0), (first, 20.0)):
        settings["prior"] = prior
        mcmc.run(KEY, y)
        assert_mean(draws_of(mcmc, "x"), (y.sum() + prior) / 4)


@pytest.mark.contract
def test_data_changed_after_warm_up():
    y, mcmc = np.zeros(3), make_mcmc(normal)
    mcmc.warmup(KEY, y)
    for change in (0, 4, 4):
        y += change
        mcmc.run(KEY, y)
        assert_mean(draws_of(mcmc, "x"), y.sum() / 4)


@pytest.mark.quick
@pytest.mark.contract
def test_data_changed_in_place_wherever_they_are_held():
    data, holder, closed = {"y": np.zeros(3)}, SimpleNamespace(y=np.zeros(3)), np.zeros(3)
    arrays = data["y"], holder.y, closed

    def model(data, holder):
        x = numpyro.sample("x", dist.Normal())
        for name, y in enumerate((data["y"], holder.y, closed)):
            numpyro.sample(f"y{name}", dist.Normal(x), obs=y)

    # Another program's trace keeps JAX's converted copies alive.
    held = [jax.make_jaxpr(lambda x, y=y: x + y)(1.0) for y in arrays]
    for y in arrays:
        y += 4
        assert_mean(draws_of(dd.sample(model, data, holder), "x"), np.sum(arrays) / 10)
    assert len(held) == 3


def test_finished_runs_keep_their_data_when_a_kernel_is_shared():
    y, kernel = np.zeros(3), dd.DDHMC(normal)
    runs = sample(kernel, y), dd.sample(kernel, y)
    before = [dd.log_evidence(run) for run in runs]
    y += 1
    sample(kernel, y)
    assert [dd.log_evidence(run) for run in runs] == before


def test_a_callback_whose_answer_changed_is_searched_again():
    center = [1.0]

    def read():
        return np.float32(center[0])

    def model():
        numpyro.sample("x", dist.Normal(jax.pure_callback(read, jnp.float32(0)), 0.1))

    kernel = dd.DDHMC(model, num_starts=8)
    for center[0] in (1.0, 50.0):
        np.testing.assert_allclose(kernel.search().means, [center], atol=0.01)


def squared(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal(0.2, 10.0)) ** 2, 0.5), obs=y)


def test_a_supplied_proposal_follows_the_data():
    proposal = dd.DDHMC(squared).search(np.full(4, 9.0))

    def run(y):
        return sample(dd.DDHMC(squared, proposal=proposal), y).get_samples(True)["x"]

    traced = jax.jit(run)
    for function, y in ((traced, 16.0), (traced, 100.0), (run, 100.0)):
        x = function(jnp.full(4, y))
        assert_mean(x > 0, jax.nn.sigmoid(2 * 0.2 * y**0.5 / 100), min_ess=500)
    assert np.isnan(traced(jnp.array([9.0, np.nan, 9.0, 9.0]))).all()


@pytest.mark.quick
def test_subsampling_inside_scan_is_refused():
    def model():
        x = numpyro.sample("x", dist.Normal(0.0, 100.0))

        def step(carry, _):
            with numpyro.plate("row", 20, subsample_size=2) as rows:
                numpyro.sample("y", dist.Normal(x), obs=jnp.arange(20.0)[rows])
            return carry, None

        scan(step, 0.0, None, length=2)

    with pytest.raises(ValueError, match="'row' subsamples"):
        dd.sample(model)


def test_evidence_with_a_reversed_scan():
    def step(low, _):
        x = numpyro.sample("x", dist.Uniform(low, low + 1))
        return x, x

    evidence = dd.log_evidence(sample(lambda: scan(step, 0.0, None, length=3, reverse=True)))
    assert abs(evidence.value) < TOLERANCE * evidence.standard_error


def test_a_run_on_disk_notices_data_changed_in_place(tmp_path):
    data = {"y": np.zeros(3)}
    mcmc = make_mcmc(lambda data: normal(data["y"]), warmup=50, draws=50)
    dd.run_to_disk(mcmc, tmp_path / "first", KEY, data)
    data["y"] += 40
    with pytest.raises(ValueError, match="other data"):
        dd.run_to_disk(mcmc, tmp_path / "first", KEY, data)
    dd.run_to_disk(mcmc, tmp_path / "second", KEY, data)
    assert_mean(draws_of(mcmc, "x"), 30, min_ess=10)


@pytest.mark.quick
def test_a_cost_that_reads_a_global():
    weights, (a, b) = np.ones(2), np.random.default_rng(0).normal(size=(2, 9, 2))

    def cost(x, y):
        return jnp.sum(weights * (x - y) ** 2)

    def distances():
        return (
            dd.dtw(a, b, cost=cost),
            dd.dtw_path(a, b, cost=cost)[0],
            dd.dtw_matrix([a], [b], cost=cost)[0, 0],
        )

    before = distances()
    weights *= 3
    np.testing.assert_allclose(distances(), 3 * np.array(before), rtol=1e-5)


def test_a_pathway_whose_distance_reads_a_global():
    power = [1.0]
    own = dd.Pathway("own", lambda c: c.positions.std(0), lambda a, b: power[0] * abs(a - b).sum())
    gallery, query = stored.gallery(pathways=[own]), gesture("nod", 9)
    before = gallery.distances(query, "own")
    power[0] = 3.0
    np.testing.assert_array_equal(gallery.distances(gesture("nod", 9), "own"), before)
    np.testing.assert_allclose(
        stored.gallery(pathways=[own]).distances(query, "own"), 3 * before, rtol=1e-5
    )
