"""Spike trains, and segments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddhmc_jax._checks import as_positive, check_type
from ddhmc_jax.lds.deconvolution import Deconvolution
from ddhmc_jax.lds.identification import SparseFit
from ddhmc_jax.lds.series import as_series
from ddhmc_jax.plots.canvas import Axes, axes, legend, name_ticks
from ddhmc_jax.recognition.annotation import Annotation
from ddhmc_jax.recognition.labels import as_labels
from ddhmc_jax.recognition.segmentation import Segmentation

_MOST_CHANNELS = 4
_LIKELY = 0.1


def plot_spikes(
    fit: SparseFit | Deconvolution,
    y: Any = None,
    *,
    fps: float | None = None,
    ax: Axes = None,
) -> Axes:
    """Two axes: the four liveliest channels of the fit, over ``y`` if given, and the input."""
    check_type("fit", fit, SparseFit, Deconvolution)
    fitted, u = np.asarray(fit.reconstruction), np.asarray(fit.u)
    if y is not None and (y := as_series("y", y)).shape != fitted.shape:
        raise ValueError(f"`y` must have the fit's shape, {fitted.shape}, not {y.shape}.")
    t = np.arange(len(u)) / (1 if fps is None else as_positive("fps", fps))
    shown = np.argsort(-fitted.var(0))[:_MOST_CHANNELS]
    output, spikes = both = axes(ax, 2, 1, (8, 4.5), sharex=True, height_ratios=(2, 1))
    measured = [] if y is None else output.plot(t, y[:, shown], color="0.8", linewidth=3)[:1]
    names = ["measured"] * len(measured) + [f"channel {channel}" for channel in shown]
    lines = measured + output.plot(t, fitted[:, shown], linewidth=1)
    legend(
        output, lines, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False
    )
    output.set(ylabel="output")
    spikes.vlines(t[u != 0], 0, u[u != 0], color="0.2", linewidth=0.8)
    spikes.axhline(0, color="0.2", linewidth=0.5)
    spikes.set(xlabel="frame" if fps is None else "time, s", ylabel="input")
    return both


def plot_segments(
    segmentation: Segmentation | Annotation, truth: Sequence[Any] | None = None, *, ax: Axes = None
) -> Axes:
    """A timeline with a row for each label, above those of ``truth``: a label for each frame.

    For an :class:`Annotation`, a row's height is the label's probability. Labels that are never
    likely are left out.
    """
    check_type("segmentation", segmentation, Segmentation, Annotation)
    labels = segmentation.labels
    if isinstance(segmentation, Annotation):
        names = ["unknown" if name is None else name for name in segmentation.classes]
        shares = segmentation.probabilities.T
    else:
        names = [f"label {code}" for code in range(labels.max() + 1)]
        shares = labels == np.arange(len(names))[:, None]
    rows = [(names[k], shares[k], f"C{k}") for k in np.flatnonzero(shares.max(1) > _LIKELY)]
    if truth is not None:
        truth = ["unknown" if t is None else t for t in truth] if np.iterable(truth) else truth
        known = as_labels("truth", truth, [""] * len(labels))
        rows += [
            (f"true {n}", np.array([n == k for k in known]), "0.5") for n in dict.fromkeys(known)
        ]
    ax = axes(ax, size=(8, min(1 + 0.3 * len(rows), 10)))
    for row, (_, share, colour) in enumerate(rows):
        heights = 0.8 * np.round(share * 50.0) / 50
        edges = np.append(np.flatnonzero(np.diff(heights, prepend=-1)), len(labels))
        tops, style = row + 0.4 - heights[edges[:-1]], {"color": colour, "linewidth": 0}
        ax.stairs(tops, edges / segmentation.fps, baseline=row + 0.4, fill=True, **style)
    name_ticks(ax.yaxis, range(len(rows)), [name for name, *_ in rows])
    ax.set(xlabel="time, s", xlim=(0, len(labels) / segmentation.fps), ylim=(len(rows) - 0.4, -0.6))
    return ax
