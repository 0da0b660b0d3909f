"""What `dd.sample` gains from compiling once and from a second core, and its peak memory.

python -m tests.benchmarks.own_loop [second_call] [cores] [memory]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

import ddhmc_jax as dd
from tests.benchmarks.harness import clock, in_fresh_process, megabytes, print_header, print_row


def regression(x, y):
    b = numpyro.sample("b", dist.Normal(0.0, 5.0).expand([x.shape[1]]))
    numpyro.sample("y", dist.Normal(x @ b, numpyro.sample("sd", dist.HalfNormal(1.0))), obs=y)


def rows(seed, count, width):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, width)).astype(np.float32)
    return x, rng.normal(x @ rng.normal(size=width), 0.3).astype(np.float32)


def runner(sampler, warmup=500, draws=1000, **options):
    if sampler == "sample":
        return lambda *data: dd.sample(regression, *data, num_samples=draws // 2).get_samples()
    kernel = (NUTS if sampler == "NUTS" else dd.DDHMC)(regression)
    options = {"num_chains": 2, "progress_bar": False} | options
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, **options)
    return lambda *data: mcmc.run(jax.random.key(0), *data) or mcmc.get_samples()


def later_call(sampler, options):
    run, times = runner(sampler, **options), []
    for seed in range(4):
        with clock() as seconds:
            jax.block_until_ready(run(*rows(seed, 50, 2)))
        times.append(seconds)
    return np.median([(s.total, s.total - s.running) for s in times[1:]], axis=0)


def second_call():
    print_header("2,000 draws on new data", "Seconds", "Tracing and compiling", "Over `sample`")
    own = in_fresh_process(later_call, "sample", {})
    print_row("`sample`", *own, 1.0)
    reuse = {"jit_model_args": True, "progress_bar": True, "chain_method": "sequential"}
    for name, options in (("NUTS, two devices", {}), ("NUTS, `jit_model_args` and the bar", reuse)):
        peer = in_fresh_process(later_call, "NUTS", options, devices=2)
        print_row(name, *peer, peer[0] / own[0])


def costly():
    """A recurrence that XLA cannot spread over cores by itself."""
    y = np.random.default_rng(0).normal(size=20_000).astype(np.float32)

    def model():
        a = numpyro.sample("a", dist.Normal(0.0, 0.2).expand([3]))

        def step(level, value):
            return jnp.tanh(a[0] + a[1] * value + (0.5 + a[2]) * level), level

        numpyro.sample("y", dist.Normal(jax.lax.scan(step, 0.0, y)[1], 3.0), obs=y)

    with clock() as seconds:
        dd.sample(model, num_samples=4000)
    return seconds.total


def cores():
    print_header("One core, s", "Two cores, s", "Ratio")
    one, two = (in_fresh_process(costly, cores=count) for count in (1, 2))
    print_row(one, two, one / two)


def peak(sampler):
    data = rows(0, 650_000, 10)
    with clock() as seconds:
        run = runner(sampler, warmup=150, draws=200, chain_method="sequential")
        jax.block_until_ready(run(*data))
    return megabytes(), seconds.total


def memory():
    print_header("650,000 rows", "Peak, MB", "Seconds")
    for sampler in ("NUTS", "DDHMC", "sample"):
        print_row(sampler, *in_fresh_process(peak, sampler, cap=300) or ["stopped"])


if __name__ == "__main__":
    for task in (second_call, cores, memory):
        if task.__name__ in sys.argv[1:] or not sys.argv[1:]:
            task()
