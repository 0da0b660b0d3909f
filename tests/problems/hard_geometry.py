"""Posteriors that no Gaussian guide fits. Each builder returns a model and a quantity to watch."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import stats


class Hard(NamedTuple):
    """`cdf` is the exact posterior distribution function of the site `watched`, where known."""

    model: Callable
    watched: str
    cdf: Callable | None = None


def centred_schools():
    """Rubin's (1981) eight schools."""
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def model():
        mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
        tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
        with numpyro.plate("school", 8):
            numpyro.sample(
                "y", dist.Normal(numpyro.sample("theta", dist.Normal(mu, tau)), error), obs=y
            )

    grid = np.linspace(0, 80, 1601)
    marginals = (stats.multivariate_normal(cov=25 + np.diag(error**2 + tau**2)) for tau in grid)
    density = stats.halfcauchy(scale=5).pdf(grid) * [marginal.pdf(y) for marginal in marginals]
    cumulative = np.cumsum(density) - (density + density[0]) / 2
    return Hard(model, "tau", lambda tau: np.interp(tau, grid, cumulative / cumulative[-1]))


def funnel():
    def model():
        v = numpyro.sample("v", dist.Normal(0.0, 3.0))
        numpyro.sample("x", dist.Normal(0.0, jnp.exp(v / 2)).expand([9]))

    return Hard(model, "v", stats.norm(0, 3).cdf)


def cauchy():
    return Hard(lambda: numpyro.sample("x", dist.Cauchy().expand([10])), "x", stats.cauchy.cdf)


def hierarchical_logistic(groups=500, rows=5000):
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 3))
    logits = rng.normal(-0.5, 0.8, groups)[group] + x @ [1.0, -0.5, 0.2]
    y = rng.binomial(1, 1 / (1 + np.exp(-logits)))

    def model():
        mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
        tau = numpyro.sample("tau", dist.HalfNormal(1.0))
        effect = numpyro.sample("effect", dist.Normal(mu, tau).expand([groups]))
        b = numpyro.sample("b", dist.Normal(0.0, 2.0).expand([3]))
        numpyro.sample("y", dist.Bernoulli(logits=effect[group] + x @ b), obs=y)

    return Hard(model, "tau")


def stochastic_volatility(steps=3000):
    rng = np.random.default_rng(0)
    returns = np.exp(np.cumsum(rng.normal(0, 0.1, steps)) - 4) * rng.standard_t(8, steps)

    def model():
        sigma = numpyro.sample("sigma", dist.Exponential(10.0))
        s = numpyro.sample("s", dist.GaussianRandomWalk(sigma, steps))
        nu = numpyro.sample("nu", dist.Exponential(0.1))
        numpyro.sample("returns", dist.StudentT(nu, 0.0, jnp.exp(s - 4)), obs=returns)

    return Hard(model, "sigma")


HARD = {
    builder.__name__: builder
    for builder in (centred_schools, funnel, cauchy, hierarchical_logistic, stochastic_volatility)
}
