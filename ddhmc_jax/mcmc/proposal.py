"""The mixture that says where to jump."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ddhmc_jax._checks import as_finite, check_type
from ddhmc_jax._jax.compat import AnyArray, namespace, real_dtype
from ddhmc_jax._jax.control import cast, stack
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.discrete import Distribution, Group
from ddhmc_jax.mcmc.reparameterisation import Map, num_bins
from ddhmc_jax.mcmc.symmetries import Symmetry
from ddhmc_jax.mcmc.transports import Affine, as_kind, dense, diagonal

DEFENSIVE = 0
"""The heavy-tailed component that covers whatever the others miss."""
MAIN = 1
"""The component that the search found heaviest."""

_DEFENSIVE_WIDTHS = 4


class Tuning(NamedTuple):
    """How to move in each component. Any values leave the posterior invariant.

    Attributes:
        step_size: The integrator's step, in z.
        switch_time: How long a jump takes to switch the true potential on or off. Zero is at once.
        uses_nuts: Whether the local move is NUTS, because no Gaussian fits.
        borrows: Whether the local move runs under a mode's transport. The defensive component's
            own is far wider than any posterior, until warm-up has refitted it.
    """

    step_size: Float[AnyArray, "*components"]
    switch_time: Float[AnyArray, "*components"]
    uses_nuts: Bool[AnyArray, "*components"]
    borrows: Bool[AnyArray, "*components"]


class SearchRecord(NamedTuple):
    """What the search saw.

    Attributes:
        hits: How many ascents ended at each component, with up to 8 beyond the starts.
        from_random_start: Whether it took a start to find it, and not a neighbourhood search.
        num_starts: How many starts were optimised.
        unseen_mass: An estimate of the mass in modes that the mixture lacks.
        is_cut_short: Whether it stopped, for want of effort, before it could tell.
        tempered_evidence: The log evidence that sequential Monte Carlo put outside every mode.
    """

    hits: Int[AnyArray, " components"]
    from_random_start: Bool[AnyArray, " components"]
    num_starts: Int[AnyArray, ""]
    unseen_mass: Float[AnyArray, ""]
    is_cut_short: Bool[AnyArray, ""] | None = None
    tempered_evidence: Float[AnyArray, ""] | None = None


class Proposal(NamedTuple):
    """The mixture that the chains jump by. A poor one costs speed, never correctness.

    :func:`find_proposal` and :meth:`from_gaussians` make one, and :attr:`weights`, :attr:`means`
    and :attr:`covariances` show its modes. They are in unconstrained space, with the real leaves
    of a position raveled in order; for a NumPyro model, that is its sites sorted by name.

    It is a pytree. Row 0 of each field is the defensive component, the modes follow, and rows of
    zero weight pad it to a fixed size.

    Attributes:
        log_weights: The normalised log probability of proposing each component.
        transports: For each component, the map under which its mode looks like a standard normal.
        tuning: Step sizes and lengths.
        anchors: The discrete values at each component's peak.
        distributions: For each group of discrete entries, each component's distribution.
        groups: The discrete entries, grouped by their number of values. It has no rows.
        search: The evidence that the search was complete, if there was a search.
        maps: Changes of variables, for angles, steps and hierarchies. The mixture is in the
            variables that they lead to.
        folded: Symmetries that the chains move along, so that one component serves an orbit.
        listed: Symmetries whose few copies of each mode are components of their own.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(x):
        ...     return jnp.logaddexp(-0.5 * (x - 5) ** 2, 1 - 0.5 * (x + 5) ** 2)
        >>> proposal = dd.find_proposal(jax.random.key(0), logdensity, 0.0)
        >>> proposal.means.round().tolist(), proposal.weights.round(1).tolist()
        ([[-5.0], [5.0]], [0.7, 0.3])
    """

    log_weights: Float[AnyArray, " components"]
    transports: Affine
    tuning: Tuning
    anchors: Int[AnyArray, "components discrete"]
    distributions: tuple[Distribution, ...] = ()
    groups: tuple[Group, ...] = ()
    search: SearchRecord | None = None
    maps: tuple[Map, ...] = ()
    folded: tuple[Symmetry, ...] = ()
    listed: tuple[Symmetry, ...] = ()

    @classmethod
    def from_gaussians(cls, means: Any, covariances: Any, weights: Any = None) -> "Proposal":
        """Your own mixture, for a model with no discrete site. A defensive component is added.

        Args:
            means: (modes, dim) in unconstrained space, or a list of dicts of unconstrained sites.
            covariances: (modes, dim, dim), or the variances as (modes, dim).
            weights: Each mode's share of the jumps. By default they are equal.
        """
        if isinstance(means, list | tuple) and all(isinstance(mean, dict) for mean in means):
            means = [np.concatenate(jax.tree.leaves(mean), axis=None) for mean in means]
        means = np.asarray(as_finite("means", means), float)
        covariances = np.asarray(as_finite("covariances", covariances), float)
        if means.ndim == 1:
            means, covariances = means[:, None], covariances.reshape(-1, 1)
        count, dim = means.shape[0], means.shape[-1]
        if means.ndim != 2 or covariances.shape not in ((count, dim), (count, dim, dim)):
            raise ValueError(
                f"`means` must be (modes, dim) and `covariances` (modes, dim, dim) or (modes, "
                f"dim), not {means.shape} and {covariances.shape}."
            )
        weights = np.ones(count) if weights is None else as_finite("weights", weights)
        if weights.shape != (count,) or not np.all(weights > 0):
            raise ValueError(f"`weights` must be {count} positive numbers, one for each mean.")
        tuning = Tuning(np.float64(1), np.float64(0), np.False_, np.False_)
        transports = list(map(_gaussian, means, covariances))
        no_discrete = np.zeros((count, 0), int)
        mixture = mixture_of(transports, [tuning] * count, weights / weights.sum(), no_discrete)
        return cast(mixture, real_dtype())

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a stack of proposals. BlackJAX's SMC reads it, and indexes as for an array."""
        return self.log_weights.shape[:-1]

    def __getitem__(self, index: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if isinstance(index, tuple):
            return jax.tree.map(lambda leaf: leaf[index], self)
        return tuple.__getitem__(self, index)

    @property
    def num_modes(self) -> int:
        """The number of components besides the defensive one."""
        return sum(map(math.isfinite, self.log_weights.tolist())) - 1

    @property
    def weights(self) -> Float[np.ndarray, " modes"]:
        """Each mode's share of the jumps to modes."""
        weights = np.exp(np.asarray(self.log_weights, float)[MAIN : self.num_modes + 1])
        return weights / weights.sum()

    @property
    def means(self) -> Float[np.ndarray, "modes dim"]:
        """The centre of each mode's Gaussian."""
        return np.asarray(self.transports.center, float)[MAIN : self.num_modes + 1]

    @property
    def covariances(self) -> Float[np.ndarray, "modes dim dim"] | Float[np.ndarray, "modes dim"]:
        """Each mode's covariance, or its variances where the transports are diagonal."""
        scales = np.asarray(self.transports.scale, float)[MAIN : self.num_modes + 1]
        return scales @ scales.mT if self.transports.is_dense else scales**2


def _gaussian(mean: np.ndarray, covariance: np.ndarray) -> Affine:
    if covariance.ndim == 1 and np.all(covariance > 0):
        return diagonal(mean, np.sqrt(covariance))
    if covariance.ndim == 2 and np.abs(covariance - covariance.T).max() <= 1e-5 * covariance.max():
        variances, axes = np.linalg.eigh(covariance)
        if np.all(variances > 0):
            # The symmetric root keeps z aligned between modes, which jumps rely on.
            return dense(mean, (axes * np.sqrt(variances)) @ axes.T)
    raise ValueError("Each of `covariances` must be symmetric and positive definite.")


def mixture_of(
    transports: list[Affine],
    tunings: list[Tuning],
    masses: Float[np.ndarray, " modes"],
    anchors: Int[np.ndarray, "modes discrete"],
) -> Proposal:
    """The modes, after a defensive component (Hesterberg 1995)."""
    is_dense = any(transport.is_dense for transport in transports)
    wide = defensive_transport(stack([as_kind(t, False) for t in transports]), masses)
    # The defensive component serves unforeseen discrete values too, which can be far stiffer.
    step = min(tunings[0].step_size, config.LARGEST_SWITCH_STEP) / (8 if anchors.size else 2)
    return Proposal(
        floored_log_weights(np.pad(masses, (1, 0)), np.ones(1 + len(masses), bool)),
        stack([as_kind(transport, is_dense) for transport in (wide, *transports)]),
        stack([Tuning(step, np.float64(0), np.True_, np.True_), *tunings]),
        np.concatenate([anchors[:1], anchors]),
    )


def defensive_transport(modes: Affine, masses: Float[AnyArray, " modes"]) -> Affine:
    """Wide enough for the diagonal ``modes``. As wide as a vague prior, it would overflow."""
    center = masses @ modes.center / masses.sum()
    reach = abs(modes.center - center) + _DEFENSIVE_WIDTHS * modes.scale
    return diagonal(center, (reach * (masses > 0)[:, None]).max(0))


def floored_log_weights(
    masses: Float[AnyArray, " components"], in_use: Bool[AnyArray, " components"]
) -> Float[AnyArray, " components"]:
    """Weights in proportion to the masses, with a floor under every component in use."""
    xp = namespace(masses, in_use)
    is_defensive = xp.arange(masses.size) == DEFENSIVE
    floors = xp.where(is_defensive, config.DEFENSIVE_WEIGHT, config.MODES_FLOOR / in_use.sum())
    weights = xp.maximum(masses / masses.sum(), floors)
    log_weights = xp.log(weights / (weights * in_use).sum())
    return xp.where(in_use, log_weights, -xp.inf).astype(masses.dtype)


def resized(proposal: Proposal, size: int, is_dense: bool) -> Proposal:
    """The mixture cut to a size, or padded with weightless copies of the defensive component."""
    proposal = jax.device_get(proposal)
    exists = np.arange(size) < len(proposal.log_weights)
    rows = np.where(exists, np.arange(size), DEFENSIVE)
    shared = {name: getattr(proposal, name) for name in ("groups", "maps", "folded", "listed")}
    kept = proposal._replace(**dict.fromkeys(shared, ()))
    kept = jax.tree.map(lambda column: column[rows] if column.ndim else column, kept)
    record, cut = kept.search, np.exp(proposal.log_weights[size:]).sum()
    log_weights = np.where(exists, kept.log_weights, -np.inf)
    return kept._replace(
        search=record and record._replace(unseen_mass=record.unseen_mass + cut),
        log_weights=log_weights - np.logaddexp.reduce(log_weights),
        transports=stack([as_kind(kept.transports.row(row), is_dense) for row in range(size)]),
        **shared,
    )


def cast_and_check(proposal: Proposal, layout: Layout) -> Proposal:
    """The proposal in the position's precision, once its shape is checked."""
    check_type("proposal", proposal, Proposal)
    made_for = (
        proposal.transports.center.shape[-1],
        proposal.anchors.shape[-1] - num_bins(proposal.maps),
    )
    if made_for != (layout.dim, layout.num_discrete):
        raise ValueError(
            f"`proposal` was made for {made_for[0]} continuous and {made_for[1]} discrete values, "
            f"but the position has {layout.dim} and {layout.num_discrete}. Find a new proposal."
        )
    return cast(proposal, layout.dtype)
