"""The table of candidates that says where to jump, and who is responsible for each point."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray
from ddhmc_jax.adaptation.metric import GaussianFit
from ddhmc_jax.mcmc.discrete import Distribution, Group, score
from ddhmc_jax.mcmc.transports import Affine

DEFENSIVE = 0
"""The row of the heavy-tailed candidate that covers whatever the others miss."""
MAIN = 1
"""The row of the mode that the search found heaviest."""

_BROAD_FLOOR = 0.01
_MODES_FLOOR = 0.02
_HEAVY_FREEDOM = 3.0
_LIGHT_FREEDOM = 12.0
_NUTS_MISFIT = 2.2
_RETREAT = 12


class Tuning(NamedTuple):
    """How to move in each candidate's transport. Any values leave the posterior invariant.

    Attributes:
        step_size: The integrator's step, in the transport's units.
        switch_time: How long a jump takes to fade the true potential in or out. Zero is no fade.
        uses_nuts: Whether the local move is NUTS, because a Gaussian guide does not fit.
        borrows: Whether NUTS runs in the heaviest mode's transport. The broad candidate's own is far
            wider than any posterior, until warm-up has refitted it.
    """

    step_size: Float[AnyArray, "*table"]
    switch_time: Float[AnyArray, "*table"]
    uses_nuts: Bool[AnyArray, "*table"]
    borrows: Bool[AnyArray, "*table"]


class SearchRecord(NamedTuple):
    """What the search saw.

    Attributes:
        hits: How many ascents ended at each candidate, with up to 8 beyond the starts.
        from_random_start: Whether it took a start to find it, and not a survey of the discrete values.
        num_starts: How many starts were optimised.
        unseen_mass: An estimate of the mass in modes that the table lacks.
    """

    hits: Int[AnyArray, " table"]
    from_random_start: Bool[AnyArray, " table"]
    num_starts: Int[AnyArray, ""]
    unseen_mass: Float[AnyArray, ""]


class Proposal(NamedTuple):
    """A fixed-size table of candidates, as :func:`find_proposal` makes it. It is a pytree.

    Row 0 is the broad candidate; the modes follow, heaviest first; rows of zero weight pad the
    table. Charts act on the real leaves of the position, raveled in order. A poor table
    costs speed, never correctness.

    Attributes:
        log_weights: The normalised log probability of proposing each candidate.
        transports: For each candidate, coordinates in which its mode looks like a standard normal.
        tuning: Step sizes and lengths.
        anchors: The discrete values at each candidate's peak.
        distributions: For each group of discrete entries, each candidate's distribution over its values.
        groups: The discrete entries, grouped by their number of values. It has no rows.
        search: The evidence that the search was complete, if there was a search.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(x):
        ...     return jnp.logaddexp(-0.5 * (x - 5) ** 2, -0.5 * (x + 5) ** 2)
        >>> dd.find_proposal(jax.random.key(0), logdensity, 0.0).num_modes
        2
    """

    log_weights: Float[AnyArray, " table"]
    transports: Affine
    tuning: Tuning
    anchors: Int[AnyArray, "table discrete"]
    distributions: tuple[Distribution, ...] = ()
    groups: tuple[Group, ...] = ()
    search: SearchRecord | None = None

    @property
    def num_modes(self) -> int:
        """The number of candidates besides the broad one."""
        return sum(map(math.isfinite, self.log_weights.tolist())) - 1


class Responsibility(NamedTuple):
    """How a point stands with each candidate.

    Attributes:
        log_responsibility: ``log r(k | d, x)``, which sums to one over the table.
        score: The table's part of ``-H``: ``log r + log|det L| - log w - log g(d)``.
        is_typical: Whether the transport was made for these discrete values.
    """

    log_responsibility: Float[Array, "*table"]
    score: Float[Array, "*table"]
    is_typical: Bool[Array, "*table"]


def responsibility(
    proposal: Proposal, x: Float[Array, " dim"], d: Int[Array, " discrete"]
) -> Responsibility:
    log_law, typical = score(proposal.groups, proposal.distributions, d)
    log_draw = proposal.log_weights + log_law
    # Where NUTS already follows the main mode's tails, a border with the broad candidate only
    # turns moves away, so the broad one keeps just what lies much further out.
    retreats = proposal.tuning.borrows & proposal.tuning.uses_nuts[MAIN]
    # A refit's noise costs the mode a little density in every dimension.
    retreat = (_RETREAT + x.size) * retreats
    log_r = jax.nn.log_softmax(log_draw + log_students(proposal, x) - retreat)
    typical = jnp.broadcast_to(typical, log_r.shape)
    return Responsibility(log_r, log_r + proposal.transports.log_det - log_draw, typical)


def log_mixture(
    proposal: Proposal, x: Float[Array, " dim"], d: Int[Array, " discrete"]
) -> Float[Array, ""]:
    """The normalised density ``Σ w_k g_k(d) t_k(x)``."""
    log_law, _ = score(proposal.groups, proposal.distributions, d)
    return jax.nn.logsumexp(proposal.log_weights + log_law + log_students(proposal, x))


def freedoms(tuning: Tuning) -> Float[Array, "*table"]:
    """NUTS can follow a heavy tail, so its candidates stay responsible further out."""
    return jnp.where(tuning.uses_nuts, _HEAVY_FREEDOM, _LIGHT_FREEDOM)


def log_students(proposal: Proposal, x: Float[Array, " dim"]) -> Float[Array, " table"]:
    """The normalised Student density ``log t_k(x)`` of each candidate."""
    dim = x.shape[0]
    squares = jnp.sum(jax.vmap(Affine.inverse, (0, None))(proposal.transports, x) ** 2, axis=-1)
    heavy, freedom = proposal.tuning.uses_nuts, freedoms(proposal.tuning)
    constant = jnp.where(heavy, *(_log_peak(nu, dim) for nu in (_HEAVY_FREEDOM, _LIGHT_FREEDOM)))
    log_student = constant - (freedom + dim) / 2 * jnp.log1p(squares / freedom)
    return log_student - proposal.transports.log_det


def floored_log_weights(
    masses: Float[AnyArray, " table"], in_use: Bool[AnyArray, " table"]
) -> Float[AnyArray, " table"]:
    """Weights in proportion to the masses, with a floor under every candidate in use."""
    xp = masses.__array_namespace__()
    floors = xp.where(
        xp.arange(masses.size) == DEFENSIVE, _BROAD_FLOOR, _MODES_FLOOR / in_use.sum()
    )
    weights = xp.maximum(masses / masses.sum(), floors)
    log_weights = xp.log(weights / (weights * in_use).sum())
    return xp.where(in_use, log_weights, -xp.inf).astype(masses.dtype)


def tuning_for(match: GaussianFit, step_size: Float[AnyArray, ""]) -> Tuning:
    """Choose the local move and the length of the fade from how well the transport fits."""
    # A plain jump loses about a third of the non_gaussianity, in nats; a fade divides that by its time.
    switch_time = 0.5 * (match.non_gaussianity - 1.5).clip(0)
    return Tuning(step_size, switch_time, match.worst_non_gaussianity > _NUTS_MISFIT, np.False_)


def _log_peak(freedom: float, dim: int) -> float:
    log_gammas = math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2)
    return log_gammas - dim / 2 * math.log(freedom * math.pi)
