"""Bad input stops before sampling, with the cause and the remedy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import ddhmc_jax as dd
from tests.helpers import make_mcmc, sample


def location(y):
    sd = numpyro.sample("sd", dist.HalfNormal(1.0))
    numpyro.sample("heights", dist.Normal(0.0, sd), obs=y)


def impossible(y):
    numpyro.sample("x", dist.Normal())
    numpyro.factor("wall", -jnp.inf)


def outside_support(y):
    numpyro.sample(
        "waits", dist.Exponential(numpyro.sample("rate", dist.HalfNormal())), obs=-jnp.abs(y)
    )


def kinked(y):
    numpyro.factor("root", jnp.sqrt(0 * numpyro.sample("x", dist.Normal())))


def delta(y):
    numpyro.sample("fixed", dist.Delta(1.0).expand([2]))


def on_sphere(y):
    numpyro.sample("direction", dist.ProjectedNormal(jnp.ones(3)))


def subsampled(y):
    x = numpyro.sample("x", dist.Normal())
    with numpyro.plate("rows", 3, subsample_size=2) as rows:
        numpyro.sample("y", dist.Normal(x), obs=jnp.asarray(y)[rows])


def unbounded(y):
    numpyro.sample("level", dist.ImproperUniform(dist.constraints.positive, (), ()))


def fixed_sum(y):
    numpyro.sample("counts", dist.Multinomial(5, jnp.full(2, 0.5)))


def all_observed(y):
    numpyro.sample("y", dist.Normal(), obs=y)


@pytest.mark.contract
@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize("method", ["sequential", "vectorized", "parallel", jax.vmap])
@pytest.mark.parametrize(
    ("model", "named"), [(location, "'heights' holds NaN"), (impossible, "'wall'")]
)
def test_no_density_names_the_site(model, named, method):
    with pytest.raises(ValueError, match=named):
        sample(model, np.array([1.0, np.nan, 2.0]), chains=2, method=method)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (outside_support, "density of site 'waits'.*support"),
        (kinked, "gradient of site 'root'"),
        (delta, "'fixed'.*deterministic"),
        (on_sphere, "'direction'.*Reparam"),
        (subsampled, "'rows'.*subsample_size"),
        (unbounded, "improper.*'level'"),
        (fixed_sum, "'counts'.*Categorical"),
        (all_observed, "no latent site"),
    ],
)
def test_a_model_that_cannot_be_served(model, message):
    with pytest.raises(ValueError, match=message):
        sample(model, np.ones(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guesses": {"sd": 1.0}}, "list of dicts"),
        ({"guesses": [{"ds": 1.0}]}, r"'ds'.*\['sd'\]"),
        ({"guesses": [{"sd": 1.0}, {"sd": -1.0}]}, "Guess 1.*'sd'.*support"),
        ({"guesses": [{"sd": [1.0, 2.0]}]}, "'sd'.*shape"),
        ({"proposal": "table"}, "Proposal"),
        ({"guesses": [{"sd": 1.0}], "proposal": "table"}, "only one"),
        ({"search_seed": 0.5}, "search_seed"),
        ({"num_starts": 0}, "num_starts"),
        ({"target_accept_prob": 1.0}, "target_accept_prob"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample(dd.DDHMC(location, **options), np.ones(3))


@pytest.mark.parametrize(
    ("params", "message"),
    [({"ds": 0.0}, "'ds'"), ({"sd": jnp.zeros(2)}, "'sd'.*shape"), ({"sd": jnp.nan}, "NaN")],
)
def test_bad_init_params(params, message):
    with pytest.raises(ValueError, match=message):
        make_mcmc(location).run(jax.random.key(0), np.ones(3), init_params=params)


def test_float32_is_refused_where_it_would_be_biased():
    def model():
        numpyro.factor("offset", -1e8)
        numpyro.sample("x", dist.Normal())

    with pytest.raises(ValueError, match="enable_x64"):
        dd.DDHMC(model).search()
    with jax.enable_x64():
        assert dd.DDHMC(model).search().num_modes == 1


def test_mode_summary_needs_a_finished_ddhmc_run():
    with pytest.raises(ValueError, match="run"):
        dd.mode_summary(make_mcmc(location))
    with pytest.raises(TypeError, match="DDHMC"):
        dd.mode_summary(make_mcmc(numpyro.infer.NUTS(location)))


def test_a_proposal_for_narrower_ranges_is_refused():
    def model(trials):
        numpyro.sample("wins", dist.Binomial(trials, 0.5))

    with pytest.raises(ValueError, match="narrower ranges"):
        sample(dd.DDHMC(model, proposal=dd.DDHMC(model).search(10)), 40)
