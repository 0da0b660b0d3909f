"""A distance that is learned from a gallery's labels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float, Int

from ddhmc_jax._jax.devices import one_blas_thread
from ddhmc_jax.recognition.bank import Bank
from ddhmc_jax.recognition.labels import sums_by_code
from ddhmc_jax.recognition.pathways import Pathway
from ddhmc_jax.recognition.timing import evenly

_SHRINKAGE = 0.1
"""Of the mean variance within a class. More blurs the actors of HDM05 into each other."""
_LEAST_SPREAD = 0.02
_MOST_RESIDUALS, _FOLDS = 1000, 10


class Discriminant:
    """Regularised linear discriminant analysis (Friedman 1989).

    The distance to class k is ``(x - μ_k)ᵀ λ (Σ + λI)⁻¹ (x - μ_k)`` over the number of features,
    where x is standardised and Σ is the covariance within classes. The entries of an image, which
    is any feature of two or more axes, share one unit.
    """

    def __init__(
        self, x: Float[np.ndarray, "clips *feature"], classes: Int[np.ndarray, " clips"]
    ) -> None:
        is_image, x = x.ndim > 2, x.reshape(len(x), -1)
        spread = np.full(x.shape[1], x.std(0).mean()) if is_image else x.std(0)
        self._center, self._scale = x.mean(0), spread + (_LEAST_SPREAD * spread.mean() or 1)
        x = (x - self._center) / self._scale
        self.classes, codes, counts = np.unique(classes, return_inverse=True, return_counts=True)
        self._means = sums_by_code(x, codes) / counts[:, None]
        residuals = evenly(x - self._means[codes], _MOST_RESIDUALS)
        # Woodbury's identity, since there are seldom more clips than features.
        gram = residuals @ residuals.T
        ridge = _SHRINKAGE * np.trace(gram) / x.shape[1] + 1e-9
        lower = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        self._noise = scipy.linalg.solve_triangular(lower, residuals, lower=True)
        self._projected = self._means @ self._noise.T

    def distances(
        self, x: Float[np.ndarray, "queries *feature"], classes: Int[np.ndarray, " clips"]
    ) -> Float[np.ndarray, "queries clips"]:
        """A class that the fit never saw is as far as the furthest."""
        x, squares = (
            (x.reshape(len(x), -1) - self._center) / self._scale,
            scipy.spatial.distance.cdist,
        )
        found = squares(x, self._means, "sqeuclidean")
        found -= squares(x @ self._noise.T, self._projected, "sqeuclidean")
        places = np.searchsorted(self.classes, classes).clip(max=len(self.classes) - 1)
        is_known = self.classes[places] == classes
        return (
            np.where(is_known, found[:, places], found.max(1, keepdims=True)).clip(0) / x.shape[1]
        )


class LearnedBank(Bank):
    """A query's distance to a clip is that to the clip's class."""

    def __init__(
        self,
        pathway: Pathway,
        features: Sequence[np.ndarray],
        classes: Int[np.ndarray, " clips"],
        groups: Int[np.ndarray, " clips"],
    ) -> None:
        super().__init__(pathway, features)
        self._classes, self._groups = classes, groups

    @cached_property
    def _fit(self) -> Discriminant:
        return Discriminant(np.array(self.features, float), self._classes)

    def taking(self, members: Int[np.ndarray, " members"]) -> "LearnedBank":
        features = [self.features[index] for index in members]
        return LearnedBank(self.pathway, features, self._classes[members], self._groups[members])

    def distances(self, queries: Sequence[np.ndarray]) -> Float[np.ndarray, "queries clips"]:
        return self._fit.distances(np.array(queries, float), self._classes)

    def between(
        self,
        queries: Int[np.ndarray, " queries"],
        kept: Int[np.ndarray, " kept"],
        progress_bar: bool | None,
    ) -> Float[np.ndarray, "queries kept"]:
        return self.taking(kept).distances([self.features[index] for index in queries])

    def held_out(
        self,
        probes: Int[np.ndarray, " probes"],
        members: Int[np.ndarray, " members"],
        in_all_pairs: bool,
        progress_bar: bool | None,
    ) -> Float[np.ndarray, "probes members"]:
        """Each probe's distances under a fit that left out its group."""
        x = np.array([self.features[index] for index in members], float)
        classes, groups = self._classes[members], self._groups[members]
        # Dealing the groups in order of class keeps a class's clips in different folds.
        order = dict.fromkeys(groups[np.argsort(classes, kind="stable")].tolist())
        places = {group: place for place, group in enumerate(order)}
        folds = [places[group] for group in groups] if len(order) > 1 else range(len(x))
        folds, found = np.array(folds) % _FOLDS, np.zeros((len(probes), len(x)))
        with one_blas_thread():
            for fold in np.unique(folds[probes]) if len(x) > 1 else ():
                fit = Discriminant(x[folds != fold], classes[folds != fold])
                own = folds[probes] == fold
                found[own] = fit.distances(x[probes[own]], classes)
        return found
