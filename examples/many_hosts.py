"""One posterior on several hosts, saved as it goes. Start it once on each:

    python examples/many_hosts.py FOLDER FIRST_HOST:PORT NUMBER_OF_HOSTS THIS_HOST_NUMBER

With only a folder, it runs on this machine's devices. After a crash, start it again.
"""

import sys

import arviz as az
import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC

import ddhmc_jax as dd

folder, *cluster = sys.argv[1:] or ["many_hosts_run"]
if cluster:
    address, hosts, host = cluster
    jax.distributed.initialize(
        address,
        int(hosts),
        int(host),
        coordinator_bind_address=address,  # By default it listens on every interface.
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=20,  # How long a dead host goes unnoticed.
    )


def model(t, y):
    frequency = numpyro.sample("frequency", dist.Uniform(0.0, 3.0))
    numpyro.sample("y", dist.Normal(jax.numpy.sin(2 * np.pi * frequency * t), 0.5), obs=y)


t = np.arange(40.0) / 2
y = np.random.default_rng(0).normal(np.sin(2 * np.pi * 0.3 * t), 0.5)

kernel = dd.DDHMC(model, spread=True)
mcmc = MCMC(
    kernel,
    num_warmup=300,
    num_samples=2000,
    num_chains=4,
    chain_method=dd.spread,
    progress_bar=False,
)
dd.run_to_disk(mcmc, folder, jax.random.key(0), t, y)

if jax.process_index() == 0:
    print(az.summary(dd.open_run(folder)))
    print(dd.mode_summary(mcmc))
