"""How a gallery's clips lie, and how well it recognises."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ddhmc_jax._checks import check_type
from ddhmc_jax.plots.canvas import Axes, axes, legend, name_ticks
from ddhmc_jax.recognition.evaluation import Evaluation
from ddhmc_jax.recognition.gallery import Gallery

_SLANT: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}


def plot_distances(gallery: Gallery, pathway: str | None = None, *, ax: Axes = None) -> Axes:
    """:meth:`Gallery.distance_matrix`, with each class's clips together."""
    check_type("gallery", gallery, Gallery)
    order, sizes = np.argsort(gallery.class_codes, kind="stable"), np.bincount(gallery.class_codes)
    matrix, ax = gallery.distance_matrix(pathway)[np.ix_(order, order)], axes(ax)
    image = ax.imshow(matrix, interpolation="nearest", vmax=np.quantile(matrix, 0.98))
    ax.figure.colorbar(image, ax=ax, label="distance", extend="max")
    _name_classes(ax, np.cumsum(sizes) - (sizes + 1) / 2, gallery.classes)
    ax.set(xlabel="reference", ylabel="query")
    return ax


def plot_confusion(evaluation: Evaluation, *, ax: Axes = None) -> Axes:
    """How often each class was taken for each."""
    check_type("evaluation", evaluation, Evaluation)
    counts, ax = evaluation.confusion, axes(ax)
    ax.imshow(counts, cmap="Blues", vmin=0, interpolation="nearest")
    for row, column in np.argwhere(counts) if len(counts) <= 30 else ():
        colour = "white" if 2 * counts[row, column] > counts.max() else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    _name_classes(ax, range(len(counts)), evaluation.classes)
    ax.set(xlabel="recognised as", ylabel="true class")
    return ax


def plot_match_curves(
    evaluations: Evaluation | Mapping[Any, Evaluation], *, ax: Axes = None
) -> Axes:
    """The cumulative match curve of one evaluation, or of several by name."""
    named = evaluations if isinstance(evaluations, Mapping) else {"": evaluations}
    for evaluation in named.values() or [None]:
        check_type("evaluations", evaluation, Evaluation)
    ax, curves = axes(ax), (evaluation.match_curve for evaluation in named.values())
    lines = [ax.plot(1 + np.arange(len(curve)), curve, ".-")[0] for curve in curves]
    if named is evaluations:
        legend(ax, lines, list(named), loc="lower right")
    ax.set(xlabel="rank", ylabel="share of queries matched")
    ax.locator_params("x", integer=True)
    return ax


def _name_classes(ax: Axes, places: Any, classes: tuple[Any, ...]) -> None:
    name_ticks(ax.xaxis, places, classes, **_SLANT)
    name_ticks(ax.yaxis, places, classes)
