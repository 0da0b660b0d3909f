"""Metropolis-within-Gibbs updates of the discrete values, with the continuous ones fixed.

Entries that seem independent update together. That guess only shapes a proposal, which is then
tested against the whole density, so a wrong guess costs acceptance and never exactness.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray
from ddhmc_jax._jax.control import choose, pick, run_if, take_row
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.density import Target
from ddhmc_jax.mcmc.discrete import Group, Informed

UNIFORMS_PER_ENTRY = 4


class Swept(NamedTuple):
    """New values. Where a group was enumerated, its conditional probabilities come too.

    ``evaluations`` counts those of the density that data-driven draws took.
    """

    d: Int[AnyArray, " discrete"]
    logdensity: Float[AnyArray, ""]
    conditionals: tuple[Float[AnyArray, "entries values"] | None, ...]
    evaluations: Int[ArrayLike, ""] = 0


class _Update(NamedTuple):
    """The density as a function of one group's values, and the random numbers to move them."""

    target: Target
    x: Float[Array, " dim"]
    d: Int[Array, " discrete"]
    group: Group
    size: int | None
    uniforms: Float[Array, "4 entries"]
    greedy: Bool[ArrayLike, ""]

    def logdensity(self, values: Array) -> Float[Array, ""]:
        return _or_impossible(self.target.logdensity(self.x, self.group.write(self.d, values)))

    def own_terms(self, values: Array, colour: Array) -> Float[Array, " entries"]:
        terms = self.target.terms(self.x, self.group.write(self.d, values))
        owners = jnp.asarray(take_row(self.group.owners, colour))
        return _or_impossible(jax.ops.segment_sum(terms, owners, values.size))

    def shifted(self, values: Array, offsets: Array) -> Array:
        return values + offsets if self.size is None else (values + offsets) % self.size

    def offsets(self) -> Int[Array, " entries"]:
        """Symmetric steps: of any length up to the reach, or to any other value in the range."""
        kind, amount = self.uniforms[:2]
        near = jnp.exp(amount * jnp.log1p(self.group.reach)).astype(jnp.int32)
        near = jnp.where(kind < 0.5, near, -near)
        if self.size is None:
            return near
        anywhere = 1 + (amount * (self.size - 1)).astype(jnp.int32)
        return jnp.where((self.size <= 4) | (jnp.abs(kind - 0.5) < 0.25), anywhere, near)

    def settle(self, old: tuple, new: tuple, log_odds_back: Array, index: Array) -> tuple:
        """The Metropolis test of ``(values, logdensity)``. A greedy one takes any gain."""
        threshold = jnp.log(take_row(self.uniforms[3], index)) - log_odds_back
        return choose(new[1] - old[1] > jnp.where(self.greedy, 0, threshold), new, old)


def sweep(
    target: Target,
    groups: tuple[Group, ...],
    sizes: tuple[int | None, ...],
    x: Float[Array, " dim"],
    d: Int[Array, " discrete"],
    logdensity: Float[Array, ""],
    uniforms: Float[Array, " uniforms"],
    greedy: Bool[ArrayLike, ""] = False,
) -> Swept:
    """Update every entry. The search sets ``greedy`` to climb instead of sample."""
    used, conditionals, evaluations = 0, [], 0
    for group, size in zip(groups, sizes, strict=True):
        own = uniforms[used : (used := used + num_sweep_uniforms((group,)))]
        own, for_tries = jnp.split(own, [UNIFORMS_PER_ENTRY * group.members.size])
        update = _Update(target, x, d, group, size, own.reshape(UNIFORMS_PER_ENTRY, -1), greedy)
        state, probabilities = (group.read(d), logdensity), None
        if group.informed is not None:
            state, count = _by_weights(update, state, group.informed, for_tries)
            evaluations += count
        if is_all_informed(group) and (size or 0) > config.MAX_ENUMERATED:
            pass
        elif group.owners is None:
            state = _one_at_a_time(update, state)
        elif size is not None and size <= config.MAX_ENUMERATED:
            state, probabilities = _enumerated(update, state, len(group.owners), size)
        else:
            state = _side_by_side(update, state, len(group.owners))
        d, logdensity = group.write(d, state[0]), state[1]
        conditionals.append(probabilities)
    return Swept(d, logdensity, tuple(conditionals), evaluations)


def num_sweep_uniforms(groups: tuple[Group, ...]) -> int:
    tries = sum(g.informed.entries.size * g.informed.tries for g in groups if g.informed)
    return UNIFORMS_PER_ENTRY * sum(group.members.size for group in groups) + 2 * tries


def is_all_informed(group: Group) -> bool:
    return group.informed is not None and group.informed.entries.size == group.members.size


def _by_weights(
    update: _Update, state: tuple, informed: Informed, uniforms: Array
) -> tuple[tuple, Int[Array, ""]]:
    """Independence steps (Hastings 1970), one entry at a time, behind any surrogate's screen."""
    count, surrogate = informed.entries.size, update.group.surrogate
    goals = informed.draw(uniforms[::2].reshape(count, -1))

    def step(index: Array, carry: tuple) -> tuple:
        (values, _), row = carry[0], index % count
        entry, threshold = take_row(informed.entries, row), uniforms[2 * index + 1]
        old, new = values[entry], goals[row, index // count]
        log_odds_back = informed.log_prob(row, old) - informed.log_prob(row, new)
        screened = False
        if surrogate is not None:
            change = surrogate.at(entry, new) - surrogate.at(entry, old) + log_odds_back
            screened, threshold = delayed(threshold, change)

        def evaluate(carry: tuple) -> tuple:
            trial = values.at[entry].set(new)
            value, least = update.logdensity(trial), jnp.log(threshold) - log_odds_back
            is_taken = value - carry[0][1] > jnp.where(update.greedy, 0, least)
            return choose(is_taken, (trial, value), carry[0]), carry[1] + 1

        return run_if((old != new) & ~jnp.asarray(screened), evaluate, carry)

    return jax.lax.fori_loop(0, goals.size, step, (state, jnp.int32(0)))


def delayed(uniform: Array, log_rho: Array) -> tuple[Bool[Array, ""], Float[Array, ""]]:
    """Delayed acceptance (Christen and Fox 2005), given the surrogate's ratio ρ, which it clips.

    Gives whether the first test refuses, and what the true ratio must then exceed. One uniform
    serves both tests, which together pass with probability ``min(1, ρ) min(1, ratio / ρ)``.
    """
    log_rho = log_rho.clip(-math.log(config.SURROGATE_LIMIT), math.log(config.SURROGATE_LIMIT))
    return jnp.log(uniform) >= log_rho, uniform * jnp.exp(jnp.maximum(log_rho, 0))


def _one_at_a_time(update: _Update, state: tuple) -> tuple:
    offsets = update.offsets()
    offsets = jnp.where(update.uniforms[2] < config.WAIT_SHARE, 0, offsets)

    def step(index: Array, state: tuple) -> tuple:
        trial = update.shifted(state[0], jnp.where(jnp.arange(offsets.size) == index, offsets, 0))
        return update.settle(state, (trial, update.logdensity(trial)), jnp.zeros(()), index)

    return jax.lax.fori_loop(0, offsets.size, step, state)


def _enumerated(update: _Update, state: tuple, colours: int, size: int) -> tuple[tuple, Array]:
    """One evaluation for each value gives every entry's conditional distribution."""

    def step(colour: Array, carry: tuple[tuple, Array]) -> tuple[tuple, Array]:
        state, probabilities = carry
        values, moving = state[0], update.group.colours == colour
        logits = jax.lax.map(
            lambda value: update.own_terms(jnp.where(moving, value, values), colour),
            jnp.arange(size, dtype=jnp.int32),
        ).T
        log_probs = jax.nn.log_softmax(jnp.maximum(logits, jnp.finfo(logits.dtype).min))
        drawn = jnp.where(update.greedy, log_probs.argmax(1), pick(log_probs, update.uniforms[0]))
        trial = jnp.where(moving, drawn, values).astype(jnp.int32)
        old, new = (jnp.arange(size) == chosen[:, None] for chosen in (values, trial))
        back = jnp.sum(jnp.where(old & ~new, log_probs, 0) - jnp.where(new & ~old, log_probs, 0))
        state = update.settle(state, (trial, update.logdensity(trial)), back, colour)
        return state, jnp.where(jnp.asarray(moving)[:, None], jnp.exp(log_probs), probabilities)

    blank = jnp.zeros((state[0].size, size), update.x.dtype)
    return jax.lax.fori_loop(0, colours, step, (state, blank))


def _side_by_side(update: _Update, state: tuple, colours: int) -> tuple:
    """A Metropolis step for every entry at once, in five evaluations."""

    def step(colour: Array, state: tuple) -> tuple:
        values = state[0]
        offsets = jnp.where(update.group.colours == colour, update.offsets(), 0)

        def gains(values: Array, offsets: Array) -> Array:
            pair = jnp.stack([values, update.shifted(values, offsets)])
            before, after = jax.lax.map(lambda values: update.own_terms(values, colour), pair)
            return jnp.where(offsets == 0, 0, _or_impossible(after - before))

        forth = gains(values, offsets)
        taken = forth > jnp.where(update.greedy, 0, jnp.log(update.uniforms[2]))
        trial = update.shifted(values, jnp.where(taken, offsets, 0))
        back = gains(trial, jnp.where(taken, -offsets, offsets))

        def log_chance(gain: Array) -> Array:
            gain = jnp.minimum(gain, 0)
            return jnp.where(taken, gain, jnp.log(-jnp.expm1(gain)))

        log_odds_back = jnp.sum(log_chance(back) - log_chance(forth))
        return update.settle(state, (trial, update.logdensity(trial)), log_odds_back, colour)

    return jax.lax.fori_loop(0, colours, step, state)


def _or_impossible(log_value: Array) -> Array:
    return jnp.where(log_value < jnp.inf, log_value, -jnp.inf)
