"""`dd.sample` and its result."""

import pickle
import warnings

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.scipy.stats import norm
from numpyro import distributions as dist

import ddhmc_jax as dd
from ddhmc_jax._jax import devices
from ddhmc_jax.sampling import chains, driver
from ddhmc_jax.sampling.diagnostics import worst_ess_and_rhat
from tests.helpers import TOLERANCE, assert_mean, assert_normal, draws_of
from tests.test_numpyro_contract import Y, assert_posterior, mirrored

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::ddhmc_jax.SamplingWarning")]


@pytest.fixture(scope="module")
def result():
    return dd.sample(mirrored, Y, min_ess=3000)


@pytest.mark.contract
def test_it_stops_soon_after_arviz_would_count_enough(result):
    assert_posterior(result)
    data = result.to_arviz()
    summary = az.summary(data, round_to=4)
    assert 0.97 * 3000 < summary[["ess_bulk", "ess_tail"]].to_numpy().min() < 3 * 3000
    assert summary["r_hat"].max() <= 1.011
    assert data.observed_data["y"].dims == ("row",)
    x = result.get_samples()["x"]
    lp, _ = numpyro.infer.util.log_density(mirrored, (Y,), {}, {"x": x[7]})
    np.testing.assert_allclose(data.sample_stats["lp"][0, 7], lp, rtol=1e-5)
    assert result.get_extra_fields().keys() == set(dd.DDHMC(mirrored).default_fields) - {"z"}


@pytest.mark.parametrize("correlation", [-0.4, 0.0, 0.9])
def test_the_diagnostics_agree_with_arviz(correlation):
    x = np.random.default_rng(0).standard_t(3, size=(4, 2000, 2))
    for step in range(1, 2000):
        x[:, step] += correlation * x[:, step - 1]
    x[0] += 0.3
    x[..., 1] = x[..., 1] > 1
    for column in np.moveaxis(x, -1, 0):
        ess, rhat = worst_ess_and_rhat(column[..., None])
        tails = (
            az.ess(1.0 * (column <= q), method="mean") for q in np.quantile(column, [0.05, 0.95])
        )
        assert ess == pytest.approx(min(8000, az.ess(column, method="bulk"), *tails), rel=0.07)
        assert rhat == pytest.approx(az.rhat(column), abs=1e-3)


@pytest.mark.contract
def test_new_data_of_one_shape_compile_nothing(result, compilations):
    def model(y, prior_sd):
        x = numpyro.sample("x", dist.Normal(y.mean(), prior_sd))
        numpyro.sample("y", dist.Normal(x), obs=y)

    for y, prior_sd in ((Y, 3.0), (Y + 7, 4.0)):
        compilations.clear()
        draws = draws_of(dd.sample(model, y, prior_sd=prior_sd), "x")
        assert_normal(draws, y.mean(), (4 + prior_sd**-2) ** -0.5)
    assert compilations == []


def test_draws_depend_on_the_seed_and_not_on_the_cores_or_the_length(monkeypatch):
    first, other = (draws_of(dd.sample(mirrored, Y, num_samples=700, seed=s), "x") for s in (0, 1))
    assert first.shape == (4, 700) and len(set(first[:, -1]) | set(other[:, -1])) == 8
    monkeypatch.setattr(devices, "num_cores", lambda: 1)
    np.testing.assert_array_equal(
        draws_of(dd.sample(mirrored, Y, num_samples=90), "x"), first[:, :90]
    )


def test_chains_in_batches_on_each_device(monkeypatch):
    """The way that accelerators are used."""
    monkeypatch.setattr(chains.jax, "default_backend", lambda: "other")
    assert_posterior(dd.sample(mirrored, Y, num_chains=6))


def test_a_spent_budget_warns(monkeypatch):
    monkeypatch.setattr(driver, "DRAWS_PER_ESS", 0.1)
    with pytest.warns(dd.SamplingWarning, match="budget.*num_samples"):
        assert len(dd.sample(mirrored, Y, min_ess=8000).get_samples()["x"]) == 800


def test_an_interrupt_keeps_the_draws_so_far(monkeypatch):
    calls, kept = [], driver.kept

    def interrupted(*arguments):
        if calls.append(1) or len(calls) == 3:
            raise KeyboardInterrupt
        return kept(*arguments)

    monkeypatch.setattr(driver, "kept", interrupted)
    with pytest.warns(dd.SamplingWarning, match="interrupted"):
        stopped = dd.sample(mirrored, Y, num_samples=10**6)
    assert 16 < draws_of(stopped, "x").shape[1] < 10**6
    assert len(dd.mode_summary(stopped).table) == 2


def test_a_kernel_carries_its_options(capsys):
    kernel = dd.DDHMC(mirrored, num_starts=40, progress_bar=True)
    assert dd.sample(kernel, y=Y).proposal.search.num_starts == 40
    assert "warm-up" in capsys.readouterr().err


@pytest.mark.parametrize(("offset", "center"), [(-1e8, 0.0), (0.0, 2_450_000.0)])
def test_float64_is_used_where_float32_cannot_hold_the_model(offset, center):
    def model():
        numpyro.factor("offset", offset)
        numpyro.sample("x", dist.Normal(np.float64(center), 0.05))

    wide = dd.sample(model)
    assert wide.get_samples()["x"].dtype == np.float64 and not jax.config.jax_enable_x64
    assert_normal(draws_of(wide, "x") - center, 0, 0.05)
    assert dd.log_evidence(wide).value == pytest.approx(offset, abs=0.05)


def test_float32_stays_where_it_can(result):
    assert result.get_samples()["x"].dtype == np.float32


@pytest.mark.contract
def test_a_plain_log_density():
    def logdensity(position):
        side, x = position["side"], position["x"]
        return jnp.log(1.0 + side) + norm.logpdf(x, 20 * side).sum()

    position, ranges = {"side": 0, "x": np.zeros(3)}, {"side": range(2), "x": None}
    plain = dd.sample(logdensity, position, ranges=ranges)
    assert_mean(draws_of(plain, "side"), 2 / 3)
    np.testing.assert_allclose(dd.mode_summary(plain).table["x[2]"], [20, 0], atol=0.2)
    evidence = dd.log_evidence(plain)
    assert abs(evidence.value - np.log(3)) < TOLERANCE * evidence.standard_error
    assert plain.to_arviz().posterior["x"].shape[-1] == 3


def test_a_result_is_saved_and_pickled_whole(result, tmp_path):
    dd.save(result, tmp_path / "before")
    with pytest.raises(ValueError, match="before `save`"):
        dd.log_evidence(dd.load(tmp_path / "before"))
    evidence = dd.log_evidence(result)
    dd.save(result, tmp_path / "result")
    for opened in (dd.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        jax.tree.map(np.testing.assert_array_equal, opened.get_samples(), result.get_samples())
        assert dd.log_evidence(opened) == evidence
        assert str(dd.mode_summary(opened)) == str(dd.mode_summary(result))
        np.testing.assert_array_equal(opened.to_arviz().observed_data["y"], Y)


def test_a_users_own_gaussians():
    means, variances = [{"x": 3.0}, {"x": -3.0}], [[0.06], [0.06]]
    proposal = dd.Proposal.from_gaussians(means, variances, [1, 3])
    np.testing.assert_allclose(proposal.means, [[3], [-3]])
    np.testing.assert_allclose(proposal.covariances, variances, rtol=1e-6)
    np.testing.assert_allclose(proposal.weights, [0.25, 0.75], rtol=1e-6)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dd.SamplingWarning)
        assert_posterior(dd.sample(dd.DDHMC(mirrored, proposal=proposal), Y))
    covariance = np.array([[2.0, 0.5], [0.5, 1.0]])
    dense = dd.Proposal.from_gaussians(np.zeros((1, 2)), covariance[None])
    np.testing.assert_allclose(dense.covariances[0], covariance, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dd.Proposal.from_gaussians([[0, 0]], [[[1, 2], [2, 1]]]), "positive definite"),
        (lambda: dd.Proposal.from_gaussians([[0, 0]], np.eye(3)), "`covariances`"),
        (lambda: dd.Proposal.from_gaussians([0, 1], [1, 1], [1, 0]), "`weights`"),
        (lambda: dd.sample(mirrored, Y, min_ess=-1), "min_ess"),
        (lambda: dd.sample(mirrored, Y, num_samples=10**10), "GiB"),
        (lambda: dd.sample(mirrored, Y, guesses=[]), r"DDHMC\(model, guesses"),
        (lambda: dd.sample(mirrored, Y).to_arviz(True), "batch_ndims=2"),
        (lambda: dd.sample(numpyro.infer.NUTS(mirrored), Y), "`model`"),
        (lambda: dd.sample(mirrored, Y * np.nan), "'y' holds NaN"),
        (lambda: jax.jit(lambda y: dd.sample(mirrored, y))(Y), "plain loop"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
