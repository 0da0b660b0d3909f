"""How well a gallery recognises clips that it has not seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax._checks import check_choice, check_type
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.labels import Clips, as_labels, named_clips
from ddhmc_jax.recognition.recognize import METHODS, Recognition, judge, recognize

_FOLDS = 50


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The result of :func:`evaluate`.

    Attributes:
        classes: The order of the confusion matrix's rows and columns.
        results: Each query's :class:`Recognition`.
        accuracy: The share labelled rightly.
        log_loss: The mean of minus the log probability of the truth. NaN for a ranking method.
        confusion: Counts, with the true class in rows.
        match_curve: Entry ``k`` is the share whose class is among the best ``k + 1``.
    """

    classes: tuple[Any, ...]
    results: list[Recognition]
    accuracy: float
    log_loss: float
    confusion: Int[np.ndarray, "classes classes"]
    match_curve: Float[np.ndarray, " classes"]

    def __repr__(self) -> str:
        right = f"{np.trace(self.confusion)} of {len(self.results)} right"
        return f"Evaluation({right}, {self.accuracy:.1%}; log loss {self.log_loss:.3f})"


def evaluate(
    gallery: Gallery,
    queries: Clips | None = None,
    labels: Iterable[Any] | None = None,
    *,
    method: str = "posterior",
) -> Evaluation:
    """Score a method on labelled queries or, without them, on each group of the gallery in turn.

    A group that is left out has no part in what is learned from labels. Past 50 groups, they are
    left out in 50 folds. Without groups, each clip is its own.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> def orbit(turns):
        ...     angle = np.linspace(0, 2 * np.pi * turns, 40)
        ...     return dd.Clip.from_tracks(np.stack([np.cos(angle), np.sin(angle)], 1), fps=20)
        >>> gallery = dd.Gallery(map(orbit, (1, 1.2, 3, 3.2)), ["slow", "slow", "fast", "fast"])
        >>> dd.evaluate(gallery, [orbit(0.9), orbit(2.9)], ["slow", "fast"]).accuracy
        1.0
    """
    from sklearn.metrics import confusion_matrix

    check_type("gallery", gallery, Gallery)
    check_choice("method", method, METHODS)
    if gallery.labels is None or (queries is None) != (labels is None):
        raise ValueError("`gallery` needs labels, and `queries` and `labels` come together.")
    if queries is None:
        truths, results = gallery.labels, _left_out(gallery, method)
    else:
        names, clips = zip(*named_clips(queries, "queries"), strict=True)
        truths, results = as_labels("labels", labels, names), recognize(clips, gallery, method)
    classes = tuple(dict.fromkeys(gallery.labels + truths))
    codes = {label: code for code, label in enumerate(classes)}
    ranks, losses = [], []
    for truth, result in zip(truths, results, strict=True):
        order = list(
            result.probabilities or dict.fromkeys(gallery.labels[i] for i in result.ranking)
        )
        ranks.append(order.index(truth) if truth in order else len(classes))
        share = np.nan if result.probabilities is None else result.probabilities.get(truth, 0.0)
        losses.append(-np.log(np.maximum(share, np.finfo(float).eps)))
    pairs = [codes[truth] for truth in truths], [codes[result.label] for result in results]
    confusion = confusion_matrix(*pairs, labels=range(len(classes) + 1))[:-1, :-1]
    curve = np.bincount(ranks, minlength=len(classes) + 1)[:-1].cumsum() / len(ranks)
    return Evaluation(classes, results, float(curve[0]), float(np.mean(losses)), confusion, curve)


def _left_out(gallery: Gallery, method: str) -> list[Recognition]:
    folds, results = gallery.group_codes % _FOLDS, {}
    if not folds.any():
        raise ValueError("`gallery` has only one group, so none can be left out. Pass `queries`.")
    if len(set(zip(gallery.class_codes, folds, strict=True))) == len(gallery.classes):
        raise ValueError(
            "Each class of `gallery` lies in one group, or has one clip, so leaving it out leaves "
            "nothing to match. Pass `queries`, or other `groups`."
        )
    for fold in np.unique(folds):
        queries, kept = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        distances = np.stack(
            [b.between(queries, kept, gallery.progress_bar) for b in gallery.banks], 1
        )
        learned = gallery.calibrated(gallery.banks, kept)
        for query, found in zip(queries, distances, strict=True):
            results[query] = judge(found, kept, gallery, learned, method, 0)
    return [results[query] for query in range(len(gallery))]
