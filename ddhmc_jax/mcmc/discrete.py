"""Each component's distribution over the discrete values: a product, free of x."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import pick
from ddhmc_jax.mcmc import config


class Categorical(NamedTuple):
    """A probability for each value of each entry. Values count from the lowest."""

    log_probs: Float[AnyArray, "*components entries values"]

    def log_prob(self, values: Int[AnyArray, " entries"]) -> Float[AnyArray, "*components entries"]:
        xp = namespace(self, values)
        if self.log_probs.shape[-1] <= 4:
            return xp.where(values[:, None] == xp.arange(self.size), self.log_probs, 0).sum(-1)
        return xp.asarray(self.log_probs)[..., xp.arange(values.size), values]

    def draw(self, uniforms: Float[Array, " entries"]) -> Int[Array, " entries"]:
        return pick(self.log_probs, uniforms)

    @property
    def size(self) -> int:
        return self.log_probs.shape[-1]


class DiscreteLogistic(NamedTuple):
    """A logistic distribution rounded to the integers, for entries with no usable range."""

    center: Float[AnyArray, "*components entries"]
    scale: Float[AnyArray, "*components entries"]

    def log_prob(self, values: Int[AnyArray, " entries"]) -> Float[AnyArray, "*components entries"]:
        xp = namespace(self, values)
        offset, half = (values - self.center) / self.scale, 0.5 / self.scale
        tails = xp.logaddexp(0, offset - half) + xp.logaddexp(0, -offset - half)
        return xp.log(-xp.expm1(-2 * half)) - tails

    def draw(self, uniforms: Float[Array, " entries"]) -> Int[Array, " entries"]:
        spread = self.scale * (jnp.log(uniforms) - jnp.log1p(-uniforms))
        return jnp.round(self.center + spread).astype(jnp.int32)

    @property
    def size(self) -> None:
        return None


Distribution = Categorical | DiscreteLogistic


class Surrogate(NamedTuple):
    """A cheap guess at the log posterior of each value, for the entries that it applies to."""

    applies: Bool[AnyArray, " entries"]
    log_scores: Float[AnyArray, "*entries values"]

    def at(self, entries: AnyArray, values: AnyArray) -> Array:
        scores = jnp.asarray(self.log_scores)
        return scores[values] if scores.ndim == 1 else scores[entries, values]


class Informed(NamedTuple):
    """Entries whose values are proposed by weights from the data.

    ``cumulative`` starts at zero. Its steps are whole multiples of float32's, so that each value
    is drawn with exactly the chance that the Metropolis test assumes.
    """

    entries: Int[AnyArray, " informed"]
    cumulative: Float[AnyArray, "informed values+1"]

    @property
    def tries(self) -> int:
        """For each entry, in one sweep."""
        return max(config.INFORMED_TRIES // self.entries.shape[-1], config.FEWEST_TRIES)

    def draw(self, uniforms: Float[Array, "informed tries"]) -> Int[Array, "informed tries"]:
        found = jax.vmap(jnp.searchsorted)(self.cumulative[:, 1:-1], uniforms)
        return found.astype(jnp.int32)

    def log_prob(self, row: Array, values: Array) -> Array:
        cumulative = jnp.asarray(self.cumulative)
        return jnp.log(cumulative[row, values + 1] - cumulative[row, values])


class Group(NamedTuple):
    """Discrete entries with the same number of values, and how to update them.

    Attributes:
        members: Their places in the flat vector of discrete values.
        low: Their lowest values.
        reach: The longest step that a Metropolis update proposes.
        colours: Entries of one colour share no term of the density, so they update together.
        owners: For each colour and term, the entry that it depends on, or ``entries`` for none.
            Both are None where entries must update one at a time.
    """

    members: Int[AnyArray, " entries"]
    low: Int[AnyArray, " entries"]
    reach: Float[AnyArray, " entries"]
    colours: Int[AnyArray, " entries"] | None
    owners: Int[AnyArray, "colours terms"] | None
    surrogate: Surrogate | None = None
    informed: Informed | None = None

    def read(self, d: Int[AnyArray, "*batch discrete"]) -> Int[AnyArray, "*batch entries"]:
        return (d if d.shape[-1] == self.members.size else d[..., self.members]) - self.low

    def write(self, d: Int[Array, " discrete"], values: Int[Array, " entries"]) -> Array:
        values = (values + self.low).astype(jnp.int32)
        return values if d.size == values.size else jnp.asarray(d).at[self.members].set(values)


def discrete_log_prob(
    groups: tuple[Group, ...],
    distributions: tuple[Distribution, ...],
    d: Int[AnyArray, " discrete"],
) -> tuple[Float[AnyArray, "*components"], AnyArray]:
    """``log g(d)``, and whether ``d`` is among the values that the transport was made for."""
    total, typical = 0.0, True
    for group, distribution in zip(groups, distributions, strict=True):
        log_probs = distribution.log_prob(group.read(d))
        total += log_probs.sum(-1)
        floor = config.RARE / (d.size * (distribution.size or 100))
        typical &= log_probs.min(-1) > np.log(2 * floor)
    return total, typical


def draw_discrete(
    groups: tuple[Group, ...],
    distributions: tuple[Distribution, ...],
    uniforms: Float[Array, " discrete"],
) -> Int[Array, " discrete"]:
    """Draw from one component's distributions."""
    d, used = jnp.zeros(uniforms.size, jnp.int32), 0
    for group, distribution in zip(groups, distributions, strict=True):
        d = group.write(d, distribution.draw(uniforms[used : used + group.members.size]))
        used += group.members.size
    return d
