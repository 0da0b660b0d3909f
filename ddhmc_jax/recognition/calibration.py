"""Temperatures, and how far a match may lie, from the gallery's own labels."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

_PRIOR_WIDTH = 5.0
_DEFAULT_TRUST = 12.0
_MATCHED_SHARE = 0.99
_DUPLICATE = 1e-2


class Calibration(NamedTuple):
    """The posterior of a clip is ``exp(-Σ trust D / spread)``, so ``T = spread / trust``.

    Attributes:
        trust: Each pathway's weight, free of units. Zero ignores the pathway.
        spread: The standard deviation of its distances.
        furthest_match: The energy within which 99% of held-out clips found their class.
    """

    trust: Float[np.ndarray, " pathways"]
    spread: Float[np.ndarray, " pathways"]
    furthest_match: float

    @property
    def weights(self) -> Float[np.ndarray, " pathways"]:
        return self.trust / self.spread

    @property
    def proposal_weights(self) -> Float[np.ndarray, " pathways"]:
        """A pathway that adds nothing to the others may still propose well."""
        return np.maximum(self.trust, 1) / self.spread


def calibrate(
    distances: Float[np.ndarray, "pathways probes clips"],
    probes: Int[np.ndarray, " probes"],
    classes: Int[np.ndarray, " clips"] | None,
    groups: Int[np.ndarray, " clips"],
) -> Calibration:
    """``probes`` are the rows' places among the columns. Each meets only other groups' clips."""
    # A clip's copy would teach that every match is exact.
    typical = np.median(distances, axis=(1, 2), keepdims=True)
    distinct = np.any(distances > _DUPLICATE * typical, axis=0)
    distinct[np.arange(len(probes)), probes] = False
    rivals = distinct & (groups[probes, None] != groups)
    same = np.ones_like(rivals) if classes is None else classes[probes, None] == classes
    if not np.any(rivals & same):
        rivals = distinct
    trust = np.full(len(distances), _DEFAULT_TRUST / len(distances))
    if not rivals.any():
        return Calibration(trust, np.ones(len(distances)), np.inf)
    seen = distances[:, rivals]
    spread = np.maximum(seen.std(1), 0.1 * np.abs(seen).mean(1))
    spread = np.where(spread > 0, spread, 1)
    scaled, kin = distances / spread[:, None, None], rivals & same
    telling = kin.any(1) & (rivals & ~same).any(1)
    if telling.any():
        trust = _fitted_trust(scaled[:, telling], kin[telling], rivals[telling])
    kin = kin if kin.any() else rivals
    nearest = np.where(kin, np.tensordot(trust, scaled, 1), np.inf).min(1)[kin.any(1)]
    return Calibration(trust, spread, float(np.quantile(nearest, _MATCHED_SHARE, method="higher")))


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
