"""Models whose evidence has a closed form. Each builder returns the model and its log evidence."""

import itertools

import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import special, stats

from tests.problems import known_masses


def regression():
    """Normal-inverse-gamma, so the data are marginally Student."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 8))
    y = rng.normal(x @ rng.normal(size=8))

    def model():
        sd = numpyro.sample("variance", dist.InverseGamma(3.0, 2.0)) ** 0.5
        b = numpyro.sample("b", dist.Normal(0.0, sd).expand([8]))
        numpyro.sample("y", dist.Normal(x @ b, sd), obs=y)

    return model, stats.multivariate_t(shape=2 / 3 * (np.eye(25) + x @ x.T), df=6).logpdf(y)


def proportions():
    counts, prior = np.array([0, 1, 7, 2, 0]), np.full(5, 0.7)

    def model():
        numpyro.sample(
            "y", dist.Multinomial(10, numpyro.sample("p", dist.Dirichlet(prior))), obs=counts
        )

    return model, stats.dirichlet_multinomial(prior, 10).logpmf(counts)


def skewed_modes():
    """Its factor makes the joint density a normalised mixture."""
    return known_masses.skewed_modes(dim=10).model, 0.0


def selection():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 5))
    x[:, 1] = x[:, 0] + rng.normal(0, 0.1, 30)
    y = rng.normal(x[:, 0] + 0.4 * x[:, 2])

    def model():
        used = numpyro.sample("used", dist.Bernoulli(0.5).expand([5]))
        b = numpyro.sample("b", dist.Normal(0.0, 2.0).expand([5]))
        numpyro.sample("y", dist.Normal(x @ (used * b)), obs=y)

    subsets = itertools.product([0, 1], repeat=5)
    terms = [
        stats.multivariate_normal(cov=np.eye(30) + 4 * (x * s) @ x.T).logpdf(y) for s in subsets
    ]
    return model, special.logsumexp(terms) - 5 * np.log(2)


EVIDENCES = {
    builder.__name__: builder for builder in (regression, proportions, skewed_modes, selection)
}
