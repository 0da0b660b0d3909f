"""One small value of each kind that can be saved, and a small run."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC

import ddhmc_jax as dd
from tests.problems.galleries import gesture

LABELS = ["saut à côté", "a/b", "$5 or $6"]
Y = np.array([2.8, 3.1, 3.3, 2.8], np.float32)


def logdensity(position):
    side, count, x = position
    return -0.5 * (x - 9 * side) ** 2 + jnp.log(1.0 + side) - jnp.abs(count - 3.0)


def proposal():
    found = dd.find_proposal(
        jax.random.key(0), logdensity, (0, 0, 0.0), ranges=(range(2), None, None)
    )
    return dd.guided(found, np.zeros(2), np.zeros(2))


def gallery(**options):
    clips = [
        gesture(action, seed, fps=10) for seed, action in enumerate(["nod", "wave", "kick"] * 2)
    ]
    return dd.Gallery(clips, LABELS * 2, [1, 1, 1, (2, "b"), (2, "b"), (2, "b")], **options)


def silhouettes():
    masks = np.zeros((4, 8, 8), bool)
    masks[:, 2:7, 3:5] = True
    return dd.Clip.from_silhouettes(masks, 25, frames=masks.astype(np.uint8))


def system():
    return dd.LDS([[0.9, -0.2], [0.2, 0.9]], [1, 0], np.eye(2))


def fit():
    return dd.fit_sparse_lds(system().simulate(np.arange(60) % 25 == 9), 2)


MAKERS = {
    "proposal": proposal,
    "gallery": lambda: gallery(pathways=["shape", "hes", "spikes"]),
    "clip": silhouettes,
    "system": system,
    "fit": fit,
    "body": lambda: dd.fit_body(gesture("wave", 0), 2),
}


def structured():
    """A funnel, an angle, and four exchangeable means."""
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 1.0))
    numpyro.sample("effect", dist.Normal(0.0, scale).expand([5]))
    numpyro.sample("angle", dist.VonMises(3.1, 20.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 5.0).expand([4]))
    fits = dist.Normal(mean[:, None], 0.1).log_prob(np.array([-6.0, -2.0, 1.0, 5.0]))
    numpyro.factor("cover", jax.nn.logsumexp(fits, 0))


def result():
    dd.log_evidence(found := dd.sample(structured, num_samples=50))
    return found


def model(y, width=10.0):
    x = numpyro.sample("x", dist.Normal(0.0, width))
    size = numpyro.deterministic("size", jnp.abs(x))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(size, 0.5), obs=y)


def mcmc(draws=40, spread=False, **options):
    options = {"num_warmup": 60, "num_chains": 2, "progress_bar": False} | options
    options.setdefault("chain_method", dd.spread if spread else "sequential")
    return MCMC(dd.DDHMC(model, spread=spread), num_samples=draws, **options)
