"""Input past a limit is refused before memory is spent on it."""

import tracemalloc
from itertools import repeat

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import ddhmc_jax as dd
from ddhmc_jax._jax.devices import in_threads
from tests.problems import stored
from tests.problems.galleries import gesture


def vast(*shape, value=1.0):
    return np.broadcast_to(value, shape)


def sparse_file(path):
    with path.open("wb") as file:
        file.truncate(2**29 + 1)
    return path


def far_frames(path):
    path.write_text("frame,x,y\n0,1,1\n999999999999,2,2")
    return path


def wide_model():
    numpyro.sample("x", dist.Normal().expand([2**31]))


def many_draws(folder):
    dd.run_to_disk(stored.mcmc(2**30), folder, jax.random.key(0), stored.Y)


PAST = {
    "any array": lambda _: dd.hes(vast(2**31, 1, 2), 30),
    "masks": lambda _: dd.gei(vast(2**20, 64, 64, value=True)),
    "text file": lambda folder: dd.read(sparse_file(folder / "a.csv"), 30),
    "frame numbers": lambda folder: dd.read(far_frames(folder / "a.csv"), 30),
    "dtw cells": lambda _: dd.dtw(vast(2**22), vast(2**22)),
    "dtw path": lambda _: dd.dtw_path(vast(2**15), vast(2**15)),
    "dtw pairs": lambda _: dd.dtw_matrix(vast(2**15, 4)),
    "dtw matrix cells": lambda _: dd.dtw_matrix(vast(2**12, 2**10)),
    "clips": lambda _: dd.Gallery(repeat(gesture("nod", 0))),
    "deconvolution": lambda _: dd.deconvolve(vast(2**22 + 1, 2), stored.system()),
    "order": lambda _: dd.LDS(np.eye(65), np.ones(65), np.ones(65)),
    "fit": lambda _: dd.fit_sparse_lds(vast(2**19 + 1, 2)),
    "spike model": lambda _: dd.spike_model(vast(2**20, 2), stored.system(), 100),
    "segments": lambda _: dd.segment(vast(2**20, 1), 30),
    "lossy coding": lambda _: dd.segment(vast(2**15, 1), 30, method="lossy"),
    "unknowns": lambda _: dd.DDHMC(wide_model).search(),
    "starts": lambda _: dd.DDHMC(stored.model, num_starts=2**21),
    "guesses": lambda _: dd.DDHMC(stored.model, [{"x": 1.0}] * 5000),
    "loaded draws": many_draws,
}


@pytest.mark.parametrize("limit", PAST)
def test_refusal_takes_little_memory(limit, tmp_path):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"\d"):
            PAST[limit](tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def test_threads_keep_the_order_nest_and_raise_the_first_error():
    def row(index):
        return in_threads(lambda column: 10 * index + column, range(3), 3)

    assert in_threads(row, range(4), 4) == [[10 * i, 10 * i + 1, 10 * i + 2] for i in range(4)]
    with pytest.raises(ValueError, match="'a'"):
        in_threads(int, ["1", "a", "b", "c"], 4)
