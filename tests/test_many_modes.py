"""Posteriors with too many modes to list, or with modes that few starts reach."""

import warnings
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.distributions.transforms import StickBreakingTransform

import ddhmc_jax as dd
from ddhmc_jax.mcmc import symmetries
from ddhmc_jax.mcmc.reparameterisation import Circles
from ddhmc_jax.mcmc.transports import diagonal
from ddhmc_jax.sampling import driver
from ddhmc_jax.sampling.verdict import search_doubts
from ddhmc_jax.search import config, outward
from ddhmc_jax.search.driver import Search
from ddhmc_jax.search.modes import Basin, ModeSet
from tests.helpers import TOLERANCE, assert_mean, assert_normal, draws_of, sample
from tests.problems import many_modes, rough
from tests.problems.known_masses import unequal_modes

pytestmark = pytest.mark.filterwarnings("error::ddhmc_jax.SamplingWarning")


def assert_events(problem, run):
    samples = run.get_samples()
    events = problem.events({name: np.asarray(values) for name, values in samples.items()})
    uncertain = (problem.truth > 0.02) & (problem.truth < 0.98)
    by_chain = events.reshape(*run.get_extra_fields(True)["energy"].shape, -1)
    assert_mean(by_chain[..., uncertain], problem.truth[uncertain], min_ess=300)
    assert np.all(np.abs(events.mean(0) - problem.truth)[~uncertain] < 0.02)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("tones", {"count": 2, "rows": 60, "span": 600.0}),
        ("decoy", {"nights": 60, "span": 1200}),
        ("factors", {"rows": 25, "columns": 5}),
        ("wells", {"pairs": 6}),
        ("steps", {"days": 90, "count": 2}),
    ],
)
def test_masses_and_evidence(name, size):
    problem = many_modes.PROBLEMS[name](seed=1, **size)
    result = dd.sample(problem.model, num_samples=3000)
    assert_events(problem, result)
    if problem.log_evidence is not None:
        evidence = dd.log_evidence(result)
        assert (
            abs(evidence.value - problem.log_evidence) < 0.02 + TOLERANCE * evidence.standard_error
        )


@pytest.mark.contract
def test_blocks_under_numpyros_loop_and_in_a_saved_proposal(tmp_path):
    problem = many_modes.signs(groups=12)
    mcmc = sample(problem.model, chains=2, draws=3000)
    assert_events(problem, mcmc)
    evidence, summary = dd.log_evidence(mcmc), dd.mode_summary(mcmc)
    assert abs(evidence.value - problem.log_evidence) < TOLERANCE * evidence.standard_error
    assert sorted(summary.blocks.index) == sorted(f"effect[{group}]" for group in range(12))
    dd.save(mcmc.sampler.proposal, tmp_path / "proposal")
    assert_events(
        problem, dd.sample(dd.DDHMC(problem.model, proposal=dd.load(tmp_path / "proposal")))
    )


def test_label_switching_is_one_solution_with_relabelled_draws(tmp_path):
    problem = many_modes.parts(count=4, rows=120)
    result = dd.sample(problem.model)
    assert_events(problem, result)
    dd.save(result, tmp_path / "result")
    for summary in map(dd.mode_summary, (result, dd.load(tmp_path / "result"))):
        [solution] = summary.solutions.index
        assert summary.solutions["copies"].tolist() == [24]
        means = summary.draws(solution)["mean"]
        assert means.std(0).max() < 0.3 < 3 < result.get_samples()["mean"].std(0).min()
        np.testing.assert_allclose(
            summary.estimates.loc[solution, "mean[2]"]["mean"], means[:, 2].mean(), rtol=1e-4
        )
        np.testing.assert_allclose(np.sort(means.mean(0)), [-9, -3, 3, 9], atol=1.5)


def test_evidence_counts_every_order_of_the_labels():
    """Each of four means must take a different one of four narrow places."""
    places, width = np.array([-6.0, -2.0, 2.0, 6.0]), 0.1
    prior = dist.Normal(0.0, 5.0)

    def model():
        mean = numpyro.sample("mean", prior.expand([4]))
        numpyro.factor(
            "cover", jax.nn.logsumexp(dist.Normal(mean[:, None], width).log_prob(places), 0)
        )

    evidence = dd.log_evidence(result := dd.sample(model))
    # Flipping every sign is a symmetry too, but only relabels the means.
    summary = dd.mode_summary(result)
    assert summary.solutions["copies"].tolist() == [24]
    assert summary.draws()["mean"].std(0).max() < 2 * width
    exact = np.log(24) + dist.Normal(0.0, np.hypot(5, width)).log_prob(places).sum()
    assert (
        result.proposal.folded
        and abs(evidence.value - exact) < 0.01 + TOLERANCE * evidence.standard_error
    )


@pytest.mark.quick
def test_weights_are_permuted_as_numpyro_maps_them_with_no_change_of_volume():
    logits, order = jnp.array([[0.3, -1.2, 2.0]]), np.array([2, 0, 3, 1])

    def permuted(logits):
        return symmetries._stick_logits(symmetries._log_weights(logits)[:, order])

    weights = StickBreakingTransform()
    np.testing.assert_allclose(weights(permuted(logits)), weights(logits)[:, order], rtol=1e-5)
    assert abs(jnp.linalg.det(jax.jacfwd(permuted)(logits).reshape(3, 3))) == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("unwrapped", [False, True])
def test_an_angle_is_one_mode(unwrapped):
    problem = rough.angle(unwrapped=unwrapped)
    mcmc = sample(problem.model, draws=4000)
    assert_events(problem, mcmc)
    assert len(dd.mode_summary(mcmc).table) == 1


@pytest.mark.parametrize("prior", ["proper", "wide", "hidden", "flat"])
def test_only_a_density_that_repeats_is_kept_to_one_period(prior):
    """In float32, a narrow ridge's rounding hides the slope of the prior."""

    def logdensity(x):
        slope = {"hidden": 1 / 3, "wide": 1 / 300, "flat": 0.0}[prior]
        return -0.5 * ((slope * x[0]) ** 2 + ((x[1] - jnp.sin(2 * x[0])) / 0.001) ** 2)

    def model():
        x = numpyro.sample("x", dist.Normal(0.0, 3.0).expand([2]))
        numpyro.sample("y", dist.Normal(x[1] - jnp.sin(2 * x[0]), 0.001), obs=0.0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dd.SamplingWarning)
        if prior == "proper":
            proposal = dd.DDHMC(model, num_starts=16).search()
        else:
            proposal = dd.find_proposal(jax.random.key(0), logdensity, np.zeros(2), num_starts=16)
    assert any(isinstance(step, Circles) for step in proposal.maps) == (prior == "flat")


def test_a_tiny_basin_warns_however_it_was_found():
    def model():
        x = numpyro.sample("x", dist.Normal(0.0, 5.0))
        spikes = dist.Normal(jnp.array([-2.0, 4.0]), jnp.array([1.0, 0.001]))
        numpyro.factor("spikes", jax.nn.logsumexp(spikes.log_prob(x)))

    with pytest.warns(dd.SamplingWarning):
        proposal = dd.DDHMC(model, guesses=[{"x": 4.0}], num_starts=512).search()
    record = proposal.search._replace(unseen_mass=0.0)
    for was_scanned in (False, True):
        found = np.full_like(record.from_random_start, not was_scanned)
        doubts = search_doubts(proposal._replace(search=record._replace(from_random_start=found)))
        assert "tiny basin" in next(doubts)


@pytest.mark.filterwarnings("ignore:.*diverged")
@pytest.mark.parametrize("name", ["wall", "overflow", "counts", "plateau", "outside"])
def test_rough_densities_in_float32(name):
    problem = rough.PROBLEMS[name](seed=1)
    mcmc = sample(problem.model, warmup=500, draws=2000 if name == "outside" else 40_000)
    assert problem.error(mcmc.get_samples()) < 0.04
    assert mcmc.get_extra_fields()["num_steps"].mean() < 30


@pytest.mark.quick
@pytest.mark.contract
def test_a_search_cut_short_warns_in_every_interface():
    kernel = dd.DDHMC(unequal_modes(dim=5).model, num_starts=4)
    with pytest.warns(dd.SamplingWarning, match="too short.*search_effort") as caught:
        result = dd.sample(kernel)
    assert caught[0].filename == __file__
    with pytest.warns(dd.SamplingWarning, match="too short"):
        sample(kernel, draws=10)
    with pytest.warns(dd.SamplingWarning, match="evidence may be off"):
        dd.log_evidence(result)
    assert not dd.mode_summary(result).search_looks_complete


def test_evidence_is_refused_where_tempering_proves_a_miss():
    result = dd.sample(many_modes.wells(pairs=1).model)
    record = result.proposal.search
    evidence = dd.log_evidence(result).value
    assert record.tempered_evidence < evidence - 2
    record = record._replace(tempered_evidence=evidence + 10)
    result.proposal = result.proposal._replace(search=record)
    with pytest.raises(ValueError, match="a mode was missed"):
        dd.log_evidence(result)


def test_tempering_weighs_a_mode_that_ascents_lose(monkeypatch):
    monkeypatch.setattr(Search, "climb_from", lambda *_: None)
    monkeypatch.setattr(ModeSet, "modes", lambda found: [found.main] if found.basins else [])
    problem = many_modes.wells(pairs=1)
    with warnings.catch_warnings(action="ignore"):
        record = dd.DDHMC(problem.model).search().search
    assert -2.5 < record.tempered_evidence - problem.log_evidence < 0


def test_screens_find_a_narrow_mode_beside_a_wide_one_with_no_help_from_scans(monkeypatch):
    monkeypatch.setattr(outward, "_best_others", lambda basin, index, tops, values: tops[:0])
    problem = many_modes.decoy(seed=20)
    assert problem.error(dd.sample(problem.model, num_samples=500).get_samples()) < 0.03


def test_a_scan_keeps_a_far_higher_hump_within_a_wide_mode():
    """As when a sinusoid has no size yet, so that its period may be anything."""
    wide = diagonal(np.zeros(1), np.full(1, 5.0))
    basin = Basin(wide, 0.0, SimpleNamespace(transport=wide))
    tops = np.array([[0.1], [1.0], [2.0]])
    assert outward._best_others(basin, 0, tops, np.array([0.0, 30.0, -1.0])).tolist() == [[1.0]]


def test_a_mode_that_warm_up_finds_goes_back_to_the_search(monkeypatch):
    def logdensity(x):
        return jnp.logaddexp(
            dist.Normal(0.0, 1.0).log_prob(x), dist.Normal(9.0, 1.0).log_prob(x) + 0.5
        )

    monkeypatch.setattr(config, "MOST_SURPRISES", 0)
    monkeypatch.setattr(driver, "warmup_length", lambda *_: 2000)
    options = {"sample_start": lambda key: 0.1 * jax.random.normal(key), "num_starts": 64}
    assert dd.find_proposal(jax.random.key(0), logdensity, 0.0, **options).num_modes == 1
    with pytest.warns(dd.SamplingWarning, match="seldom hit"):
        assert dd.sample(logdensity, 0.0, **options).proposal.num_modes == 2


def test_a_start_that_throws_costs_only_itself():
    def solve(x):
        if abs(x) > 6:
            raise ArithmeticError("the solver gave up")
        return np.float32(0)

    def model():
        x = numpyro.sample("x", dist.Normal(0.0, 5.0))
        offset = jax.pure_callback(solve, jnp.float32(0), jax.lax.stop_gradient(x))
        numpyro.sample("y", dist.Normal(x + offset, 0.1), obs=1.0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_normal(draws_of(dd.sample(model, num_samples=500), "x"), 1 / 1.0004, 0.1)


def test_chains_settle_in_each_shell_before_they_jump():
    problem = many_modes.shells(seed=2)
    mcmc = sample(problem.model, warmup=500, draws=12_000)
    assert_events(problem, mcmc)
    assert np.mean(np.diff(draws_of(mcmc, "x")[..., 0] > 0)) > 0.015
