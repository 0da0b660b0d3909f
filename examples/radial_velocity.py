"""The period of a planet on a circular orbit, from a table of its star's radial velocities.

The table needs a header that names the time (days), the velocity and its error (m/s).
"""

import argparse
import re
import sys
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as dist
from numpyro.infer import MCMC

import ddhmc_jax as dd

COLUMNS = {
    "time": ("t", "time", "jd", "bjd", "mjd"),
    "velocity": ("vel", "mnvel", "rv", "velocity"),
    "error": ("errvel", "err", "e_rv", "rv_err", "error", "sigma"),
}


def model(t, error, velocity, shortest, longest):
    log_period = numpyro.sample("log_period", dist.Uniform(np.log(shortest), np.log(longest)))
    phase = 2 * jnp.pi * t / numpyro.deterministic("period", jnp.exp(log_period))
    spread = velocity.std()
    b = numpyro.sample("b", dist.Normal(0.0, 1.5 * spread).expand([3]).to_event())
    jitter = numpyro.sample("jitter", dist.LogNormal(np.log(0.4 * spread), 0.7))
    mean = velocity.mean() + b[0] * jnp.sin(phase) + b[1] * jnp.cos(phase) + b[2]
    numpyro.sample("velocity", dist.Normal(mean, jnp.hypot(error, jitter)), obs=velocity)


def read_velocities(path):
    """Time, velocity and error, from the rows below the first line that names all three."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for start, line in enumerate(lines):  # noqa: B007
        separator = next((mark for mark in "\t;,|" if mark in line), r"\s+")
        header = [
            cell.strip(" \"'#").lower()
            for cell in re.split(separator.replace("|", r"\|"), line.strip(" #"))
        ]
        found = [
            [i for i, cell in enumerate(header) if cell in names] for names in COLUMNS.values()
        ]
        if all(len(columns) == 1 for columns in found):
            break
    else:
        raise ValueError(f"no header in this UTF-8 text names one column for each of {COLUMNS}")
    options = {"sep": separator, "header": None, "dtype": str, "encoding_errors": "replace"}
    table = pd.read_csv(path, skiprows=start + 1, usecols=np.ravel(found), **options)
    cells = table[np.ravel(found)].dropna(how="all")
    if separator != ",":
        cells = cells.replace(",", ".", regex=True)
    numbers = cells.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if len(bad := cells[~np.isfinite(numbers).all(1)]):
        raise ValueError(f"the row {bad.iloc[0].tolist()} is not three numbers; mend or delete it")
    if len(numbers) < 5:
        raise ValueError("an orbit needs at least five rows")
    return numbers.T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--shortest", type=float, default=0.8, help="shortest period, in days")
    parser.add_argument("--longest", type=float, default=100.0, help="longest period, in days")
    parser.add_argument("--picture", default="period.png")
    options = parser.parse_args()
    try:
        t, velocity, error = read_velocities(options.table)
    except (OSError, ValueError) as problem:
        sys.exit(f"{options.table}: {problem}")

    numpyro.enable_x64()  # A long baseline needs the digits of the phase.
    settings = {"num_chains": 4, "chain_method": "vectorized"}
    mcmc = MCMC(dd.DDHMC(model), num_warmup=500, num_samples=5000, **settings)
    mcmc.run(jax.random.key(0), t - t.mean(), error, velocity, options.shortest, options.longest)
    print(az.summary(az.from_numpyro(mcmc)))
    summary = dd.mode_summary(mcmc)
    modes = summary.table.assign(period=np.exp(summary.table["log_period"]))
    print(modes[["period", "mass", "mcse", "hits", "switches"]].head(10).round(3))
    print(summary.verdict)

    period = np.asarray(mcmc.get_samples()["period"])
    figure, axis = plt.subplots(figsize=(8, 3.2), layout="constrained")
    bins = np.geomspace(options.shortest, options.longest, 300)
    axis.hist(period, bins, weights=np.full(period.size, 1 / period.size))
    axis.set(xscale="log", xlabel="period (days)", ylabel="posterior mass")
    figure.savefig(options.picture, dpi=110)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
