"""Runs on disk: broken and resumed, they give the draws of an unbroken run."""

import os
import shutil
import subprocess
import sys

import arviz as az
import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan

import ddhmc_jax as dd
from ddhmc_jax.sampling import launch
from tests.helpers import assert_mean, draws_of
from tests.problems.stored import Y, mcmc
from tests.test_saving import VERSION_1

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run, folder = mcmc(600, thinning=2), tmp_path_factory.mktemp("run")
    dd.run_to_disk(run, folder, KEY, Y)
    return run, folder


@pytest.mark.contract
def test_it_opens_in_arviz_as_a_plain_run_does(unbroken):
    run, folder = unbroken
    opened, plain = dd.open_run(folder), az.from_numpyro(run)
    for group in ("posterior", "sample_stats", "observed_data"):
        for name, values in opened[group].data_vars.items():
            np.testing.assert_array_equal(values, plain[group][name])
            assert values.dims == plain[group][name].dims
    assert opened.posterior["x"].shape == (2, 300) and "lp" in opened.sample_stats
    assert len(dd.mode_summary(run).table) == 2
    assert_mean(draws_of(run, "size"), Y.sum() / 4.0025)


def test_crashes_in_warm_up_and_in_a_write(unbroken, tmp_path, monkeypatch):
    """The benchmark `crashes` does the same with real processes and SIGKILL."""
    left, sync = [], os.fsync

    def crash_soon(descriptor):
        if not left.pop():
            raise KeyboardInterrupt
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", crash_soon)
    for writes in (4, 90):
        left[:] = range(writes)
        with pytest.raises(KeyboardInterrupt):
            dd.run_to_disk(mcmc(400, thinning=2), tmp_path, KEY, Y, save_every=0)
        monkeypatch.setattr(launch, "search", None)
    assert 0 < dd.open_run(tmp_path).posterior.sizes["draw"] < 200
    monkeypatch.setattr(os, "fsync", sync)
    dd.run_to_disk(resumed := mcmc(600, thinning=2), tmp_path, KEY, Y)
    np.testing.assert_array_equal(draws_of(resumed, "x"), draws_of(unbroken[0], "x"))


@pytest.mark.parametrize("versions_differ", [False, True])
def test_other_runs_are_refused(unbroken, monkeypatch, versions_differ):
    if versions_differ:
        monkeypatch.setattr(numpyro, "__version__", "0")
    folder, nudged = unbroken[1], Y + np.float32([1e-6, 0, 0, 0])
    for arguments in ((nudged,), (Y[:3],), (Y, 11.0)):
        with pytest.raises(ValueError, match="another model or other data"):
            dd.run_to_disk(mcmc(600, thinning=2), folder, KEY, *arguments)
    with pytest.raises(ValueError, match="has thinning 2"):
        dd.run_to_disk(mcmc(600), folder, KEY, Y)
    for option in ({"search_seed": 1}, {"num_starts": 9}, {"guesses": [{"x": 1.0}]}):
        other = mcmc(600, thinning=2)
        other.sampler = dd.DDHMC(other.sampler.model, **option)
        with pytest.raises(ValueError, match=f"has {next(iter(option))}"):
            dd.run_to_disk(other, folder, KEY, Y)
    with pytest.raises(TypeError, match="takes no"):
        dd.run_to_disk(mcmc(600, thinning=2), folder, KEY, Y, extra_fields=("i",))
    with pytest.raises(ValueError, match="has rng_key"):
        dd.run_to_disk(mcmc(600, thinning=2), folder, jax.random.key(1), Y)


def test_version_1_opens_and_resumes_past_a_damaged_part(tmp_path):
    folder = shutil.copytree(VERSION_1 / "run", tmp_path / "run")
    first = dd.open_run(folder).posterior["x"].values
    (folder / "part-000003.ddhmc").write_bytes(b"PK")
    with pytest.raises(dd.ReadError, match=r"part-000003.*damaged.*parts=2"):
        dd.open_run(folder)
    np.testing.assert_array_equal(dd.open_run(folder, parts=2).posterior["x"], first)
    (folder / "part-000003.ddhmc").unlink()
    dd.run_to_disk(longer := mcmc(1000, chain_method="vectorized"), folder, KEY, Y)
    np.testing.assert_array_equal(draws_of(longer, "x")[:, :40], first)
    assert_mean(draws_of(longer, "x") > 0, 0.5)


def test_a_folder_takes_one_job_until_that_dies(tmp_path):
    code = (
        "import sys, pathlib, time; from ddhmc_jax.io.checkpoints import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            with pytest.raises(ValueError, match="Another job is running"):
                dd.run_to_disk(mcmc(), tmp_path, KEY, Y)
        finally:
            job.kill()
    dd.run_to_disk(mcmc(), tmp_path, KEY, Y)
    assert dd.open_run(tmp_path).posterior["x"].shape == (2, 40)


def test_any_names_and_a_plate_inside_scan_reopen(tmp_path):
    def model():
        numpyro.sample("draw", dist.Normal())
        with numpyro.handlers.scope(prefix="home"):
            numpyro.sample("x", dist.Normal())
        with numpyro.plate("unit", 3):
            level = numpyro.sample("level", dist.Normal())

        def step(carry, _):
            with numpyro.plate("unit", 3):
                numpyro.deterministic("fit", level + carry)
            return carry + 1, None

        scan(step, 0.0, None, length=3)

    run = numpyro.infer.MCMC(dd.DDHMC(model), num_warmup=50, num_samples=9, progress_bar=False)
    dd.run_to_disk(run, tmp_path, KEY)
    posterior = dd.open_run(tmp_path).posterior
    assert {name: posterior[name].dims[2:] for name in posterior.data_vars} == {
        "draw_": (),
        "home.x": (),
        "level": ("unit",),
        "fit": ("fit_dim_0", "unit"),
    }
