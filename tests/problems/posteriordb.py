"""Eight posteriordb posteriors as zero-argument NumPyro models. Run them in float64.

`model(name)` is the model and `reference(name)` gives posteriordb's 10,000 reference draws
as {site: array of shape (chains, draws, ...)}. Three models keep the original's flat priors
(kidiq, garch, earnings), so they cannot be sampled from the prior.
"""

import json
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from tests.problems.data import data_folder


def _read(file_name):
    with zipfile.ZipFile(data_folder() / "posteriordb" / file_name) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def data(name):
    raw = _read(f"{name.split('-')[0]}.data.json.zip")
    return {key: np.asarray(value, float) for key, value in raw.items()}


def reference(name):
    chains = _read(f"{name}.draws.json.zip")
    sites = {}
    for column in chains[0]:
        sites.setdefault(column.split("[")[0], []).append([chain[column] for chain in chains])
    return {
        site: np.asarray(columns[0]) if site in chains[0] else np.stack(columns, -1)
        for site, columns in sites.items()
    }


def _flat(name, support=constraints.real, shape=()):
    return numpyro.sample(name, dist.ImproperUniform(support, (), shape))


def _normal(name, sd, size):
    return numpyro.sample(name, dist.Normal(0.0, sd).expand([size]).to_event())


def _schools(d):
    def model():
        mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
        tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
        theta = numpyro.deterministic("theta", mu + tau * _normal("z", 1.0, 8))
        numpyro.sample("y", dist.Normal(theta, d["sigma"]), obs=d["y"])

    return model


def _kidiq(d):
    def model():
        beta = _flat("beta", shape=(2,))
        sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
        line = beta[0] + beta[1] * d["mom_iq"]
        numpyro.sample("y", dist.Normal(line, sigma), obs=d["kid_score"])

    return model


def _autoregression(d):
    order, y = int(d["K"]), d["y"]
    lags = np.stack([y[order - lag : -lag] for lag in range(1, order + 1)], 1)

    def model():
        alpha = numpyro.sample("alpha", dist.Normal(0.0, 10.0))
        beta = _normal("beta", 10.0, order)
        sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
        numpyro.sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y[order:])

    return model


def _garch(d):
    y, first = d["y"], d["sigma1"] ** 2

    def model():
        mu = _flat("mu")
        alpha0 = _flat("alpha0", constraints.positive)
        # Flat on the triangle alpha1 + beta1 < 1 is Beta(1, 2) times a uniform share of the rest.
        alpha1 = numpyro.sample("alpha1", dist.Beta(1.0, 2.0))
        share = numpyro.sample("share", dist.Uniform(0.0, 1.0))
        beta1 = numpyro.deterministic("beta1", share * (1 - alpha1))
        shocks = alpha0 + alpha1 * (y[:-1] - mu) ** 2
        _, later = jax.lax.scan(lambda v, shock: (shock + beta1 * v,) * 2, first, shocks)
        numpyro.sample("y", dist.Normal(mu, jnp.sqrt(jnp.append(first, later))), obs=y)

    return model


def _blr(d):
    def model():
        beta = _normal("beta", 10.0, d["X"].shape[1])
        sigma = numpyro.sample("sigma", dist.HalfNormal(10.0))
        numpyro.sample("y", dist.Normal(d["X"] @ beta, sigma), obs=d["y"])

    return model


def _diamonds(d):
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(0)

    def model():
        b = _normal("b", 1.0, x.shape[1])
        intercept = numpyro.sample("Intercept", dist.StudentT(3.0, 8.0, 10.0))
        sigma = numpyro.sample("sigma", dist.FoldedDistribution(dist.StudentT(3.0, 0.0, 10.0)))
        numpyro.sample("y", dist.Normal(intercept + x @ b, sigma), obs=d["Y"])

    return model


def _earnings(d):
    height, male = d["height"], d["male"]
    x = np.stack([np.ones_like(height), height, male, height * male], 1)
    y = np.log(d["earn"])

    def model():
        beta = _flat("beta", shape=(4,))
        sigma = _flat("sigma", constraints.positive)
        numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)

    return model


def _gp_counts(d):
    squares, size, counts = (d["x"][:, None] - d["x"]) ** 2, len(d["x"]), d["k"].astype(int)

    def model():
        rho = numpyro.sample("rho", dist.Gamma(25.0, 4.0))
        alpha = numpyro.sample("alpha", dist.HalfNormal(2.0))
        kernel = alpha**2 * jnp.exp(-0.5 * squares / rho**2) + 1e-10 * np.eye(size)
        f = numpyro.deterministic("f", jnp.linalg.cholesky(kernel) @ _normal("z", 1.0, size))
        numpyro.sample("k", dist.Poisson(jnp.exp(f), validate_args=False), obs=counts)

    return model


BUILDERS = {
    "eight_schools-eight_schools_noncentered": _schools,
    "kidiq-kidscore_momiq": _kidiq,
    "arK-arK": _autoregression,
    "garch-garch11": _garch,
    "sblrc-blr": _blr,
    "diamonds-diamonds": _diamonds,
    "earnings-logearn_interaction": _earnings,
    "gp_pois_regr-gp_pois_regr": _gp_counts,
}


def model(name):
    return BUILDERS[name](data(name))
