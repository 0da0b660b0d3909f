"""Temperatures, and how far a match may lie, from the gallery's own labels."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

_PRIOR_WIDTH = 5.0
_DEFAULT_TRUST, _FAINT_TRUST = 12.0, 1e-3
_MATCHED_SHARE, _RATIO_SHARE = 0.99, 0.95
_FEW_MATCHES = 4.0
"""Two or three matches understate how far one may lie: two walks of one CMU trial."""
_USUAL_RATIO = 0.8
"""Lowe's (2004), for a gallery with too few clips to show its own."""
_PROBES, _RIVALS = 200, 500
_DUPLICATE = 1e-2


class Calibration(NamedTuple):
    """The posterior of a clip is ``exp(-Σ trust D / spread)``, so ``T = spread / trust``.

    Attributes:
        trust: Each pathway's weight, free of units. Zero ignores the pathway.
        spread: The standard deviation of its distances.
        furthest_match: The energy within which 99% of held-out clips found their class.
        largest_ratio: Of the energies of a match's nearest class and its second nearest.
    """

    trust: Float[np.ndarray, " pathways"]
    spread: Float[np.ndarray, " pathways"]
    furthest_match: float
    largest_ratio: float | None = None

    def is_match(self, energies: Float[np.ndarray, " clips"], classes: np.ndarray) -> bool:
        """Whether a query lies near enough to one class, and clearly nearer than to the next."""
        is_clear = _ratios(energies[None], classes)[0] <= (self.largest_ratio or np.inf)
        return bool(energies.min() <= self.furthest_match and is_clear)

    @property
    def weights(self) -> Float[np.ndarray, " pathways"]:
        return self.trust / self.spread

    @property
    def proposal_weights(self) -> Float[np.ndarray, " pathways"]:
        """A pathway that adds nothing to the others may still propose well."""
        return np.maximum(self.trust, 1) / self.spread


def calibration_sample(
    classes: Int[np.ndarray, " clips"],
) -> tuple[Int[np.ndarray, " members"], Int[np.ndarray, " probes"]]:
    """Some of a large gallery's clips, and the places among them of those to try as queries."""
    members = np.arange(len(classes))
    if len(classes) > _PROBES:
        # Keeping a class's clips together leaves each probe some of its own kind.
        order = np.random.default_rng(0).permutation(len(classes))
        codes = classes[order]
        rank = np.argsort(np.argsort(codes, kind="stable")) - np.searchsorted(np.sort(codes), codes)
        members = order[np.lexsort((codes, rank // 4))][:_RIVALS]
    return members, np.linspace(0, len(members) - 1, min(len(members), _PROBES)).astype(int)


def calibrate(
    distances: Float[np.ndarray, "pathways probes clips"],
    probes: Int[np.ndarray, " probes"],
    classes: Int[np.ndarray, " clips"] | None,
    groups: Int[np.ndarray, " clips"],
    by_clip: Bool[np.ndarray, " pathways"],
    lone_matches: Float[np.ndarray, " pathways"],
) -> Calibration:
    """``probes`` are the rows' places among the columns. Each meets only other groups' clips.

    ``by_clip`` marks the pathways that compare clips and not classes. ``lone_matches`` gives each
    pathway's unit where no clip has a rival.
    """
    # A clip's copy would teach that every match is exact.
    typical = np.median(distances, axis=(1, 2), keepdims=True)
    distinct = np.any((distances > _DUPLICATE * typical)[by_clip], axis=0) | (not by_clip.any())
    distinct[np.arange(len(probes)), probes] = False
    rivals = distinct & (groups[probes, None] != groups)
    same = np.ones_like(rivals) if classes is None else classes[probes, None] == classes
    if not np.any(rivals & same):
        rivals = distinct
    trust = np.full(len(distances), _DEFAULT_TRUST / len(distances))
    if not rivals.any() and (has_unit := np.isfinite(lone_matches)).any():
        return Calibration(
            _DEFAULT_TRUST * has_unit, np.where(has_unit, lone_matches, 1), _DEFAULT_TRUST
        )
    if not rivals.any():
        return Calibration(trust, np.ones(len(distances)), np.inf)
    seen = distances[:, rivals]
    spread = np.maximum(seen.std(1), 0.1 * np.abs(seen).mean(1))
    spread = np.where(spread > 0, spread, 1)
    scaled, kin = distances / spread[:, None, None], rivals & same
    telling = kin.any(1) & (rivals & ~same).any(1)
    if telling.any():
        trust = _fitted_trust(scaled[:, telling], kin[telling], rivals[telling])
        # If nothing tells the classes apart, nearness must still mean something.
        trust = trust if trust.any() else trust + _FAINT_TRUST
    energies = np.where(rivals, np.tensordot(trust, scaled, 1), np.inf)
    peers = kin if kin.any() else rivals
    nearest = np.where(peers, energies, np.inf).min(1)[peers.any(1)]
    furthest = float(np.quantile(nearest, _MATCHED_SHARE, method="higher"))
    furthest *= 1 + _FEW_MATCHES / len(nearest) ** 3
    if classes is None or not telling.any():
        return Calibration(trust, spread, furthest, None if classes is None else _USUAL_RATIO)
    # Leaving a probe's class out shows how an unknown action looks.
    known = np.quantile(_ratios(energies[telling], classes), _RATIO_SHARE)
    unknown = _ratios(np.where(same, np.inf, energies)[telling], classes)
    unknown = np.quantile(unknown, 1 - _RATIO_SHARE) or _USUAL_RATIO
    return Calibration(trust, spread, furthest, float(max(known, (known + unknown) / 2)))


def _ratios(
    energies: Float[np.ndarray, "queries clips"], classes: Int[np.ndarray, " clips"]
) -> Float[np.ndarray, " queries"]:
    """The nearest class's energy over the next one's, or zero if there is no next."""
    is_nearest = classes[energies.argmin(1), None] == classes
    nearest, second = energies.min(1), np.where(is_nearest, np.inf, energies).min(1)
    return np.divide(
        nearest, second, np.zeros(len(nearest)), where=(nearest > 0) & (second < np.inf)
    )


def _fitted_trust(
    scaled: Float[np.ndarray, "pathways probes clips"],
    kin: Bool[np.ndarray, "probes clips"],
    rivals: Bool[np.ndarray, "probes clips"],
) -> Float[np.ndarray, " pathways"]:
    """The least held-out log loss. Without the prior, separable classes would send T to zero."""

    def loss(trust: np.ndarray) -> tuple[float, np.ndarray]:
        energy = np.tensordot(trust, scaled, 1)
        right, any_class = (np.where(among, -energy, -np.inf) for among in (kin, rivals))
        value = np.sum(np.subtract(logsumexp(any_class, 1), logsumexp(right, 1)))
        gradient = np.tensordot(scaled, softmax(right, 1) - softmax(any_class, 1), 2)
        return value + trust @ trust / (2 * _PRIOR_WIDTH**2), gradient + trust / _PRIOR_WIDTH**2

    start = np.ones(len(scaled))
    return scipy.optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(start)
    ).x
