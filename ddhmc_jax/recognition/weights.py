"""Proposal weights from the spread of the distances alone."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

_GRID = 256


def kde_log_weights(distances: Float[np.ndarray, " clips"]) -> Float[np.ndarray, " clips"]:
    """Minus the log of the estimated share of distances below each.

    The thesis weights by the density itself, which favours rare distances, far ones included.
    The bandwidth is the median gap to the √n-th nearest distance.
    """
    ordered, neighbours = np.sort(distances), int(np.sqrt(len(distances) - 1))
    gaps = ordered[neighbours:] - ordered[: len(ordered) - neighbours]
    bandwidth = np.median(gaps) / 2 or np.ptp(ordered) or 1.0
    grid = ordered[np.unique(np.geomspace(1, len(ordered), _GRID).round().astype(int)) - 1]
    shares = np.array([ndtr((point - ordered) / bandwidth).mean() for point in grid])
    return -np.interp(distances, grid, np.log(shares))
