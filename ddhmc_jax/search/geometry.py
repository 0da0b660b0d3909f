"""Find the coordinates that are angles, and those in which the density has steps."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from ddhmc_jax.mcmc.reparameterisation import Bins, Circles
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.modes import Basin, masses
from ddhmc_jax.search.outward import widths_of
from ddhmc_jax.search.starts import Starts

_END = 12.0
_MOST_ANGLES = 256
_BISECTIONS = 30
_SHIFTS = np.array([0, 2, 2 * np.pi, -4 * np.pi, 512 * np.pi])


def periodic_angles(starts: Starts, points: Rows) -> Circles | None:
    """Coordinates in which the density varies, and repeats after 2π. A leaf is tried as a whole.

    Only one period is then kept, so a mistake here would cut the posterior short. A proper prior
    cannot repeat. Far from a peak, rounding can hide its slope, so the test is repeated at peaks.
    """
    density, (x, d) = starts.density, points.take(slice(2))
    leaves = density.layout.leaf_of_coordinate()
    is_free, is_small = ~density.is_proper[leaves], np.bincount(leaves)[leaves] <= config.QUICK_SCAN
    masks = [leaves == leaf for leaf in np.unique(leaves[is_free & ~is_small])]
    masks += [np.arange(density.dim) == index for index in np.flatnonzero(is_free & is_small)]
    masks = _repeating(density, np.array(masks[:_MOST_ANGLES]), Rows(x, d))
    if len(masks):
        masks = _repeating(density, masks, Rows(lbfgs(density, Rows(x, d), starts.scale)[0], d))
    if not len(masks):
        return None
    coordinates = np.flatnonzero(masks.any(0))
    return Circles(coordinates, np.full(len(coordinates), -0.5), np.ones(len(coordinates), bool))


def _repeating(
    density: BatchedDensity, masks: Bool[np.ndarray, "masks dim"], points: Rows
) -> Bool[np.ndarray, "kept dim"]:
    if not len(masks):
        return masks
    trials = points.x[:, None] + masks[:, None, None] * _SHIFTS[:, None]
    flat = trials.reshape(-1, density.dim)
    d = np.tile(np.repeat(points.d, len(_SHIFTS), axis=0), (len(masks), 1))
    values, gradients = density(flat, d)
    # A shifted angle is rounded too.
    slack = np.finfo(density.dtype).eps * np.abs(gradients * flat).sum(1) + _rounding(
        density, values
    )
    values, slack = (a.reshape(trials.shape[:3]) for a in (values, slack))
    changes = np.abs(values[..., 1:] - values[..., :1]) - slack[..., 1:]
    return masks[np.all(changes[..., 1:] < 0, (1, 2)) & np.any(changes[..., 0] > 0.01, 1)]


def recut(
    density: BatchedDensity, modes: list[Basin], old: Circles | None, shared: bool
) -> Circles | None:
    """Circles cut where there is least mass, if any mode now lies at a cut.

    Under a logit, an interval's ends meet if the density has equal heights there, with the
    Jacobian's slopes of ±1. Where cuts are ``shared`` within a site, they keep its symmetries.
    """
    centers = np.stack([mode.fit.transport.center for mode in modes])
    widths = np.stack(list(map(widths_of, modes)))
    is_heavy = masses(modes) > config.MATTERS
    touches = np.any((np.abs(centers) + 2 * widths > 3)[is_heavy] & (widths[is_heavy] > 0.3), 0)
    sites = density.layout.leaf_of_coordinate() if shared else np.arange(density.dim)
    if not len(tried := np.flatnonzero(np.isin(sites, sites[touches]))[:_MOST_ANGLES]):
        return None
    levels = np.linspace(0, 1, 17)[1:-1]
    line = np.array([-_END, _END, *(np.log(levels) - np.log1p(-levels))])
    x = np.tile(centers[0], (len(tried), len(line), 1))
    x[np.arange(len(tried)), :, tried] = line
    values, gradients = density(x.reshape(-1, density.dim), modes[0].fit.d)
    slopes = gradients.reshape(x.shape)[np.arange(len(tried)), :2, tried]
    heights = values.reshape(x.shape[:2]) + np.logaddexp(0, line) + np.logaddexp(0, -line)
    meets = np.abs(heights[:, 0] - heights[:, 1]) < 0.05 + _rounding(density, heights[:, 0])
    meets &= np.all(np.abs(slopes - [1, -1]) < 0.05, axis=1)
    meets &= heights[:, 0] > heights[:, 2:].min(1) + config.DEEP_CUT
    if not meets.any():
        return None
    tried, places = tried[meets], np.linspace(0, 1, 64, endpoint=False)
    turns = expit(centers[:, tried])
    spreads = (widths[:, tried] * turns * (1 - turns)).clip(0.05)
    nearness = np.exp(
        (np.cos(2 * np.pi * (places[:, None, None] - turns)) - 1) / (2 * np.pi * spreads) ** 2
    )
    opposite = places[(masses(modes) @ nearness @ (sites[tried, None] == sites[tried])).argmin(0)]
    cuts, periodic = np.zeros(density.dim), np.zeros(density.dim, bool)
    if old is not None:
        cuts[old.coordinates], periodic[old.coordinates] = old.cuts, old.is_periodic
    cuts[tried] += opposite
    coordinates = np.flatnonzero(periodic | (cuts != 0))
    return Circles(coordinates, cuts[coordinates], periodic[coordinates])


def steps_in(starts: Starts, basin: Basin) -> Bins | None:
    """Bins for the coordinates along which the density jumps within a basin."""
    density, rng, transport = starts.density, starts.rng, basin.fit.transport

    def has_steps(changed: Bool[np.ndarray, "lanes dim"]) -> Bool[np.ndarray, " lanes"]:
        first, other = transport.forward(rng.normal(size=(2, *changed.shape)))
        return _bisect(density, first, np.where(changed, other, first), basin.fit.d)

    lanes = min(density.width, config.STEP_LANES)
    if has_steps(np.ones((lanes, density.dim), bool)).mean() < config.STEP_SHARE:
        return None
    if density.dim > config.MOST_STEPPED:
        return None
    each = np.repeat(np.eye(density.dim, dtype=bool), config.STEP_LANES, axis=0)
    shares = has_steps(each).reshape(density.dim, -1).mean(1)
    # The entries of a site share their bins, which keeps any symmetry among them.
    leaves = density.layout.leaf_of_coordinate()
    is_stepped = shares > config.STEP_SHARE / 2
    is_stepped |= (np.bincount(leaves, is_stepped) > np.bincount(leaves) / 3)[leaves] & (shares > 0)
    if not len(coordinates := np.flatnonzero(is_stepped)):
        return None
    peers = leaves[coordinates, None] == leaves[coordinates]
    loc, scale = (peers @ a[coordinates] / peers.sum(1) for a in (starts.center, starts.scale))
    return Bins(coordinates, loc, scale / 1.6, np.asarray(config.NUM_BINS))


def _bisect(
    density: BatchedDensity,
    first: Float[np.ndarray, "lanes dim"],
    last: Float[np.ndarray, "lanes dim"],
    d: np.ndarray,
) -> Bool[np.ndarray, " lanes"]:
    """Halve each segment toward the change that its gradients leave unexplained.

    A smooth density's remainder vanishes. Rounding noise shows in both halves, and a step in one.
    """
    ends = np.stack([first, last]).astype(density.dtype).astype(float)
    values, gradients = (a.reshape(2, len(first), -1) for a in density(np.concatenate(ends), d))
    is_open, lanes = np.isfinite(values).all((0, 2)), np.arange(len(first))
    is_step = np.zeros_like(is_open)
    for _ in range(_BISECTIONS):
        if not is_open.any():
            break
        middle = ends.mean(0).astype(density.dtype)
        value, gradient = density(middle, d)
        change = np.vecdot(gradients + gradient, middle - ends) / 2
        left = np.abs(value - values[..., 0] - change) - _rounding(density, value)
        is_open &= np.isfinite(value) & (left.max(0) > config.SMALLEST_STEP)
        is_short = np.abs(ends[1] - ends[0]).max(1) < 1e-4 * np.abs(last - first).max(1)
        is_step |= is_open & is_short & (left.min(0) < 0.01) & (np.abs(change).max(0) < 0.01)
        is_open &= ~is_step
        dropped = left.argmin(0), lanes
        ends[dropped], values[dropped], gradients[dropped] = middle, value[:, None], gradient
    return is_step


def _rounding(density: BatchedDensity, values: np.ndarray) -> np.ndarray:
    return 1e-3 + 64 * np.finfo(density.dtype).eps * np.abs(values)
