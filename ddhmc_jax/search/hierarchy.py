"""Fit the transport of a hierarchical model. Its joint mode lies at a scale of zero: no guide."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from ddhmc_jax.mcmc.hierarchy import KNOTS, Chains, Groups, Hierarchy, Splines
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, Searchable
from ddhmc_jax.search.effects import Effects, Priors, Sites, conjugate_effects, find_effects
from ddhmc_jax.search.gaussian_fit import Fitter
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.meanfield import fit_meanfield
from ddhmc_jax.search.starts import Starts

_STEP = 0.5
_NOISE_GAIN = 0.5
_REPEATS, _AVERAGED, _ASCENT = 2, 8, 100
_PROFILE = np.sinh(np.linspace(-4, 4, 64)) / np.sinh(4)
_PROFILE_REACH = 14.0


class _Expansion(NamedTuple):
    """With the effects' conditional widths, and the prior's share of each one's precision."""

    hierarchy: Hierarchy
    widths: Float[np.ndarray, " dim"]
    prior_shares: Float[np.ndarray, " dim"]


def fit_hierarchy(
    model: Searchable,
    starts: Starts,
    valid: Rows,
    rng: np.random.Generator,
    announce: Callable[[Searchable], object],
) -> Hierarchy | None:
    """None unless some effects' precision depends on other sites, and rivals their likelihood's.

    A variational fit gives first values of the scales. Then the likelihood's expansion and the
    scales' peak under the transport are found by turns.
    """
    density, (candidates, has_parents) = starts.density, model.gaussian_sites()
    near = density.origin.x + rng.uniform(-1, 1, (config.HIERARCHY_STARTS, density.dim))
    priors = Priors(density, near[0], d := valid.d[0])
    effects = find_effects(priors, candidates, rng) if has_parents.any() else None
    if effects is None:
        priors, has_parents = Priors(density, near[0], d, is_conjugate=True), candidates
        if (effects := conjugate_effects(priors, candidates, rng)) is None:
            return None
    near = np.where(np.isfinite(density(near, d)[0])[:, None], near, valid.x[0])
    rows = Rows(near, np.tile(d, (len(near), 1)))
    fits = fit_meanfield(density, rows, np.full(density.dim, 0.1), rng)
    fits = map(Fitter(density, rng).evaluate, fits, rows.d)
    center, widths, *_ = max(fits, key=lambda fit: fit.elbo).transport
    while True:
        mode, multimodal = _conditional_mode(starts, priors, effects, center, widths)
        if not multimodal.any():
            break
        candidates = candidates & ~multimodal
        if (effects := find_effects(priors, candidates, rng)) is None:
            return None
    expansion = _expansion(priors, effects, mode, widths, rng, at_center=True)
    if not expansion.prior_shares @ has_parents[priors.leaves] > config.PRIOR_SHARE:
        return None
    if not (hierarchy := _by_ascents(model, priors, effects, expansion, rng, announce)):
        # No Gaussian follows a product of effects closely, so a dense border would not pay.
        effects = find_effects(priors, candidates, rng, largest_dense=1) or effects
        hierarchy = _by_variational_fits(model, priors, effects, center, widths, rng)
    are_scales = _are_scales(priors, hierarchy, rng)
    if priors.is_conjugate:
        # Q depends on a factor model's loadings too, and splines would hide their sign flips.
        are_scales &= ~candidates[priors.leaves[hierarchy.scales]]
    return hierarchy._replace(splines=hierarchy.splines.without(~are_scales))


def _conditional_mode(
    starts: Starts, priors: Priors, effects: Effects, center: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, Sites]:
    """The effects' peak given the rest, and the sites in which other ascents end across a valley.

    A transport fitted to one peak of such a site would hide its others from the search.
    """
    density, is_effect = priors.density, effects.sites[priors.leaves]
    x = np.vstack([center, np.where(is_effect, starts.draw(config.CONDITIONAL_STARTS).x, center)])
    peaks, _ = lbfgs(density, Rows(x, np.tile(priors.d, (len(x), 1))), widths, is_effect)
    multimodal = np.zeros_like(effects.sites)
    for peak in peaks[1:]:
        if density.has_valley(peaks[0], peak, priors.d):
            changes = np.abs(peak - peaks[0]) / widths
            multimodal[priors.leaves[changes >= changes.max() / 2]] = True
    return peaks[0], multimodal & effects.sites


def _are_scales(priors: Priors, hierarchy: Hierarchy, rng: np.random.Generator) -> np.ndarray:
    """Those of θ that Q or H depends on. A spline on another could hide a symmetry or an angle."""
    sites, center = hierarchy.sites[: len(priors.density.layout.leaves)] > 0, hierarchy.center
    v = rng.normal(size=center.size) * sites[priors.leaves]
    base, *moved = (
        priors.times(sites, v, center + 0.5 * (np.arange(center.size) == place))
        for place in (-1, *hierarchy.scales)
    )
    is_parent = np.array([not priors.agree(base, product) for product in moved], bool)
    return is_parent | (np.abs(hierarchy.log_gains) > _NOISE_GAIN)


def _by_ascents(
    model: Searchable,
    priors: Priors,
    effects: Effects,
    expansion: _Expansion,
    rng: np.random.Generator,
    announce: Callable[[Searchable], object],
) -> Hierarchy | None:
    """The peak under the transport is nearly the scales' marginal mode. Expand again there.

    None if that peak lies far from where the transport expects the effects.
    """
    is_effect, d = effects.sites[priors.leaves], priors.d
    for turn in range(config.HIERARCHY_TURNS):
        hierarchy, widths, *_ = expansion
        inner, origin = _inner(model, hierarchy, rng, None if turn else announce)
        (peak,), (height,) = lbfgs(inner, origin, np.ones(inner.dim), max_evaluations=_ASCENT)
        if not (np.isfinite(height) and np.mean(peak[is_effect] ** 2) < 1):
            return None
        # There z is zero if the expansion still holds.
        if np.sum(peak[is_effect] ** 2) < config.SETTLED * np.sqrt(is_effect.sum()):
            return hierarchy._replace(splines=_splines(inner, hierarchy, peak, d))
        center = np.where(is_effect, hierarchy.center, peak)
        center[hierarchy.scales] = hierarchy.splines.forward(peak[hierarchy.scales])[0]
        mode = lbfgs(priors.density, Rows(center[None], d[None]), widths, is_effect)[0][0]
        expansion = _expansion(priors, effects, mode, widths, rng, at_center=True)
    return expansion.hierarchy


def _by_variational_fits(
    model: Searchable,
    priors: Priors,
    effects: Effects,
    center: np.ndarray,
    widths: np.ndarray,
    rng: np.random.Generator,
) -> Hierarchy:
    """Where the likelihood is not log-concave, peaks lie far from the mass."""
    hierarchy, widths, *_ = _expansion(priors, effects, center, widths, rng, at_center=False)
    for _ in range(config.HIERARCHY_TURNS - 1):
        inner, origin = _inner(model, hierarchy, rng, None)
        [fit] = fit_meanfield(inner, origin, np.where(effects.sites[priors.leaves], 0.5, 0.1), rng)
        outer = inner.in_batches(partial(inner.program.mapped, "outer"), fit.center[None], origin.d)
        hierarchy, widths, *_ = _expansion(
            priors, effects, outer[0][0], widths, rng, at_center=False
        )
    return hierarchy


def _inner(
    model: Searchable, hierarchy: Hierarchy, rng: np.random.Generator, announce: Callable | None
) -> tuple[BatchedDensity, Rows]:
    """The density under the transport, and the point that maps to the expansion's centre."""
    transformed = model.under((hierarchy,))
    if announce:
        announce(transformed)
    origin = Rows(*hierarchy.start(hierarchy.center[None], hierarchy.anchor[None], rng))
    origin.x[:, hierarchy.effects] = 0
    return BatchedDensity(transformed), origin


def _expansion(
    priors: Priors,
    effects: Effects,
    center: np.ndarray,
    widths: np.ndarray,
    rng: np.random.Generator,
    at_center: bool,
) -> _Expansion:
    """The likelihood from differences of its gradient, at the centre or averaged about it."""
    density, d, is_effect = priors.density, priors.d, effects.sites[priors.leaves]
    offsets = widths * is_effect * rng.normal(size=(_AVERAGED // 2, density.dim))
    offsets = 0 * offsets[:1] if at_center else np.concatenate([offsets, -offsets])

    def slopes(x: Float[np.ndarray, "rows dim"]) -> Float[np.ndarray, "rows dim"]:
        total = np.mean([density(x + offset, d)[1] for offset in offsets], axis=0)
        return (total - [priors.gradient(effects.sites, row) for row in x]) * is_effect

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
        sites=priors.weights(effects.sites),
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
    return _Expansion(hierarchy, widths, np.nan_to_num(prior / (prior + curvatures)))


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
