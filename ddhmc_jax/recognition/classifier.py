"""The paper's classifier: words of spike statistics, aligned locally, under an SVM."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import scipy
from jaxtyping import Float, Int

from ddhmc_jax._checks import as_count, as_flag
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.bank import MAX_MATRIX
from ddhmc_jax.recognition.body import fit_body, share_systems
from ddhmc_jax.recognition.labels import Clips, as_labels, named_clips

_WINDOW, _STEP = 50 / 120, 16 / 120
_GAP = 0.5
_MARGIN_COST = 10.0

_Words = Int[np.ndarray, "limbs windows"]


class SpikeClassifier:
    """Classify clips by their spike trains alone.

    Each window of each limb's input is described by its shares of zeros, of kept signs and of
    changed signs. K-means turns those into words, Smith-Waterman aligns two clips' words, and an
    SVM classifies by the scores. A default :class:`Gallery` is more accurate.

    Args:
        words: The size of the dictionary.
        shared: Whether all clips share one system a limb. The paper fits one to each clip, which
            leaves their inputs hard to compare.
        order: Of the systems.
        seed: For K-means.
        progress_bar: By default, slow work shows one in terminals and notebooks.

    References:
        Raptis, Wnuk and Soatto (2010), section 6.3.
    """

    def __init__(
        self,
        words: int = 12,
        shared: bool = True,
        order: int = 10,
        seed: int = 0,
        *,
        progress_bar: bool | None = None,
    ) -> None:
        self.words, self.order = as_count("words", words, 2), as_count("order", order)
        self.progress_bar = as_flag("progress_bar", progress_bar, True)
        self.shared, self.seed = as_flag("shared", shared), as_count("seed", seed, 0)
        self._machine: Any = None

    def fit(self, clips: Clips, labels: Iterable[Any]) -> Self:
        from sklearn.cluster import KMeans
        from sklearn.svm import SVC

        names, known = zip(*named_clips(clips), strict=True)
        labels = as_labels("labels", labels, names)
        self._classes = list(dict.fromkeys(labels))
        if len(self._classes) < 2 or len(known) > MAX_MATRIX:
            raise ValueError(
                f"`labels` must name at least 2 classes, in at most {MAX_MATRIX:,} clips."
            )
        self._systems = share_systems(known, self.progress_bar, self.order) if self.shared else None
        statistics = self._all_statistics(known)
        rows = np.vstack([one.reshape(-1, one.shape[-1]) for one in statistics])
        count = min(self.words, len(np.unique(rows, axis=0)))
        self._centers = KMeans(count, n_init=4, random_state=self.seed).fit(rows).cluster_centers_  # pyright: ignore[reportArgumentType]
        apart = scipy.spatial.distance.cdist(self._centers, self._centers)
        self._scores = 1 - 2 * apart / (np.median(apart) or 1)
        self._known = [self._spelled(one) for one in statistics]
        squares = self._squares(self._known)
        self._width = squares.mean() or 1.0
        codes = [self._classes.index(label) for label in labels]
        self._machine = SVC(kernel="precomputed", C=_MARGIN_COST).fit(
            np.exp(-squares / self._width), codes
        )
        return self

    def predict(self, clips: Clips) -> list[Any]:
        if self._machine is None:
            raise ValueError("The classifier has not been fitted. Call `fit` first.")
        spelled = list(map(self._spelled, self._all_statistics([c for _, c in named_clips(clips)])))
        codes = self._machine.predict(np.exp(-self._squares(spelled) / self._width))
        return [self._classes[code] for code in codes]

    def _all_statistics(self, clips: Sequence[Clip]) -> list[np.ndarray]:
        return [self._statistics(clip) for clip in progress(clips, "clips", self.progress_bar)]

    def _statistics(self, clip: Clip) -> Float[np.ndarray, "limbs windows 3"]:
        systems = self._systems
        u = (
            fit_body(clip, self.order, progress_bar=False).u
            if systems is None
            else systems.inputs(clip)
        )
        fps = clip.fps if systems is None else systems.fps
        size, step = (max(round(seconds * fps), 1) for seconds in (_WINDOW, _STEP))
        starts = range(0, max(len(u) - size, 0) + 1, step)
        return np.array([[_shares(limb[at : at + size]) for at in starts] for limb in u.T])

    def _spelled(self, statistics: np.ndarray) -> _Words:
        return np.array(
            [scipy.spatial.distance.cdist(limb, self._centers).argmin(1) for limb in statistics]
        )

    def _squares(self, queries: Sequence[_Words]) -> Float[np.ndarray, "queries clips"]:
        """One minus the alignment score, which is one for a clip with itself."""
        lengths = np.array([words.shape[1] for words in self._known])
        known = np.array(
            [
                np.pad(w, ((0, 0), (0, lengths.max() - w.shape[1])), constant_values=-1)
                for w in self._known
            ]
        )
        scores = np.pad(self._scores, ((0, 0), (0, 1)), constant_values=-np.inf)
        found = [
            _local_alignment(scores, query, known).mean(1) / np.sqrt(query.shape[1] * lengths)
            for query in queries
        ]
        return 1 - np.array(found)


def _shares(u: Float[np.ndarray, " frames"]) -> tuple[float, float, float]:
    changes = np.diff(np.sign(u[u != 0])) != 0
    pairs = max(len(changes), 1)
    return float(np.mean(u == 0)), np.sum(~changes) / pairs, np.sum(changes) / pairs


def _local_alignment(
    scores: Float[np.ndarray, "words words+1"],
    query: _Words,
    known: Int[np.ndarray, "clips limbs windows"],
) -> Float[np.ndarray, "clips limbs"]:
    """Smith-Waterman's best score. With a linear gap, a running maximum settles each row."""
    row, best = np.zeros((*known.shape[:2], known.shape[2] + 1)), np.zeros(known.shape[:2])
    slope = _GAP * np.arange(known.shape[2] + 1)
    for words in query.T:
        row[..., 1:] = np.maximum(
            row[..., :-1] + scores[words[:, None], known], row[..., 1:] - _GAP
        )
        row = np.maximum.accumulate(row.clip(0) + slope, axis=2) - slope
        best = np.maximum(best, row.max(2))
    return best
