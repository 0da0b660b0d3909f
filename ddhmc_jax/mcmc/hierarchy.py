"""A transport that depends on the scales, for hierarchical models.

The effects u are Gaussian a priori given the rest θ, with precision Q(θ). With their likelihood
replaced by a Gaussian of precision H, they are ``u = m(θ) + L⁻ᵀ z``, where ``L Lᵀ = Q(θ) + H``.
That is non-centred where the data are weak and centred where they are strong. Any H is exact.
Kleppe (2019) and Osmundsen, Kleppe and Liesenfeld (2021) give close relatives.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import assign
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.factors import Factor, factor_blocks, factor_chains

GaussianTerms = Callable[[Array, Array], Float[Array, " sites"]]
KNOTS = np.arange(-4.0, 5.0)
_LARGEST_LOG_GAIN = 8.0


def gaussian_terms(density: Program, count: int) -> GaussianTerms:
    """Each site's Gaussian log prior. A ``count`` of one more adds the normal likelihoods."""
    return density.bind(
        "gaussian" if count == density.code.shapes["gaussian"].size else "conjugate"
    )


class Groups(NamedTuple):
    """Effects whose precision is block-diagonal. ``curvature`` is their part of H."""

    places: Int[AnyArray, "groups size"]
    curvature: Float[AnyArray, "groups size size"]

    @property
    def colours(self) -> Int[np.ndarray, "groups size"]:
        """Entries of one colour share no row of Q, so one product with Q reveals them all."""
        return np.broadcast_to(np.arange(self.places.shape[1]), self.places.shape)

    def factor(self, products: Float[Array, "groups size colours"], gain: Array) -> Factor:
        return factor_blocks(
            _jittered(products[..., : self.places.shape[1]] + gain * self.curvature)
        )


class Chains(NamedTuple):
    """Effects whose precision is tridiagonal along the first axis, as a random walk's is."""

    places: Int[AnyArray, "steps chains"]
    curvature: Float[AnyArray, "steps chains"]

    @property
    def colours(self) -> Int[np.ndarray, "steps chains"]:
        return np.broadcast_to(np.arange(len(self.places))[:, None] % 3, self.places.shape)

    def factor(self, products: Float[Array, "steps chains colours"], gain: Array) -> Factor:
        steps, colours = jnp.arange(len(self.places))[:, None, None], np.arange(3)
        own, before = (
            jnp.sum(products[..., :3] * (t % 3 == colours), -1) for t in (steps, steps - 1)
        )
        diagonal = _jittered((own + gain * self.curvature)[..., None, None])[..., 0, 0]
        return factor_chains(diagonal, before * (steps[..., 0] > 0))


class Splines(NamedTuple):
    """Increasing maps that make skewed scales Gaussian. Their slopes are piecewise linear."""

    lowest: Float[AnyArray, " scales"]
    slopes: Float[AnyArray, "scales knots"]

    def forward(self, z: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp, knots = namespace(self, z), KNOTS.astype(z.dtype)
        parts, bends = (z[..., None] - knots[:-1]).clip(0, 1), xp.diff(self.slopes)
        inside = xp.sum(parts * (self.slopes[:, :-1] + bends * parts / 2), axis=-1)
        beyond = (z - z.clip(knots[0], knots[-1])) * xp.where(z < 0, *self.slopes[:, [0, -1]].T)
        return self.lowest + inside + beyond, xp.log(self.slopes[:, 0] + xp.sum(bends * parts, -1))

    def inverse(self, x: AnyArray) -> AnyArray:
        xp, first = namespace(self, x), self.slopes[:, :-1]
        bends, x = xp.diff(self.slopes), x - self.lowest
        rises = first + bends / 2
        parts = (x[..., None] - (xp.cumsum(rises, -1) - rises)).clip(0, rises)
        inside = xp.sum(
            2 * parts / (first + xp.sqrt(xp.maximum(first**2 + 2 * bends * parts, 0))), -1
        )
        beyond = (x - x.clip(0, rises.sum(-1))) / xp.where(x < 0, *self.slopes[:, [0, -1]].T)
        return float(KNOTS[0]) + inside + beyond

    def without(self, scales: np.ndarray) -> "Splines":
        """With the identity for some of the scales."""
        return Splines(
            np.where(scales, KNOTS[0], self.lowest), np.where(scales[:, None], 1, self.slopes)
        )


class _Conditional(NamedTuple):
    """For each part, its factor, its rows of ``L⁻¹`` times the border's columns, and ``Lᵀ m``."""

    factors: list[Factor]
    couplings: list[Array]
    means: list[Array]


class Hierarchy(NamedTuple):
    """The effects are some large parts with sparse precision, and a small dense border.

    Attributes:
        parts: Only the first is joined to the border by the likelihood, through ``coupling``.
        border: One group, which may be empty.
        sites: One for each site whose Gaussian prior makes up Q, and otherwise zero. A last,
            extra one puts the normal likelihoods in Q too, exactly, as a factor model needs.
        center, anchor: The x and d about which the likelihood is expanded.
        slope: The likelihood's gradient there.
        scales: The places of θ, unless there are too many to fit the next three for.
        log_gains: H and the slope grow by ``exp(log_gains @ Δθ)``, as with a noise scale.
        drifts: The slope's change with θ.
        splines: From the inner values of θ to the outer.
    """

    parts: tuple[Groups | Chains, ...]
    border: Groups
    coupling: Float[AnyArray, "groups size border"]
    sites: Float[AnyArray, " sites"]
    center: Float[AnyArray, " dim"]
    anchor: Int[AnyArray, " discrete"]
    slope: Float[AnyArray, " dim"]
    scales: Int[AnyArray, " scales"]
    log_gains: Float[AnyArray, " scales"]
    drifts: Float[AnyArray, "scales dim"]
    splines: Splines

    @property
    def effects(self) -> Int[AnyArray, " effects"]:
        places = [part.places.ravel() for part in (*self.parts, self.border)]
        return namespace(places).concatenate(places)

    def forward(self, terms: GaussianTerms, x: Array, d: Array) -> tuple[Array, Array, Array]:
        scales, log_slopes = self.splines.forward(x[self.scales])
        x = x.at[self.scales].set(scales, unique_indices=True)
        factors, couplings, means = self._conditional(terms, x)
        shifted = [
            mean + x[part.places]
            for mean, part in zip(means, (*self.parts, self.border), strict=True)
        ]
        border = factors[-1].solve_upper(shifted[-1][..., None]).ravel()
        parts = [
            factor.solve_upper((z - jnp.sum(coupling * border, -1))[..., None]).ravel()
            for factor, coupling, z in zip(factors, couplings, shifted, strict=False)
        ]
        effects = self.center[self.effects] + jnp.concatenate([*parts, border])
        log_det = log_slopes.sum() - sum(factor.log_det for factor in factors)
        return x.at[self.effects].set(effects, unique_indices=True), d, log_det

    def inverse(self, terms: GaussianTerms, x: Array, d: Array) -> tuple[Array, Array]:
        factors, couplings, means = self._conditional(terms, x)
        offsets = [(x - self.center)[part.places] for part in (*self.parts, self.border)]
        z = [
            f.times_upper(u[..., None])[..., 0] - m
            for f, u, m in zip(factors, offsets, means, strict=True)
        ]
        z = [
            *(own + jnp.sum(c * offsets[-1][0], -1) for own, c in zip(z, couplings, strict=False)),
            z[-1],
        ]
        x = x.at[self.effects].set(jnp.concatenate([own.ravel() for own in z]))
        return x.at[self.scales].set(self.splines.inverse(x[self.scales])), d

    def start(
        self, x: np.ndarray, d: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        x = assign(x, self.effects, rng.normal(size=(len(x), self.effects.size)))
        return assign(x, self.scales, self.splines.inverse(x[:, self.scales])), d

    def _conditional(self, terms: GaussianTerms, x: Array) -> _Conditional:
        """Q comes from a few Hessian-vector products of the model's own priors."""
        count = max((part.colours.max() + 1 for part in self.parts), default=0)
        colours = [*(part.colours.ravel() for part in self.parts), count + self.border.colours[0]]
        colours = jnp.full(x.size, -1).at[self.effects].set(np.concatenate(colours))
        probes = (colours == jnp.arange(count + self.border.places.size)[:, None]).astype(x.dtype)
        prior = jax.grad(lambda x: jnp.sum(self.sites * terms(x, self.anchor)))
        pull, product = jax.linearize(prior, jnp.where(colours >= 0, self.center, x))
        products = -jax.vmap(product)(probes).T

        change = (x - self.center)[self.scales]
        gain = jnp.exp(jnp.sum(self.log_gains * change).clip(-_LARGEST_LOG_GAIN, _LARGEST_LOG_GAIN))
        pull += gain * (self.slope + jnp.sum(change[:, None] * self.drifts, axis=0))

        # Eliminate each part, which leaves the border its Schur complement.
        found = _Conditional([], [], [])
        corner = _jittered(products[self.border.places][..., count:] + gain * self.border.curvature)
        border_pull = pull[self.border.places]
        for index, part in enumerate(self.parts):
            own = products[part.places]
            edge = own[..., count:] + (gain * self.coupling if index == 0 else 0)
            found.factors.append(factor := part.factor(own, gain))
            solved = factor.solve_lower(jnp.concatenate([edge, pull[part.places][..., None]], -1))
            found.couplings.append(solved[..., :-1])
            found.means.append(solved[..., -1])
            squares = jnp.einsum("gsi,gsj->ij", solved[..., :-1], solved, precision="highest")
            corner, border_pull = corner - squares[:, :-1], border_pull - squares[:, -1]
        found.factors.append(factor := factor_blocks(corner))
        found.means.append(factor.solve_lower(border_pull[..., None])[..., 0])
        return found


def _jittered(blocks: Array) -> Array:
    """Under a tiny scale, eliminating effects cancels nearly all of their parent's precision."""
    identity = np.eye(blocks.shape[-1], dtype=blocks.dtype)
    return blocks * (1 + 8 * np.finfo(blocks.dtype).eps * identity)
