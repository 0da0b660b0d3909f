"""A hidden Markov model that loops through a gallery's clips, and its exact posterior.

A state is a frame of a clip, or the unknown action. Within a clip, a step advances by 0, 1 or 2
frames. Any state may pass to any other for a fee, which is lowest at the ends of clips. It is
one-pass DTW (Ney 1984) with sums in place of minima.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, eval_context, real_dtype
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import bucket
from ddhmc_jax._progress import progress
from ddhmc_jax.recognition.frames import BLOCK, FrameCosts

_ADVANCES = 0.1, 0.7, 0.2
"""Staying is rare, or one standing frame of a walk would explain any stillness: CMU 86."""
_FEE, _MIDWAY_FEE, _UNKNOWN_FEE = 2.0, 6.0, 9.0
"""In nats, to enter and again to leave: at a clip's end, more in its middle, and the unknown."""
_END_STEPS = 3.0
_WORST_STEP, _MISSING_STEP = -4.0, -25.0
"""Log odds. The floor keeps one glitch, such as a cut between takes, from ending an action."""


class Transitions(NamedTuple):
    """The last state is the unknown action. ``advances[k]`` leads from ``k`` states before."""

    advances: Float[AnyArray, "3 states"]
    entries: Float[AnyArray, " states"]
    exits: Float[AnyArray, " states"]

    def forward(self, weights: Array) -> Array:
        within = sum(self.advances[k] * jnp.roll(weights, k) for k in range(3))
        return within + self.entries * jnp.sum(self.exits * weights)

    def backward(self, weights: Array) -> Array:
        within = sum(jnp.roll(self.advances[k] * weights, -k) for k in range(3))
        return within + self.exits * jnp.sum(self.entries * weights)


def transitions(
    lengths: Int[np.ndarray, " clips"], classes: Int[np.ndarray, " clips"]
) -> Transitions:
    """Each class is as likely as another, however many clips it has."""
    clips = np.repeat(np.arange(len(lengths)), lengths)
    since = np.arange(len(clips)) - (np.cumsum(lengths) - lengths)[clips]
    until = lengths[clips] - 1 - since
    fees = _FEE + _MIDWAY_FEE * np.minimum(np.array([since, until]) / _END_STEPS, 1)
    entries, exits = np.exp(-fees)
    entries /= np.bincount(classes)[classes[clips]] * (classes.max() + 1)
    advances = [share * (since >= k) for k, share in enumerate(_ADVANCES)]
    table = np.pad([*advances, entries, exits], ((0, 0), (0, bucket(len(clips)) + 1 - len(clips))))
    table[[0, 3, 4], -1] = 1, np.exp(-_UNKNOWN_FEE), np.exp(-_UNKNOWN_FEE)
    return cast(Transitions(table[:3], *table[3:]), real_dtype())


def class_probabilities(
    costs: FrameCosts,
    classes: Int[np.ndarray, " clips"],
    is_missing: Bool[np.ndarray, " steps"],
    progress_bar: bool | None,
) -> Float[np.ndarray, "steps classes+1"]:
    """The forward-backward recursion (Rabiner 1989). The last column is the unknown action's.

    The forward pass is kept only between blocks and redone within them, so memory stays small.
    """
    model, count = transitions(costs.lengths, classes), len(costs.times)
    owners = np.full(len(model.entries), classes.max() + 1)
    owners[: costs.lengths.sum()] = classes[costs.clips]
    order = np.flatnonzero(np.diff(owners, prepend=-1))
    starts, is_missing = range(0, count, BLOCK), np.pad(is_missing, (0, BLOCK))

    def block(start: int) -> tuple:
        return costs.log_odds(start), is_missing[start : start + BLOCK]

    # A recording may begin and end in the middle of an action.
    priors, found = [(model.exits > 0).astype(model.exits.dtype)], np.zeros((owners[-1] + 1, count))
    with eval_context():
        for start in progress(starts[:-1], "forward", progress_bar):
            priors.append(np.asarray(_filtered(model, priors[-1], *block(start))[0]))
        message = priors[0]
        for start in progress(starts[::-1], "backward", progress_bar):
            message, shares = _smoothed(model, priors.pop(), message, *block(start), count - start)
            by_run = np.add.reduceat(np.asarray(shares)[: count - start], order, axis=1)
            np.add.at(found[:, start : start + BLOCK], owners[order], by_run.T)
    return (found / found.sum(0)).T


def _likelihoods(log_odds: Array, is_missing: Array) -> Array:
    log_odds = jnp.where(is_missing[:, None], _MISSING_STEP, log_odds.clip(_WORST_STEP))
    return jnp.pad(jnp.exp(log_odds), ((0, 0), (0, 1)), constant_values=1)


@on_cpu
@jax.jit
def _filtered(
    model: Transitions, prior: Array, log_odds: Array, is_missing: Array
) -> tuple[Array, Array]:
    def step(prior: Array, likelihood: Array) -> tuple[Array, Array]:
        posterior = prior * likelihood
        posterior /= posterior.sum()
        return model.forward(posterior), posterior

    return jax.lax.scan(step, prior, _likelihoods(log_odds, is_missing))


@on_cpu
@jax.jit
def _smoothed(
    model: Transitions,
    prior: Array,
    message: Array,
    log_odds: Array,
    is_missing: Array,
    count: Array,
) -> tuple[Array, Array]:
    def step(message: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier = model.backward(message * row[0])
        return jnp.where(row[1] < count, earlier / earlier.sum(), message), message

    rows = _likelihoods(log_odds, is_missing), jnp.arange(BLOCK)
    message, messages = jax.lax.scan(step, message, rows, reverse=True)
    return message, _filtered(model, prior, log_odds, is_missing)[1] * messages
