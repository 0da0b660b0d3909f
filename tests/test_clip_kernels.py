"""DDHMC-Shape and DDHMC-Motion sample the model's posterior, whatever the gallery says."""

import pickle

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from blackjax.util import run_inference_algorithm
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import special, stats

import ddhmc_jax as dd
from ddhmc_jax.mcmc.informed import choice_proposal
from tests.helpers import assert_mean, draws_of, make_mcmc, sample
from tests.problems.galleries import gesture, gestures

QUERY = gesture("wave", 99)


@pytest.fixture(scope="module")
def gallery():
    return gestures()


def distance_from(draws, exact):
    shares = np.bincount(np.ravel(draws).astype(int), minlength=len(exact)) / np.size(draws)
    return np.abs(shares - exact).sum() / 2


@pytest.mark.parametrize("kernel", [dd.DDHMCShape, dd.DDHMCMotion])
def test_a_model_that_prefers_the_furthest_clips(gallery, kernel):
    means = np.linspace(-6, 6, 12)

    def model():
        numpyro.sample("aside", dist.Categorical(logits=jnp.zeros(12)))
        clip = numpyro.sample("clip", dist.Categorical(logits=0.1 * gallery.distances(QUERY)))
        x = numpyro.sample("x", dist.Normal(jnp.asarray(means)[clip], 0.1))
        numpyro.sample("y", dist.Normal(x, 5.0), obs=1.0)

    log_exact = 0.1 * gallery.distances(QUERY) + stats.norm(means, np.hypot(0.1, 5)).logpdf(1)
    exact = special.softmax(np.asarray(log_exact, float))
    mcmc = sample(kernel(model, QUERY, gallery), draws=200_000)
    assert distance_from(draws_of(mcmc, "clip"), exact) < 0.02
    assert_mean(draws_of(mcmc, "x"), exact @ (means + (1 - means) * 0.01 / 25.01))
    if kernel is dd.DDHMCShape:
        assert 0.05 < mcmc.get_extra_fields()["screened"].mean() < 0.8


@pytest.mark.parametrize("kernel", [dd.DDHMCShape, dd.DDHMCMotion])
@pytest.mark.parametrize("options", [{}, {"pathway": "hes", "estimator": "kde"}])
def test_the_pathways_weights_are_the_ones_proposed(gallery, kernel, options):
    def model():
        numpyro.sample("clip", dist.Categorical(logits=jnp.zeros(12)))

    made = kernel(model, QUERY, gallery, **options)
    pathway = options.get("pathway", "shape" if kernel is dd.DDHMCShape else "hes")
    weights = special.softmax(
        gallery.log_weights(QUERY, pathway, options.get("estimator", "gibbs"))
    )
    proposed = np.exp(made.search().distributions[0].log_probs[0, 0])
    np.testing.assert_allclose(proposed, 0.9 * weights + 0.1 / 12, rtol=1e-4)


def test_a_screen_may_name_its_pathway(gallery):
    kernel = dd.DDHMCShape(one_mean_a_clip, QUERY, gallery, screen="shape")
    scores = kernel.search(np.zeros(2)).groups[0].surrogate.log_scores[0]
    np.testing.assert_allclose(scores, 2 * gallery.log_weights(QUERY, "shape"), rtol=1e-4)


@pytest.mark.quick
def test_good_weights_find_a_needle_that_poor_ones_miss():
    size, needle = 3000, 1234

    def logdensity(clip):
        return jnp.where(clip == needle, np.log(size), 0.0)

    def arrivals(log_weights):
        sampler = dd.ddhmc_motion(logdensity, choice_proposal(size), log_weights)
        states = run_inference_algorithm(jax.random.key(0), sampler, 2000, None, 0)[1][0]
        return np.count_nonzero(np.diff(states.position == needle))

    assert (
        arrivals(np.log(size) * (np.arange(size) == needle)) > 500 > 20 > arrivals(np.zeros(size))
    )


def test_the_ready_model_against_importance_sampling(gallery):
    query = gesture("wave", 1, tempo=1.2)
    model, rng = dd.clip_model(query, gallery), np.random.default_rng(0)
    mcmc = sample(dd.DDHMCShape(model, query, gallery), draws=40_000)
    assert np.median(draws_of(mcmc, "tempo")[draws_of(mcmc, "clip") == 1]) == pytest.approx(
        1.2, abs=0.05
    )

    guess = stats.multivariate_t([0.1, 0, 0, -2.6], np.diag([0.15, 0.4, 0.05, 0.5]) ** 2, df=3)
    z = guess.rvs(400_000, rng).clip(-20, 20)
    values = dict(zip(("tempo", "mass", "noise"), np.exp(z[:, [0, 1, 3]].T), strict=True))

    def log_joint(clip):
        at = {"clip": clip, "shift": z[:, 2]} | values
        return jax.vmap(lambda at: log_density(model, (), {}, at)[0])(
            jax.tree.map(lambda a: jnp.resize(a, len(z)), at)
        )

    log_weights = jax.lax.map(log_joint, jnp.arange(12)) + z[:, [0, 1, 3]].sum(1) - guess.logpdf(z)
    exact = special.softmax(special.logsumexp(np.asarray(log_weights, float), axis=1))
    assert distance_from(draws_of(mcmc, "clip"), exact) < 0.02


def test_the_ready_model_sees_which_point_moves():
    clips = [gesture("nod", 1), gesture("wave", 2)]
    model = dd.clip_model(gesture("wave", 1), dd.Gallery(clips, pathways=["hes"]))
    at = {"tempo": 1.0, "mass": 1.0, "shift": 0.0, "noise": 0.3}
    nod, wave = (log_density(model, (), {}, at | {"clip": clip})[0] for clip in (0, 1))
    assert wave > nod + 10


def one_mean_a_clip(y):
    clip = numpyro.sample("clip", dist.Categorical(logits=jnp.zeros(12)))
    x = numpyro.sample("x", dist.Normal(clip, 0.1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(x, 2.0), obs=y)


@pytest.mark.contract
@pytest.mark.parametrize(
    ("kernel", "method"),
    [(dd.DDHMCShape, "parallel"), (dd.DDHMCShape, "vectorized"), (dd.DDHMCMotion, "sequential")],
)
def test_numpyros_contract(gallery, kernel, method):
    """Warm-up on other data, pickling, thinning and ArviZ, by each way to run chains."""
    y = np.array([4.0, 6.0], np.float32)
    mcmc = make_mcmc(kernel(one_mean_a_clip, QUERY, gallery), chains=2, method=method, thinning=2)
    mcmc.warmup(jax.random.key(0), y + 3)
    mcmc = pickle.loads(pickle.dumps(mcmc))
    mcmc.run(jax.random.key(1), y)
    exact = special.softmax(stats.norm(np.arange(12), np.sqrt(2.01)).logpdf(5))
    assert_mean(draws_of(mcmc, "clip"), exact @ np.arange(12))
    assert_mean(draws_of(mcmc, "clip") == 5, exact[5])
    data = az.from_numpyro(mcmc, log_likelihood=True)
    assert data.posterior["clip"].dtype.kind == "i" and data.log_likelihood["y"].shape == (
        2,
        1000,
        2,
    )
    assert "jump_accepted" in data.sample_stats and dd.mode_summary(mcmc).table["mass"].sum() > 0.9


@pytest.mark.contract
def test_blackjax_presets():
    energy = jnp.asarray(np.random.default_rng(0).exponential(size=40))

    def logdensity(clip):
        return -energy[clip]

    table = dd.find_proposal(jax.random.key(0), logdensity, 0, ranges=range(40))
    for sampler in (
        dd.ddhmc_motion(logdensity, table, energy),
        dd.ddhmc_shape(logdensity, table, energy, 3 * energy),
    ):
        _, draws = run_inference_algorithm(
            jax.random.key(1),
            sampler,
            100_000,
            initial_position=0,
            transform=lambda s, _: s.position,
        )
        assert distance_from(draws, special.softmax(-energy)) < 0.02
    with pytest.raises(ValueError, match="`log_weights` has 39"):
        dd.ddhmc_motion(logdensity, table, energy[1:])


@pytest.mark.parametrize(("site", "message"), [("take", r"\['clip'\]"), ("clip", "from 0 to 11")])
def test_a_wrong_site_is_named(gallery, site, message):
    def model():
        numpyro.sample("clip", dist.Categorical(logits=jnp.zeros(5)))

    with pytest.raises(ValueError, match=message):
        sample(dd.DDHMCMotion(model, QUERY, gallery, site))
