"""Data-driven weights for one discrete choice, and the screen that spares the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_count, as_numbers, check_type
from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax.mcmc.discrete import Categorical, Group, Surrogate
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, Tuning
from ddhmc_jax.mcmc.transports import diagonal

_UNIFORM_SHARE = 0.1
_SCREEN_LIMIT = np.log(5.0)


def guided(
    proposal: Proposal, log_weights: Any, log_screen: Any = None, entry: int | None = None
) -> Proposal:
    """The proposal, with its broad candidate drawing one discrete entry by the given weights.

    A tenth of those draws are uniform, so that poor weights hide nothing.

    Args:
        proposal: A table from :func:`find_proposal`.
        log_weights: For each of the entry's values, such as ``-D / T``. Any constant may be added.
        log_screen: A cheap guess at each value's log posterior. Jumps to values that it thinks
            over-proposed are turned away before the density is evaluated.
        entry: Which of the position's integers, in raveled order. By default, the only one with
            as many values as there are weights.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> energy = jnp.array([0.0, 1.0, 5.0])
        >>> table = dd.find_proposal(jax.random.key(0), lambda c: -energy[c], 0, ranges=range(3))
        >>> warmup = dd.ddhmc_adaptation(lambda c: -energy[c], dd.guided(table, -energy))
    """
    check_type("proposal", proposal, Proposal)
    log_weights = _checked("log_weights", log_weights, np.size(log_weights))
    size = log_weights.size
    index = next(
        (i for i, distribution in enumerate(proposal.distributions) if distribution.size == size),
        None,
    )
    members = np.zeros(0, int) if index is None else np.asarray(proposal.groups[index].members)
    chosen = (
        np.ones_like(members, bool) if entry is None else members == as_count("entry", entry, 0)
    )
    if index is None or chosen.sum() != 1:
        raise ValueError(
            f"`log_weights` has {size} values, and so have {chosen.sum()} of the discrete entries. "
            "Give the entry that range in `find_proposal`, and name it by `entry=` if several fit."
        )
    floor = np.log(_UNIFORM_SHARE / size)
    log_law = jnp.logaddexp(np.log1p(-_UNIFORM_SHARE) + jax.nn.log_softmax(log_weights), floor)
    table: Array = jnp.asarray(proposal.distributions[index][0])
    distribution = Categorical(
        table.at[DEFENSIVE, chosen.argmax()].set(log_law.astype(table.dtype))
    )
    screen = None
    if log_screen is not None:
        screen = Surrogate(chosen, _checked("log_screen", log_screen, size).astype(table.dtype))
    group = proposal.groups[index]._replace(screen=screen)
    return proposal._replace(
        distributions=(
            *proposal.distributions[:index],
            distribution,
            *proposal.distributions[index + 1 :],
        ),
        groups=(*proposal.groups[:index], group, *proposal.groups[index + 1 :]),
    )


def choice_proposal(size: int) -> Proposal:
    """The table for one choice and nothing continuous: the broad candidate, and an empty row."""
    nothing, zeros, no = np.zeros((2, 0)), np.zeros(2), np.zeros(2, bool)
    transports = diagonal(nothing, nothing)._replace(log_det=zeros)
    distribution = Categorical(np.full((2, 1, size), -np.log(size)))
    group = Group(np.zeros(1, int), np.zeros(1, int), np.full(1, float(size)), None, None)
    tuning, anchors = Tuning(zeros + 1, zeros, no, no), np.zeros((2, 1), int)
    return Proposal(np.array([0, -np.inf]), transports, tuning, anchors, (distribution,), (group,))


def is_screened(proposal: Proposal) -> bool:
    return any(group.screen is not None for group in proposal.groups)


def screen_log_ratio(
    proposal: Proposal, d: Int[Array, " discrete"], goal_d: Int[Array, " discrete"]
) -> Float[Array, ""]:
    """``log ρ``, clipped so that a poor screen cannot trap the chain. The way back negates it."""
    change = screen_excess(proposal, goal_d) - screen_excess(proposal, d)
    return jnp.clip(change, -_SCREEN_LIMIT, _SCREEN_LIMIT)


def screen_excess(proposal: Proposal, d: Int[Array, " discrete"]) -> Float[Array, ""]:
    """``log s - log q``, where q is how often the whole table proposes the screened value."""
    total = jnp.zeros((), proposal.log_weights.dtype)
    for group, distribution in zip(proposal.groups, proposal.distributions, strict=True):
        if group.screen is not None:
            values = group.read(d)
            log_q = jax.nn.logsumexp(
                proposal.log_weights[:, None] + distribution.log_prob(values), axis=0
            )
            total += jnp.sum(group.screen.log_scores[values] - log_q, where=group.screen.applies)
    return total


def _checked(name: str, values: Any, size: int) -> Float[Array, " size"]:
    """Minus infinity becomes very small, so that differences stay defined."""
    values = jnp.asarray(as_numbers(name, values), float)
    is_known = not is_traced(values)
    if (
        values.shape != (size,)
        or not size
        or (is_known and not np.all(np.asarray(values) < np.inf))
    ):
        raise ValueError(f"`{name}` must hold a number for each value, and none NaN or +inf.")
    return jnp.maximum(values, -1e30)
