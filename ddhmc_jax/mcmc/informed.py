"""Data-driven weights for one discrete choice, and the surrogate that spares the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_count, as_numbers, check_type
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.discrete import Categorical, Group, Surrogate
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, Tuning
from ddhmc_jax.mcmc.transports import diagonal


def guided(
    proposal: Proposal, log_weights: Any, log_screen: Any = None, entry: int | None = None
) -> Proposal:
    """The proposal, with its defensive component drawing one discrete entry by the given weights.

    A tenth of those draws are uniform, so that poor weights hide nothing.

    Args:
        proposal: A mixture from :func:`find_proposal`.
        log_weights: For each of the entry's values, such as ``-D / T``. Any constant may be added.
        log_screen: A cheap guess at each value's log posterior. Jumps to values that it thinks
            over-proposed are turned away before the density is evaluated.
        entry: Which of the position's integers, in raveled order. By default, the only one with
            as many values as there are weights.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> energy = jnp.array([0.0, 1.0, 5.0])
        >>> found = dd.find_proposal(jax.random.key(0), lambda c: -energy[c], 0, ranges=range(3))
        >>> warmup = dd.ddhmc_adaptation(lambda c: -energy[c], dd.guided(found, -energy))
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
    xp = namespace(log_weights, proposal)
    uniform = np.log(config.UNIFORM_SHARE / size)
    log_probs = log_weights - log_weights.max()
    log_probs += np.log1p(-config.UNIFORM_SHARE) - xp.log(xp.exp(log_probs).sum())
    old = xp.asarray(proposal.distributions[index][0])
    is_replaced = (np.arange(len(old)) == DEFENSIVE)[:, None, None] & chosen[:, None]
    distribution = Categorical(
        xp.where(is_replaced, xp.logaddexp(log_probs, uniform), old).astype(old.dtype)
    )
    surrogate = None
    if log_screen is not None:
        surrogate = Surrogate(chosen, _checked("log_screen", log_screen, size).astype(old.dtype))
    group = proposal.groups[index]._replace(surrogate=surrogate)
    return proposal._replace(
        distributions=(
            *proposal.distributions[:index],
            distribution,
            *proposal.distributions[index + 1 :],
        ),
        groups=(*proposal.groups[:index], group, *proposal.groups[index + 1 :]),
    )


def choice_proposal(size: int) -> Proposal:
    """For one choice and nothing continuous: the defensive component, and an empty row."""
    nothing, zeros, no = np.zeros((2, 0)), np.zeros(2), np.zeros(2, bool)
    transports = diagonal(nothing, nothing)._replace(log_det=zeros)
    distribution = Categorical(np.full((2, 1, size), -np.log(size)))
    group = Group(np.zeros(1, int), np.zeros(1, int), np.full(1, float(size)), None, None)
    tuning, anchors = Tuning(zeros + 1, zeros, no, no), np.zeros((2, 1), int)
    return Proposal(np.array([0, -np.inf]), transports, tuning, anchors, (distribution,), (group,))


def has_surrogate(proposal: Proposal) -> bool:
    return any(group.surrogate is not None for group in proposal.groups)


def surrogate_log_ratio(
    proposal: Proposal, d: Int[Array, " discrete"], goal_d: Int[Array, " discrete"]
) -> Float[Array, ""]:
    """``log ρ = log(s'/q') - log(s/q)``, clipped. The way back negates it."""
    change = surrogate_excess(proposal, goal_d) - surrogate_excess(proposal, d)
    return jnp.clip(change, -np.log(config.SURROGATE_LIMIT), np.log(config.SURROGATE_LIMIT))


def surrogate_excess(proposal: Proposal, d: Int[Array, " discrete"]) -> Float[Array, ""]:
    """``log s - log q``, where q is how often the whole mixture proposes the screened value."""
    proposal = jax.tree.map(jnp.asarray, proposal)
    total = jnp.zeros((), proposal.log_weights.dtype)
    for group, distribution in zip(proposal.groups, proposal.distributions, strict=True):
        if group.surrogate is not None:
            values = group.read(d)
            log_q = jax.nn.logsumexp(
                proposal.log_weights[:, None] + distribution.log_prob(values), axis=0
            )
            total += jnp.sum(
                group.surrogate.log_scores[values] - log_q, where=group.surrogate.applies
            )
    return total


def _checked(name: str, values: Any, size: int) -> Float[AnyArray, " size"]:
    """Minus infinity becomes very small, so that differences stay defined."""
    values = as_numbers(name, values).astype(float)
    is_known = not is_traced(values)
    if (
        values.shape != (size,)
        or not size
        or (is_known and not np.all(np.asarray(values) < np.inf))
    ):
        raise ValueError(f"`{name}` must hold a number for each value, and none NaN or +inf.")
    return namespace(values).maximum(values, -1e30)
