"""Data-driven weights for discrete choices, and the surrogate that spares the model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_count, as_numbers, check_type
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace
from ddhmc_jax._jax.control import assign, cast, choose
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.discrete import Categorical, Group, Informed, Surrogate
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, Tuning
from ddhmc_jax.mcmc.transports import diagonal

_STEPS = 2**22


class Weights(NamedTuple):
    """For some of the discrete entries, named by their places in d."""

    entries: Int[np.ndarray, " entries"]
    log_weights: Float[AnyArray, "entries values"]
    log_screen: Float[AnyArray, "entries values"] | None

    def log_probs(self) -> Float[AnyArray, "entries values"]:
        xp, size = namespace(self), self.log_weights.shape[1]
        weights = xp.exp(self.log_weights - self.log_weights.max(1, keepdims=True))
        shares = weights / weights.sum(1, keepdims=True)
        return xp.log((1 - config.UNIFORM_SHARE) * shares + config.UNIFORM_SHARE / size)

    def applied(self, group: Group) -> Group:
        """The group with those entries informed, if it holds them."""
        members, xp = np.asarray(group.members), namespace(self)
        if not np.isin(self.entries, members).all():
            return group
        places, surrogate = members.searchsorted(self.entries), None
        totals = xp.pad(xp.exp(self.log_probs()), ((0, 0), (1, 0))).cumsum(1)
        informed = Informed(places, xp.round(totals / totals[:, -1:] * _STEPS) / _STEPS)
        if self.log_screen is not None:
            scores = assign(
                np.zeros((totals.shape[1] - 1, members.size)), places, self.log_screen.T
            )
            surrogate = Surrogate(np.isin(members, self.entries), scores.T)
        return group._replace(surrogate=surrogate, informed=informed)


def guided(
    proposal: Proposal, log_weights: Any, log_screen: Any = None, entry: Any = None
) -> Proposal:
    """The proposal, with some discrete entries drawn by the given weights.

    Each entry is then updated on its own by draws from its weights, and the defensive component
    draws them all. A tenth of the draws are uniform, so that poor weights hide nothing.

    Args:
        proposal: A mixture from :func:`find_proposal`.
        log_weights: For each of an entry's values, such as ``-D / T``. Any constant may be added.
            For several entries, it has a row for each.
        log_screen: A cheap guess at each value's log posterior, of the same shape. Draws that it
            thinks over-proposed are turned away before the density is evaluated.
        entry: Which of the position's integers, in raveled order, or a list of them. By default,
            all that have as many values as a row has weights.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> energy = jnp.array([0.0, 1.0, 5.0])
        >>> found = dd.find_proposal(jax.random.key(0), lambda c: -energy[c], 0, ranges=range(3))
        >>> warmup = dd.ddhmc_adaptation(lambda c: -energy[c], dd.guided(found, -energy))
    """
    check_type("proposal", proposal, Proposal)
    log_weights = _checked("log_weights", log_weights, np.shape(log_weights))
    count, size = log_weights.shape
    if log_screen is not None:
        log_screen = _checked("log_screen", log_screen, (count, size))
    sizes = [distribution.size for distribution in proposal.distributions]
    index = sizes.index(size) if size in sizes else None
    members = np.zeros(0, int) if index is None else np.asarray(proposal.groups[index].members)
    entries = members if entry is None else [as_count("entry", e, 0) for e in np.ravel(entry)]
    if index is None or not len(entries) == count == np.isin(members, entries).sum():
        raise ValueError(
            f"`log_weights` has {size} values for each of {count} entries, and {len(members)} of "
            "the discrete entries have as many. Give the entries that range in `find_proposal`, "
            "and name them by `entry=` if more fit."
        )
    weights = Weights(np.asarray(entries), log_weights, log_screen)
    old = namespace(log_weights, proposal).asarray(proposal.distributions[index][0])
    group = cast(weights.applied(proposal.groups[index]), old.dtype)
    assert group.informed is not None
    log_probs = assign(old[DEFENSIVE].T, group.informed.entries, weights.log_probs().T).T
    is_replaced = (np.arange(len(old)) == DEFENSIVE)[:, None, None]
    distribution = Categorical(choose(is_replaced, log_probs, old))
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
    """``log ρ = log(s'/q') - log(s/q)``. The way back negates it."""
    return surrogate_excess(proposal, goal_d) - surrogate_excess(proposal, d)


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
                group.surrogate.at(np.arange(values.size), values) - log_q,
                where=group.surrogate.applies,
            )
    return total


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> Float[AnyArray, "entries values"]:
    """Minus infinity becomes very small, so that differences stay defined."""
    values = as_numbers(name, values).astype(float)
    is_shaped = values.ndim in (1, 2) and (1, *values.shape)[-2:] == (1, *shape)[-2:]
    if not is_shaped or not (is_traced(values) or np.all(np.asarray(values) < np.inf)):
        raise ValueError(f"`{name}` must hold a number for each value, and none NaN or +inf.")
    return namespace(values).maximum(values, -1e30).reshape(-1, values.shape[-1])
