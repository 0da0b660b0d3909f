"""Simulation-based calibration: a prior draw's rank among its posterior's draws is uniform."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer import Predictive
from scipy import stats

import ddhmc_jax as dd

DATA_SETS, DRAWS, THINNING = 40, 99, 10
T = np.array([0.0, 1.0, 2.05, 3.0, 4.95, 7.0])
X = np.random.default_rng(0).normal(size=(12, 1)) + np.random.default_rng(1).normal(0, 0.2, (12, 3))


def aliased(y=None):
    watched = numpyro.sample("watched", dist.Uniform(0.0, 2.0))
    size = numpyro.sample("size", dist.Normal(1.5, 0.5))
    numpyro.sample("y", dist.Normal(size * jnp.sin(2 * jnp.pi * watched * T), 0.3), obs=y)


def spike_and_slab(y=None):
    used = numpyro.sample("used", dist.Bernoulli(0.5).expand([3]))
    b = numpyro.sample("b", dist.Normal(0.0, 2.0).expand([3]))
    numpyro.deterministic("watched", used[0] + jnp.tanh(b[0]) / 2)
    numpyro.sample("y", dist.Normal(X @ (used * b), 0.5), obs=y)


def uniformity(ranks):
    return stats.kstest((ranks + 0.5) / (DRAWS + 1), "uniform").pvalue


@pytest.mark.parametrize("model", [aliased, spike_and_slab])
def test_ranks_are_uniform(model):
    truth = jax.device_get(Predictive(model, num_samples=DATA_SETS)(jax.random.key(0)))
    kernel = dd.DDHMC(model, num_starts=64)

    @jax.jit
    def run(state, y):
        def draw(state, _):
            state = jax.lax.fori_loop(0, THINNING, lambda _, s: kernel.sample(s, (y,), {}), state)
            return state, kernel.postprocess_fn((y,), {})(state.z)["watched"]

        return jax.lax.scan(draw, state, length=DRAWS + 10)[1][10:]

    states = (
        kernel.init(jax.random.key(i), 3 * THINNING, None, (y,)) for i, y in enumerate(truth["y"])
    )
    draws = np.array([run(state, y) for state, y in zip(states, truth["y"], strict=True)])
    assert uniformity((draws < truth["watched"][:, None]).sum(1)) > 1e-3

    # The check has teeth: too narrow a posterior would fail it.
    narrow = draws.mean(1, keepdims=True) + 0.1 * (draws - draws.mean(1, keepdims=True))
    assert uniformity((narrow < truth["watched"][:, None]).sum(1)) < 1e-3
