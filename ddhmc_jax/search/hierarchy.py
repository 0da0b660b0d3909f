"""Fit the transport of a hierarchical model. Its joint mode lies at a scale of zero: no guide."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from ddhmc_jax.mcmc.hierarchy import KNOTS, Chains, Groups, Hierarchy, Splines
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable
from ddhmc_jax.search.effects import Effects, Priors, find_effects
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.meanfield import fit_meanfield

_STEP = 0.5
_REPEATS = 2
_PROFILE = np.sinh(np.linspace(-4, 4, 64)) / np.sinh(4)
_PROFILE_REACH = 14.0


def fit_hierarchy(
    model: Searchable, density: BatchedDensity, valid: Rows, rng: np.random.Generator, announce: Callable[[Searchable], object]
) -> Hierarchy | None:
    """None unless some effects' precision depends on other sites, and rivals their likelihood's.

    A variational fit gives first values of the scales. Then the likelihood's expansion and the
    scales' peak under the transport are found by turns.
    """
    candidates, has_parents = model.gaussian_sites()
    if not has_parents.any():
        return None
    d, near = (
        valid.d[0],
        density.origin.x + rng.uniform(-1, 1, (config.HIERARCHY_STARTS, density.dim)),
    )
    priors = Priors(density, near[0], d)
    if (effects := find_effects(priors, candidates, rng)) is None:
        return None
    near = np.where(np.isfinite(density(near, d)[0])[:, None], near, valid.x[0])
    starts = Rows(near, np.tile(d, (len(near), 1)))
    fits = map(
        Fitter(density, rng).evaluate,
        fit_meanfield(density, starts, np.full(density.dim, 0.1), rng),
        starts.d,
    )
    center, widths, *_ = max(fits, key=lambda fit: fit.elbo).transport
    for turn in range(config.HIERARCHY_TURNS):
        hierarchy, widths, share = _expansion(priors, effects, center, widths, rng)
        if turn == 0 and not share @ has_parents[priors.leaves] > config.PRIOR_SHARE:
            return None
        inner = BatchedDensity(transformed := model.under((hierarchy,)))
        if turn == 0:
            announce(transformed)
        origin = hierarchy.start(center[None], d[None], rng)[0]
        origin[:, hierarchy.effects] = 0
        (peak,), (height,) = lbfgs(inner, Rows(origin, d[None]), np.ones(density.dim))
        if not np.isfinite(height):
            return None
        is_effect = effects.sites[priors.leaves]
        center = np.where(is_effect, hierarchy.center, peak)
        center[hierarchy.scales] = hierarchy.splines.forward(peak[hierarchy.scales])[0]
        # At its peak z is zero if the expansion still holds there.
        if np.sum(peak[is_effect] ** 2) < config.SETTLED * np.sqrt(is_effect.sum()):
            break
    return hierarchy._replace(splines=_splines(inner, hierarchy, peak, d))


def _expansion(
    priors: Priors,
    effects: Effects,
    center: np.ndarray,
    widths: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Hierarchy, np.ndarray, np.ndarray]:
    """The likelihood about the effects' conditional mode, from differences of its gradient.

    Also the effects' conditional widths, and the prior's share of each one's precision.
    """
    density, d, is_effect = priors.density, priors.d, effects.sites[priors.leaves]
    center = lbfgs(density, Rows(center[None], d[None]), widths, is_effect)[0][0]

    def slopes(x: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, "rows dim"]:
        return (density(x, d)[1] - [priors.gradient(effects.sites, row) for row in x]) * is_effect

    def times(v: Float[np.ndarray, "rows dim"], at: np.ndarray = center) -> np.ndarray:
        before, after = slopes(np.concatenate([at - v, at + v])).reshape(2, *v.shape)
        return (before - after) / 2

    def columns(places: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray]:
        """Step a column of places at a time. Random signs cancel what the pattern leaves out."""
        steps = _STEP * widths[places] * rng.choice([-1, 1], (repeats, *places.shape))
        v = np.zeros((repeats, places.shape[1], density.dim))
        v[:, np.arange(places.shape[1]), places] = steps
        products = times(v.reshape(-1, density.dim)).reshape(v.shape)
        blocks = np.mean(products[:, :, places].transpose(0, 2, 3, 1) / steps[:, :, None], axis=0)
        return blocks, products[0].T / steps[0, 0]

    parts, curvatures = [], np.zeros(density.dim)
    for part in effects.parts:
        places = part.places.reshape(-1, 1) if isinstance(part, Chains) else part.places
        blocks = _power(columns(places, _REPEATS)[0], 1)
        curvatures[places] = np.diagonal(blocks, axis1=1, axis2=2)
        parts.append(part._replace(curvature=blocks.reshape(part.curvature.shape)))
    border = effects.border.places
    corner, edges = (
        columns(border, 1) if border.size else (np.zeros((1, 0, 0)), np.zeros((density.dim, 0)))
    )
    coupling, corner = _semidefinite(parts[:1], edges, corner)
    curvatures[border] = np.diagonal(corner, axis1=1, axis2=2)

    scales = np.flatnonzero(~is_effect)
    scales = scales[: len(scales) * (len(scales) <= config.MOST_SCALES)]
    v = _STEP * widths * is_effect * rng.choice([-1, 1], density.dim)
    moved = center + 0.1 * np.concatenate([[0 * center], np.arange(density.dim) == scales[:, None]])
    bends, slope = times(np.tile(v, (len(moved), 1)), moved) @ v, slopes(moved)
    gains = np.where((bends > 0) & (bends[0] > 1e-3), bends / bends[0], 1.0)
    hierarchy = Hierarchy(
        parts=tuple(parts),
        border=Groups(border, corner),
        coupling=coupling,
        sites=effects.sites.astype(float),
        center=center,
        anchor=d,
        slope=slope[0],
        scales=scales,
        log_gains=np.log(gains[1:]) / 0.1,
        drifts=(slope[1:] / gains[1:, None] - slope[0]) / 0.1,
        splines=Splines(center[scales] + KNOTS[0], np.ones((len(scales), len(KNOTS)))),
    )
    signs = rng.choice([-1.0, 1.0], (_REPEATS, density.dim)) * is_effect
    prior = np.abs(np.mean([priors.times(effects.sites, s, center) * s for s in signs], axis=0))
    widths = np.where(is_effect & (prior + curvatures > 0), (prior + curvatures) ** -0.5, widths)
    return hierarchy, widths, np.nan_to_num(prior / (prior + curvatures))


def _power(blocks: np.ndarray, exponent: float) -> np.ndarray:
    """Of the positive part of symmetric blocks. A likelihood need not be log-concave."""
    values, axes = np.linalg.eigh(np.nan_to_num(blocks + blocks.mT) / 2)
    is_positive = values > 1e-6 * values.max(-1, keepdims=True, initial=0)
    return (axes * np.where(is_positive, np.abs(values) ** exponent, 0)[..., None, :]) @ axes.mT


def _semidefinite(
    first: list[Groups | Chains], edges: Float[np.ndarray, "dim border"], corner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first part's coupling and the border's block, such that all of H is semidefinite."""
    if not first:
        return np.zeros((0, 0, edges.shape[1])), _power(corner, 1)
    [(places, blocks)] = first
    blocks = blocks.reshape(-1, 1, 1) if isinstance(first[0], Chains) else blocks
    whitened = _power(blocks, -0.5) @ edges[places].reshape(*blocks.shape[:2], edges.shape[1])
    squares = np.einsum("gsi,gsj->ij", whitened, whitened)
    coupling = (_power(blocks, 0.5) @ whitened).reshape(*places.shape, edges.shape[1])
    return coupling, squares + _power(corner - squares, 1)


def _splines(
    inner: BatchedDensity, hierarchy: Hierarchy, peak: np.ndarray, d: np.ndarray
) -> Splines:
    """Match each scale's profile through the peak, which is nearly its marginal, to a normal."""
    lowest, slopes = (column.copy() for column in hierarchy.splines)
    for index, place in enumerate(hierarchy.scales):
        x = np.tile(peak, (len(_PROFILE), 1))
        x[:, place] += _PROFILE_REACH * _PROFILE
        values, gradients = inner(x, d)
        if np.isfinite(values).sum() < 3:
            continue
        # Between the points, the log density is the integral of its interpolated gradient.
        line, known = x[np.isfinite(values), place], gradients[np.isfinite(values), place]
        grid = np.interp(np.linspace(0, 1, 4000), np.linspace(0, 1, len(line)), line)
        steps = np.gradient(grid)
        log_density = np.cumsum(np.interp(grid, line, known) * steps)
        mass = (
            np.exp(log_density - log_density[np.abs(grid - peak[place]).argmin()]).clip(max=10)
            * steps
        )
        levels = (np.cumsum(mass) - mass / 2) / mass.sum()
        edges = np.interp(ndtr(np.append(KNOTS - 0.5, KNOTS[-1] + 0.5)), levels, grid)
        if np.all(np.diff(edges) > 0):
            slopes[index] = np.diff(edges)
            half = (slopes[index, :4] + slopes[index, 1:5]).sum() / 2
            lowest[index] += np.interp(0.5, levels, grid) - KNOTS[0] - half
    return Splines(lowest, slopes)
