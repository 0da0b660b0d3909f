"""Several devices, and several processes on loopback."""

import ipaddress
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ddhmc_jax as dd
from tests.helpers import assert_mean, draws_of
from tests.problems import stored
from tests.problems.galleries import gesture

ROOT = Path(__file__).parents[1]
# The example, then a gallery. Then the second host dies, and the first must not wait for ever.
HOST = """
import os, runpy, sys, jax, numpy as np
from tests.test_hosts import distances
names = runpy.run_path("examples/many_hosts.py")
np.save(f"{sys.argv[1]}/distances{jax.process_index()}", distances(True))
if jax.process_index():
    os._exit(9)
names["dd"].spread(lambda x: x + 1)(np.arange(2))
"""


def distances(spread):
    return stored.gallery(spread=spread).distances(gesture("nod", 9))


@pytest.mark.contract
def test_chains_starts_and_clips_on_two_devices():
    run = stored.mcmc(1000, spread=True, num_chains=3)
    run.run(jax.random.key(0), stored.Y)
    assert_mean(draws_of(run, "x") > 0, 0.5)
    assert len(set(draws_of(run, "x")[:, -1])) == 3
    np.testing.assert_allclose(distances(True), distances(False), rtol=1e-4)


def test_two_hosts_give_the_results_of_one_and_notice_a_death(tmp_path, monkeypatch):
    # JAX's collectives listen on whatever the host's name resolves to.
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("the host's name does not resolve to loopback")
    if jax.default_backend() != "cpu":
        pytest.skip("the hosts use CPUs, so their draws would differ from this process's")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    settings = {n: v for n, v in os.environ.items() if not n.lower().endswith("_proxy")}
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, tmp_path / "two", address, "2", number],
            cwd=ROOT,
            env=settings,
        )
        for number in "01"
    ]
    try:
        monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "one")])
        one = runpy.run_path(str(ROOT / "examples" / "many_hosts.py"))["mcmc"]
        codes = [host.wait(300) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert codes[0] != 0 and codes[1] == 9
    np.testing.assert_array_equal(
        dd.open_run(tmp_path / "two").posterior["frequency"], draws_of(one, "frequency")
    )
    for number in "01":
        np.testing.assert_array_equal(
            np.load(tmp_path / "two" / f"distances{number}.npy"), distances(True)
        )
