"""NumPyro models whose posterior over regions is known exactly.

Each builder takes a seed and returns a Problem. `region(samples)` maps every draw to a
region, and `truth` holds the exact posterior mass of each region, so a sampler's error is
the total-variation distance between its region frequencies and `truth`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

from tests.problems.data import data_folder


class Problem(NamedTuple):
    model: Callable
    region: Callable
    truth: np.ndarray
    centers: np.ndarray | None = None
    subsets: np.ndarray | None = None

    def error(self, samples):
        regions = np.asarray(self.region(samples))
        found = np.bincount(regions, minlength=len(self.truth)) / len(regions)
        return 0.5 * np.abs(found - self.truth).sum()


def _log_evidence(design, y, prior_sd, noise_sd):
    """log p(y), up to a constant, of y = design @ b + noise with b integrated out."""
    width = design.shape[-1]
    transposed = np.swapaxes(design, -1, -2)
    precision = transposed @ design / noise_sd**2 + np.eye(width) / prior_sd**2
    pull = transposed @ y / noise_sd**2
    fit = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(-1)
    return 0.5 * (fit - np.linalg.slogdet(precision)[1]) - width * np.log(prior_sd)


def unequal_modes(seed=0, dim=20, modes=5, narrowest=0.85):
    """Far-apart correlated Gaussians of different weights and widths."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(modes, 3.0))
    means = rng.normal(0, 3, (modes, dim))
    shapes = rng.normal(size=(modes, dim, dim)) / np.sqrt(dim)
    covariances = shapes @ shapes.transpose(0, 2, 1) + 0.5 * np.eye(dim)
    covariances *= rng.uniform(narrowest, 1.0, (modes, 1, 1)) ** 2 / 4
    roots = np.linalg.cholesky(covariances)
    whiteners = np.linalg.inv(roots)
    offsets = np.log(weights) - np.linalg.slogdet(roots)[1]

    def model():
        prior = dist.Normal(0.0, 4.0).expand([dim]).to_event()
        x = numpyro.sample("x", prior)
        white = jnp.einsum("kij,kj->ki", whiteners, x - means)
        mixture = jnp.logaddexp.reduce(offsets - 0.5 * (white**2).sum(-1))
        numpyro.factor("modes", mixture - prior.log_prob(x))

    def region(samples):
        return ((np.asarray(samples["x"])[:, None] - means) ** 2).sum(-1).argmin(-1)

    return Problem(model, region, weights, means)


def cadence(seed=0, count=25):
    """The frequency of a periodic motion seen at nearly regular times, so that it aliases."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.choice(60, count, replace=False)) + rng.normal(0, 0.012, count)
    y = 1.5 * np.sin(2 * np.pi * rng.uniform(1.2, 1.4) * t + 1.0) + rng.normal(0, 0.4, count)
    low, high, bins = 0.05, 3.05, 12

    def model():
        phase = 2 * jnp.pi * numpyro.sample("frequency", dist.Uniform(low, high)) * t
        b = numpyro.sample("b", dist.Normal(0.0, 2.0).expand([3]).to_event())
        mean = b[0] * jnp.sin(phase) + b[1] * jnp.cos(phase) + b[2]
        numpyro.sample("y", dist.Normal(mean, 0.4), obs=y)

    def region(samples):
        share = (np.asarray(samples["frequency"]) - low) / (high - low)
        return np.minimum((share * bins).astype(int), bins - 1)

    grid = low + (np.arange(60_000) + 0.5) * (high - low) / 60_000
    phase = 2 * np.pi * grid[:, None] * t
    design = np.stack([np.sin(phase), np.cos(phase), np.ones_like(phase)], -1)
    mass = special.softmax(_log_evidence(design, y, 2.0, 0.4))
    return Problem(model, region, mass.reshape(bins, -1).sum(1))


def gallery(seed=0, clips=200, frames=100, width=6):
    """Which clip explains a query, when each clip needs its own continuous coefficients."""
    rng = np.random.default_rng(seed)
    bases = rng.normal(size=(clips, frames, width))
    for twin in range(1, 6):
        mixing = np.linalg.qr(rng.normal(size=(width, width)))[0]
        bases[twin] = bases[0] @ mixing + rng.normal(0, 0.01, (frames, width))
    bases = bases[(order := rng.permutation(clips))]
    y = bases[np.argmin(order)] @ rng.normal(size=width) + rng.normal(0, 0.3, frames)

    def model():
        clip = numpyro.sample("clip", dist.Categorical(logits=jnp.zeros(clips)))
        b = numpyro.sample("b", dist.Normal(0.0, 1.0).expand([width]).to_event())
        numpyro.sample("y", dist.Normal(jnp.asarray(bases)[clip] @ b, 0.3).to_event(1), obs=y)

    truth = special.softmax(_log_evidence(bases, y, 1.0, 0.3))
    return Problem(model, lambda samples: samples["clip"], truth)


def selection(seed=0, count=80, width=10):
    """Spike-and-slab regression in which pairs of predictors stand in for each other."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, width))
    x[:, 1] = x[:, 0] + rng.normal(0, 0.03, count)
    x[:, 3] = -x[:, 2] + rng.normal(0, 0.03, count)
    y = 2.0 * x[:, 0] - 1.5 * x[:, 2] + rng.normal(0, 0.5, count)

    def model():
        with numpyro.plate("predictor", width):
            used = numpyro.sample("used", dist.Bernoulli(0.1))
            b = numpyro.sample("b", dist.Normal(0.0, 5.0))
        numpyro.sample("y", dist.Normal(x @ (used * b), 0.5), obs=y)

    def region(samples):
        return np.asarray(samples["used"])[:, :4].astype(int) @ [8, 4, 2, 1]

    if width > 16:
        return Problem(model, region, _collapsed_gibbs(x, y, rng))
    subsets = np.array(list(itertools.product([0, 1], repeat=width)))
    log_mass = _log_evidence(x * subsets[:, None], y, 5.0, 0.5)
    mass = special.softmax(log_mass + stats.bernoulli(0.1).logpmf(subsets).sum(1))
    return Problem(model, region, mass.reshape(16, -1).sum(1), subsets=mass)


def _collapsed_gibbs(x, y, rng, sweeps=3000):
    """The law of `selection`'s first four indicators, with the coefficients integrated out.

    Those four are drawn together from their sixteen values, and the others one at a time.
    """
    gram, pull = x.T @ x / 0.5**2, x.T @ y / 0.5**2
    block = np.array(list(itertools.product([False, True], repeat=4)))

    @functools.cache
    def log_mass(key):
        used = np.frombuffer(key, bool)
        precision = gram[np.ix_(used, used)] + np.eye(used.sum()) / 5.0**2
        fit = pull[used] @ np.linalg.solve(precision, pull[used])
        return (fit - np.linalg.slogdet(precision)[1]) / 2 + used.sum() * np.log(1 / 9 / 5.0)

    used, laws = np.zeros(x.shape[1], bool), []
    for _ in range(sweeps):
        options = [np.concatenate([head, used[4:]]) for head in block]
        laws.append(special.softmax([log_mass(option.tobytes()) for option in options]))
        used = options[rng.choice(16, p=laws[-1])]
        for index in range(4, len(used)):
            flipped = used ^ (np.arange(len(used)) == index)
            if rng.logistic() < log_mass(flipped.tobytes()) - log_mass(used.tobytes()):
                used = flipped
    return np.mean(laws[20:], axis=0)


def labels(seed=0, count=150, explicit=False):
    """A three-part mixture: each of the six orders of its labels holds a sixth of the mass."""
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.choice([-4.0, 0.0, 5.0], count, p=[0.2, 0.3, 0.5]), 0.8)

    def model():
        share = numpyro.sample("share", dist.Dirichlet(jnp.full(3, 2.0)))
        with numpyro.plate("part", 3):
            mean = numpyro.sample("mean", dist.Normal(0.0, 5.0))
            sd = numpyro.sample("sd", dist.LogNormal(0.0, 0.5))
        with numpyro.plate("row", count):
            if explicit:
                label = numpyro.sample("label", dist.Categorical(share))
                parts = dist.Normal(mean[label], sd[label])
            else:
                parts = dist.MixtureSameFamily(dist.Categorical(share), dist.Normal(mean, sd))
            numpyro.sample("y", parts, obs=y)

    def region(samples):
        order = np.argsort(np.asarray(samples["mean"]), axis=1)
        return 2 * order[:, 0] + (order[:, 1] > order[:, 2])

    return Problem(model, region, np.full(6, 1 / 6))


def skewed_modes(seed=0, dim=30):
    """Two modes skewed in opposite directions, which no affine map carries onto each other."""
    weight = np.random.default_rng(seed).uniform(0.25, 0.4)

    def log_gumbel(z):
        return -(z + jnp.exp(-jnp.maximum(z, -20.0))).sum()

    def model():
        prior = dist.Normal(0.0, 5.0).expand([dim]).to_event()
        x = numpyro.sample("x", prior)
        first = np.log(weight) + log_gumbel(x - 4.0)
        second = np.log(1 - weight) + log_gumbel(-(x + 4.0) / 0.7) - dim * np.log(0.7)
        numpyro.factor("modes", jnp.logaddexp(first, second) - prior.log_prob(x))

    def region(samples):
        return (np.asarray(samples["x"]).mean(1) < 0).astype(int)

    return Problem(model, region, np.array([weight, 1 - weight]))


def planet(seed=0):
    """Real radial velocities of the star K2-24: the period of one circular orbit, with jitter.

    The data are RadVel's example. The seed is unused. The regions are 40 equal bins of log period.
    """
    path = data_folder() / "radial-velocity/epic203771098.csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    error, t, y = table[:, 1], table[:, 2] - table[:, 2].mean(), table[:, 3]
    low, high, bins = np.log(0.8), np.log(100.0), 40

    def model():
        phase = 2 * jnp.pi * t / jnp.exp(numpyro.sample("log_period", dist.Uniform(low, high)))
        b = numpyro.sample("b", dist.Normal(0.0, 10.0).expand([3]).to_event())
        jitter = numpyro.sample("jitter", dist.LogNormal(1.0, 0.7))
        mean = b[0] * jnp.sin(phase) + b[1] * jnp.cos(phase) + b[2]
        numpyro.sample("y", dist.Normal(mean, jnp.hypot(error, jitter)), obs=y)

    def region(samples):
        share = (np.asarray(samples["log_period"]) - low) / (high - low)
        return np.minimum((share * bins).astype(int), bins - 1)

    grid = low + (np.arange(12_000) + 0.5) * (high - low) / 12_000
    phase = 2 * np.pi * t / np.exp(grid)[:, None]
    design = np.stack([np.sin(phase), np.cos(phase), np.ones_like(phase)], -1)
    log_mass = []
    for log_jitter in np.linspace(0.0, 2.8, 36):
        sd = np.hypot(error, np.exp(log_jitter))
        without_signal = stats.norm(0, sd).logpdf(y).sum() + stats.norm(1, 0.7).logpdf(log_jitter)
        log_mass.append(without_signal + _log_evidence(design / sd[:, None], y / sd, 10.0, 1.0))
    return Problem(model, region, special.softmax(log_mass).sum(0).reshape(bins, -1).sum(1))


PROBLEMS = {
    builder.__name__: builder
    for builder in (unequal_modes, skewed_modes, cadence, labels, gallery, selection, planet)
}
