import copy

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import stats

import ddhmc_jax as dd
from ddhmc_jax.sampling.bridge import bridge
from tests.helpers import TOLERANCE, make_mcmc, sample
from tests.problems.known_evidence import EVIDENCES

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())
STRETCH = dist.transforms.AffineTransform(0.0, 10.0)


def independent_estimates(model, count, draws=2000):
    """One estimate from each of many chains, which compile once."""
    mcmc = sample(model, warmup=500, draws=draws, chains=count, method=dd.spread)
    for chain in range(count):
        one = copy.copy(mcmc)
        one.num_chains = 1
        one._states = jax.tree.map(lambda leaf, c=chain: np.asarray(leaf)[c, None], mcmc._states)
        one._last_state = jax.tree.map(lambda leaf, c=chain: leaf[c], mcmc.last_state)
        yield dd.log_evidence(one, seed=chain)


@pytest.mark.parametrize("name", EVIDENCES)
def test_closed_forms(name):
    model, exact = EVIDENCES[name]()
    evidence = dd.log_evidence(sample(model, warmup=500, draws=10_000))
    assert abs(evidence.value - exact) < min(0.05, TOLERANCE * evidence.standard_error)


def test_the_standard_error_is_honest_over_fifty_seeds():
    model, exact = EVIDENCES["proportions"]()
    scores = np.array(
        [(value - exact) / error for value, error in independent_estimates(model, 50)]
    )
    assert 1e-4 < stats.chi2(50).cdf(scores @ scores) < 1 - 1e-4
    assert abs(scores.mean()) < TOLERANCE / np.sqrt(50)


@pytest.mark.parametrize(
    "prior", [FLAT, dist.Normal().mask(False), dist.TransformedDistribution(FLAT, STRETCH)]
)
def test_improper_priors_are_refused(prior):
    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("level", prior)), obs=0.0)

    with pytest.raises(ValueError, match=r"'level'.*proper prior"):
        dd.log_evidence(sample(model, warmup=10, draws=10))


def test_dropped_sites_are_refused():
    mcmc = make_mcmc(EVIDENCES["regression"]()[0], warmup=10, draws=10)
    mcmc.run(jax.random.key(0), extra_fields=("~z.b",))
    with pytest.raises(ValueError, match=r"\['b'\]"):
        dd.log_evidence(mcmc)


def test_no_overlap_is_refused():
    noise = np.random.default_rng(0).normal(size=(2, 2, 500))
    with pytest.raises(ValueError, match="overlap"):
        bridge(noise[0] + 30, noise[1] - 30, np.size)
