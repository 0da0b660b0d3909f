"""Find which sites are Gaussian given the rest, and where their precision is sparse."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ddhmc_jax._jax.compat import UNOPTIMISED
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.hierarchy import Chains, Groups, gaussian_terms
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity

Sites = Bool[np.ndarray, " leaves"]


class Effects(NamedTuple):
    """The sites, as sparse parts and a dense border. The curvatures are not yet known."""

    sites: Sites
    parts: tuple[Groups | Chains, ...]
    border: Groups


class Priors:
    """The gradient of some sites' Gaussian priors, about one point.

    If ``is_conjugate``, the normal likelihoods count among them.
    """

    def __init__(
        self, density: BatchedDensity, x: np.ndarray, d: np.ndarray, is_conjugate: bool = False
    ) -> None:
        self.density, self.x, self.d, self.is_conjugate = density, x, d, is_conjugate
        self.leaves = density.layout.leaf_of_coordinate()
        self._tolerance = 1e3 * np.finfo(density.dtype).eps + 1e-6

    def weights(self, sites: Sites) -> Float[np.ndarray, " terms"]:
        return np.append(sites, [1.0] * self.is_conjugate).astype(float)

    def gradient(self, sites: Sites, x: Float[np.ndarray, " dim"]) -> Float[np.ndarray, " dim"]:
        arguments = cast((self.weights(sites), x, self.d), self.density.dtype)
        return np.asarray(_gradient(self.density.program, *arguments), float)

    def times(self, sites: Sites, v: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """``Q v``, on the sites' entries."""
        x = self.x if x is None else x
        return (self.gradient(sites, x - v) - self.gradient(sites, x + v)) / 2 * sites[self.leaves]

    def are_quadratic(self, sites: Sites, rng: np.random.Generator) -> bool:
        v = rng.normal(size=self.x.size) * sites[self.leaves]
        first, second = (
            self.times(sites, v),
            self.times(sites, v, self.x + 0.7 * v[::-1] * (v != 0) + v),
        )
        return self.agree(first, second)

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool(np.abs(first - second).max() <= self._tolerance * np.abs(first).max())


def find_effects(
    priors: Priors,
    candidates: Sites,
    rng: np.random.Generator,
    largest_dense: int = config.LARGEST_BORDER_SITE,
) -> Effects | None:
    """Take sites from the largest down, while their priors stay jointly quadratic and sparse."""
    sizes, found = np.bincount(priors.leaves, minlength=len(candidates)), None
    for leaf in sorted(np.flatnonzero(candidates).tolist(), key=lambda leaf: -sizes[leaf]):
        sites = np.arange(len(sizes)) == leaf
        sites |= False if found is None else found.sites
        if priors.are_quadratic(sites, rng):
            found = _with_site(priors, found, sites, leaf, rng, largest_dense) or found
    if found is None:
        return None
    # Where Q depends on nothing, a fixed preconditioner does as well.
    is_effect = found.sites[priors.leaves]
    v, elsewhere = rng.normal(size=(2, is_effect.size))
    products = (
        priors.times(found.sites, v * is_effect, priors.x + step * elsewhere * ~is_effect)
        for step in (0, 0.5)
    )
    return None if priors.agree(*products) else found


def conjugate_effects(
    priors: Priors, candidates: Sites, rng: np.random.Generator
) -> Effects | None:
    """Effects that are exactly Gaussian given the rest and the data, if they are most of a model.

    Such are a factor model's scores, and a non-centred model's under a normal likelihood.
    """
    sizes, dim = np.bincount(priors.leaves, minlength=len(candidates)), priors.x.size
    if "conjugate" not in priors.density.program.code.shapes:
        return None
    if sizes.max(where=candidates, initial=0) < config.SMALLEST_CONJUGATE:
        return None
    found = find_effects(priors, candidates, rng, largest_dense=1)
    if found is None or found.border.places.size > config.LARGEST_GROUP:
        return None
    return found if 2 * sum(part.places.size for part in found.parts) >= dim else None


def _with_site(
    priors: Priors,
    found: Effects | None,
    sites: Sites,
    leaf: int,
    rng: np.random.Generator,
    largest_dense: int,
) -> Effects | None:
    """The cheapest place for one more site under which Q has no entry outside the pattern."""
    places = priors.density.layout.places(leaf)
    parts, border = (found.parts, found.border.places) if found else ((), np.zeros((1, 0), int))
    rows, options = places.reshape(len(places) if places.ndim else 1, -1), []
    for index, part in enumerate(parts):
        if isinstance(part, Groups) and len(part.places) == len(rows):
            wider = _groups(np.hstack([part.places, rows]))
            options.append(((*parts[:index], wider, *parts[index + 1 :]), border))
    if places.size > (largest_dense if parts else config.SMALLEST_PART):
        shapes = places.reshape(-1, 1), rows, rows.T
        own = [
            *map(_groups, shapes),
            *(Chains(shape, np.zeros(shape.shape)) for shape in shapes[1:] if len(shape) > 2),
        ]
        options += [((*parts, part), border) for part in own]
    if border.size + places.size <= config.LARGEST_BORDER:
        options.append((parts, np.hstack([border, places.reshape(1, -1)])))
    for parts, border in options:
        is_small = all(part.colours.max() < config.LARGEST_GROUP for part in parts)
        if is_small and _has_pattern(priors, sites, parts, rng):
            return Effects(sites, parts, _groups(border))
    return None


def _groups(places: np.ndarray) -> Groups:
    size = places.shape[1] * (places.shape[1] <= config.LARGEST_BORDER)
    return Groups(places, np.broadcast_to(0.0, (len(places), size, size)))


def _has_pattern(priors: Priors, sites: Sites, parts: tuple, rng: np.random.Generator) -> bool:
    """Whether the products with one vector a colour predict the product with a random one."""
    if not parts:
        return True
    colours = np.full(priors.x.size, -1)
    for part in parts:
        colours[part.places] = part.colours
    products = np.stack(
        [priors.times(sites, 1.0 * (colours == c)) for c in range(colours.max() + 1)], -1
    )
    v, predicted = rng.normal(size=colours.size) * (colours >= 0), np.zeros(colours.size)
    for part in parts:
        own, values = products[part.places], v[part.places]
        if isinstance(part, Groups):
            predicted[part.places] = np.einsum("gij,gj->gi", own[..., : values.shape[1]], values)
            continue
        padded = np.pad(values, ((1, 1), (0, 0)))
        for shift in (-1, 0, 1):
            entries = np.take_along_axis(own, (part.colours[..., None] + shift) % 3, -1)[..., 0]
            predicted[part.places] += entries * padded[1 + shift : len(padded) - 1 + shift]
    return priors.agree(priors.times(sites, v) * (colours >= 0), predicted)


@jax.jit(compiler_options=UNOPTIMISED)
def _gradient(density: Program, sites: Array, x: Array, d: Array) -> Array:
    terms = gaussian_terms(density, sites.size)
    return jax.grad(lambda x: (sites * terms(x, d)).sum())(x)
