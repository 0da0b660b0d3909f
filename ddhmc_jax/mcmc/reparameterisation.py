"""Changes of variables that hold for the whole posterior. The mixture lives inside them.

Each map takes inner values ``(x, d)`` to outer ones, with the terms of its log Jacobian. Its
``start`` turns a stack of outer NumPy positions into starts for the search.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace, special
from ddhmc_jax._jax.control import assign
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.density import total
from ddhmc_jax.mcmc.hierarchy import Hierarchy, gaussian_terms

Reals = Float[AnyArray, "*batch dim"]
Integers = Int[AnyArray, "*batch discrete"]


class Circles(NamedTuple):
    """Angles, each cut open at a chosen place and mapped to the real line by a logit.

    Attributes:
        coordinates: Their places in x.
        cuts: Where each circle is cut, in turns.
        is_periodic: Whether the outer value is the angle itself, on which the density repeats.
            One period is then kept. Otherwise it is the logit of an interval whose ends meet.
    """

    coordinates: Int[AnyArray, " angles"]
    cuts: Float[AnyArray, " angles"]
    is_periodic: Bool[AnyArray, " angles"]

    def forward(self, _: Any, x: Array, d: Array) -> tuple[Array, Array, Array]:
        inner = x[self.coordinates]
        turns = jax.nn.sigmoid(inner) + self.cuts
        share = _open(turns % 1)
        outer = jnp.where(self.is_periodic, 2 * np.pi * turns, jnp.log(share) - jnp.log1p(-share))
        stretch = jnp.where(self.is_periodic, 2 * np.pi, 1 / (share * (1 - share)))
        log_det = jnp.log(stretch) - jax.nn.softplus(inner) - jax.nn.softplus(-inner)
        return x.at[self.coordinates].set(outer), d, log_det

    def inverse(self, _: Any, x: Reals, d: Integers) -> tuple[Reals, Integers]:
        xp, functions, outer = namespace(self, x), special(self, x), x[..., self.coordinates]
        turns = xp.where(self.is_periodic, outer / (2 * np.pi), functions.expit(outer))
        return assign(x, self.coordinates, functions.logit(_open((turns - self.cuts) % 1))), d

    def start(self, x: np.ndarray, d: np.ndarray, _: np.random.Generator) -> tuple[Reals, Integers]:
        return self.inverse(None, x, d)


class Bins(NamedTuple):
    """Coordinates in which the density has steps, each as a discrete bin and a place within it.

    The outer value is ``loc + scale * logit((bin + Φ(x)) / count)``. The bins follow the other
    discrete values, and move as they do, with no gradient.
    """

    coordinates: Int[AnyArray, " stepped"]
    loc: Float[AnyArray, " stepped"]
    scale: Float[AnyArray, " stepped"]
    count: Int[AnyArray, ""]

    def forward(self, _: Any, x: Array, d: Array) -> tuple[Array, Array, Array]:
        inner, (d, bins) = x[self.coordinates], jnp.split(d, [d.size - self.coordinates.size])
        share = _open((bins + jax.scipy.special.ndtr(inner)) / self.count)
        outer = self.loc + self.scale * (jnp.log(share) - jnp.log1p(-share))
        stretch = self.scale / (self.count * share * (1 - share) * (2 * np.pi) ** 0.5)
        log_det = jnp.where((bins >= 0) & (bins < self.count), jnp.log(stretch), -jnp.inf)
        return x.at[self.coordinates].set(outer), d, log_det - inner**2 / 2

    def inverse(self, _: Any, x: Reals, d: Integers) -> tuple[Reals, Integers]:
        xp, functions = namespace(self, x), special(self, x)
        place = functions.expit((x[..., self.coordinates] - self.loc) / self.scale) * self.count
        bins = xp.floor(place).clip(0, self.count - 1)
        inner = functions.ndtri(_open(place - bins))
        return assign(x, self.coordinates, inner), xp.concatenate([d, bins.astype(d.dtype)], -1)

    def start(self, x: np.ndarray, d: np.ndarray, _: np.random.Generator) -> tuple[Reals, Integers]:
        return self.inverse(None, x, d)


class LowRank(NamedTuple):
    """A diagonal preconditioner with a few orthonormal axes stretched, at a cost linear in both."""

    center: Float[AnyArray, " dim"]
    widths: Float[AnyArray, " dim"]
    axes: Float[AnyArray, "rank dim"]
    stretches: Float[AnyArray, " rank"]

    def stretched(self, z: Reals, power: int) -> Reals:
        with jax.default_matmul_precision("highest"):
            return z + (z @ self.axes.T * (self.stretches**power - 1)) @ self.axes

    def forward(self, _: Any, x: Array, d: Array) -> tuple[Array, Array, Array]:
        log_det = jnp.log(self.widths).sum() + jnp.log(self.stretches).sum()
        return self.center + self.widths * self.stretched(x, 1), d, log_det

    def inverse(self, _: Any, x: Reals, d: Integers) -> tuple[Reals, Integers]:
        return self.stretched((x - self.center) / self.widths, -1), d

    def start(self, x: np.ndarray, d: np.ndarray, _: np.random.Generator) -> tuple[Reals, Integers]:
        return self.inverse(None, x, d)


Map = Hierarchy | Circles | Bins | LowRank


def num_bins(maps: tuple[Map, ...]) -> int:
    return sum(step.coordinates.shape[-1] for step in maps if isinstance(step, Bins))


def inward(maps: tuple[Map, ...], density: Program, x: Array, d: Array) -> tuple[Array, Array]:
    """``maps`` come outermost first, and ``density`` is the outer one."""
    for step in jax.tree.map(jnp.asarray, maps):
        x, d = step.inverse(_gaussian_terms(density, step), x, d)
    return x, d


def reparameterised(density: Program, maps: tuple[Map, ...]) -> Program:
    """The density of the inner values. Its ``"outer"`` are ``(x, d)`` and the log Jacobian."""
    if not maps:
        return density
    x, d = density.examples
    return Program.trace(
        partial(_outputs, density, maps), x, np.zeros(d.size + num_bins(maps), np.int32)
    )


@jax.jit(inline=True)
def _outputs(density: Program, maps: tuple[Map, ...], x: Array, d: Array) -> dict[str, Any]:
    def outward(x: Array) -> tuple[tuple[Array, Array], tuple[Array, list[Array]]]:
        outer_d, log_dets = d, []
        for step in reversed(maps):
            x, outer_d, log_det = step.forward(_gaussian_terms(density, step), x, outer_d)
            log_dets.append(log_det)
        return (x, total(log_dets, x.dtype)), (outer_d, log_dets)

    (outer, log_det), pull, (outer_d, log_dets) = jax.vjp(outward, x, has_aux=True)
    found = density.bind()(outer, outer_d)
    value, gradient = found["gradient"]
    shifted = {name: found[name] for name in ("logdensity", "split") if name in found}
    found |= jax.tree.map(lambda term: term + log_det, shifted)
    return found | {
        "terms": [*found["terms"], *log_dets],
        "gradient": (value + log_det, pull((gradient, jnp.ones_like(log_det)))[0]),
        "outer": (outer, outer_d, log_det),
        "report": (found.get("values"), log_det),
    }


def _gaussian_terms(density: Program, step: Map) -> Any:
    if not isinstance(step, Hierarchy):
        return None
    if "gaussian" not in density.code.shapes:
        raise ValueError(
            "`proposal` was found for a hierarchical NumPyro model, and needs that model's priors. "
            "For a plain log density, call `find_proposal`."
        )
    return gaussian_terms(density, step.sites.size)


def _open(share: AnyArray) -> AnyArray:
    margin = np.finfo(share.dtype).eps
    return share.clip(margin, 1 - margin)
