"""The peer for multimodal problems: BlackJAX's adaptive tempered SMC on a NumPyro model.

Each stage keeps an effective sample size of 0.8, then moves by HMC, with a diagonal mass from the
mean squared gradients and a step that follows the acceptance rate. Discrete entries get a sweep
of Metropolis updates with uniform proposals.
"""

from types import SimpleNamespace

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import adaptive_tempered, extend_params, resampling
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import compute_log_probs


def flat_model(model):
    """A particle is a flat unconstrained vector, and a dict of discrete values."""

    def latent_sites(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace()
        return {n: s for n, s in trace.items() if s["type"] == "sample" and not s["is_observed"]}

    sites = latent_sites(jax.random.key(0))
    discrete = {n: _values(s) for n, s in sites.items() if _is_discrete(s)}
    maps = {n: biject_to(s["fn"].support) for n, s in sites.items() if n not in discrete}

    def split(sites):
        x = ravel_pytree({name: maps[name].inv(sites[name]["value"]) for name in maps})
        return x, {name: sites[name]["value"] for name in discrete}

    def draw(key):
        (x, _), d = split(latent_sites(key))
        return x, d

    unravel = split(sites)[0][1]

    def values(particle):
        return {name: maps[name](z) for name, z in unravel(particle[0]).items()} | particle[1]

    def terms(particle):
        return compute_log_probs(model, (), {}, values(particle))[0]

    def log_prior(particle):
        z, value, log_probs = unravel(particle[0]), values(particle), terms(particle)
        volume = sum(maps[n].log_abs_det_jacobian(z[n], value[n]).sum() for n in maps)
        return volume + sum(log_probs[name] for name in sites)

    def log_likelihood(particle):
        return sum(term for name, term in terms(particle).items() if name not in sites)

    return SimpleNamespace(
        draw=draw,
        values=values,
        log_prior=log_prior,
        log_likelihood=log_likelihood,
        discrete=discrete,
    )


def run_smc(model, seed, particles, moves, leapfrogs):
    draw, values, log_prior, log_likelihood, discrete = vars(flat_model(model)).values()

    def move(key, state, logdensity, step_size, inverse_mass):
        (x, d), keys = state.position, jax.random.split(key, 3)
        hmc = blackjax.hmc(
            lambda x: logdensity((x, d)),
            step_size * jax.random.uniform(keys[0], minval=0.5, maxval=1.5),
            inverse_mass,
            leapfrogs,
        )
        moved, info = hmc.step(keys[1], hmc.init(x))
        for name, allowed in discrete.items():
            d = _sweep(keys[2], lambda d: logdensity((moved.position, d)), d, name, allowed)
        return state._replace(position=(moved.position, d)), info.acceptance_rate

    def start(position, _):
        return blackjax.mcmc.hmc.HMCState(position, None, None)

    kernel = adaptive_tempered.build_kernel(
        log_prior, log_likelihood, move, start, resampling.systematic, 0.8
    )

    @jax.jit
    def run(key):
        def stage(carry):
            key, state, step_size = carry
            key, stage_key = jax.random.split(key)
            some = jax.tree.map(lambda leaf: leaf[:: max(particles // 1000, 1)], state.particles)

            def tempered(x, d):
                return log_prior((x, d)) + state.tempering_param * log_likelihood((x, d))

            squares = jnp.nanmean(jax.vmap(jax.grad(tempered))(*some) ** 2, axis=0)
            inverse_mass = jnp.minimum(1 / squares, 10 * some[0].var(0))
            parameters = extend_params({"step_size": step_size, "inverse_mass": inverse_mass})
            state, info = kernel(stage_key, state, moves, parameters)
            return key, state, step_size * jnp.exp(info.update_info.mean() - 0.7)

        keys = jax.random.split(key, 3)
        state = adaptive_tempered.init(jax.vmap(draw)(jax.random.split(keys[0], particles)))
        carry = keys[1], state, jnp.asarray(0.5)
        _, state, _ = jax.lax.while_loop(lambda c: c[1].tempering_param < 1, stage, carry)
        kept = resampling.systematic(keys[2], state.weights, particles)
        return jax.vmap(values)(jax.tree.map(lambda leaf: leaf[kept], state.particles))

    return jax.block_until_ready(run(jax.random.key(seed)))


def _values(site):
    values = site["fn"].enumerate_support()
    return range(int(values.min()), int(values.max()) + 1)


def _is_discrete(site):
    return site["fn"].support.is_discrete


def _sweep(key, logdensity, d, name, allowed):
    count, low, size = d[name].size, allowed.start, len(allowed)
    offset_key, test_key = jax.random.split(jax.random.fold_in(key, size))
    offsets = jax.random.randint(offset_key, (count,), 1, size)
    thresholds = jnp.log(jax.random.uniform(test_key, (count,)))

    def update(index, carry):
        flat, value = carry
        trial = flat.at[index].set(low + (flat[index] - low + offsets[index]) % size)
        new = logdensity(d | {name: trial.reshape(d[name].shape)})
        accept = thresholds[index] < new - value
        return jnp.where(accept, trial, flat), jnp.where(accept, new, value)

    flat, _ = jax.lax.fori_loop(0, count, update, (d[name].ravel(), logdensity(d)))
    return d | {name: flat.reshape(d[name].shape)}
