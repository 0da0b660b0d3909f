"""Two nested samplers on a NumPyro model: BlackJAX's nested slice sampling, and nautilus."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from tests.benchmarks.smc import flat_model

DRAWS = 20_000
KNOTS = np.concatenate([[0, 0.002, 0.01], np.linspace(0.04, 0.96, 24), [0.99, 0.998, 1]])


def run_nested_slice(model, seed, live):
    """With twice as many slice steps as dimensions, until the live points hold under 5%."""
    from blackjax.ns import utils

    flat, key = flat_model(model), jax.random.key(seed)
    x, d = jax.jit(jax.vmap(flat.draw))(jax.random.split(key, live))
    if d:
        return None
    sampler = blackjax.nss(
        lambda x: flat.log_prior((x, {})),
        lambda x: flat.log_likelihood((x, {})),
        num_inner_steps=max(2 * x.shape[1], 5),
        num_delete=live // 5,
    )
    state, step, dead = jax.jit(sampler.init)(x), jax.jit(sampler.step), []
    while not state.integrator.logZ_live - state.integrator.logZ < -3:
        state, info = step(jax.random.fold_in(key, len(dead)), state)
        dead.append(info)
    x = utils.sample(key, utils.finalise(state, dead, update_info=False), DRAWS).position
    return jax.jit(jax.vmap(lambda x: flat.values((x, {}))))(x)


def run_nautilus(model, seed, live):
    """Its unit cube maps to each coordinate's prior quantiles, with the exact Jacobian."""
    from nautilus import Sampler

    flat = flat_model(model)
    x, d = jax.jit(jax.vmap(flat.draw))(jax.random.split(jax.random.key(seed), 100_000))
    if d:
        return None
    knots = jnp.quantile(x, KNOTS, axis=0).T

    def position(cube):
        x = jax.vmap(jnp.interp, (0, None, 0))(cube, KNOTS, knots)
        return x, {}

    @jax.jit
    @jax.vmap
    def log_likelihood(cube):
        (x, _), (slopes, _) = jax.jvp(position, (cube,), (jnp.ones_like(cube),))
        value = flat.log_prior((x, {})) + flat.log_likelihood((x, {})) + jnp.log(slopes).sum()
        return jnp.nan_to_num(value, nan=-jnp.inf, neginf=-jnp.inf)

    settings = {"n_dim": len(knots), "n_live": live, "vectorized": True, "seed": seed}
    sampler = Sampler(lambda cube: cube, lambda cube: np.asarray(log_likelihood(cube)), **settings)
    sampler.run(n_eff=4000)
    points, log_weights, _ = sampler.posterior()
    weights = np.exp(log_weights - log_weights.max())
    chosen = np.random.default_rng(seed).choice(points, DRAWS, p=weights / weights.sum())
    return jax.jit(jax.vmap(lambda cube: flat.values(position(cube))))(chosen)
