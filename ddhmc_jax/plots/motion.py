"""Clips and their features."""

from typing import Any

import numpy as np

from ddhmc_jax._checks import as_count, check_type
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.features.dtw.distance import dtw_path
from ddhmc_jax.features.energy import energies, hes
from ddhmc_jax.features.templates import gai, gei, mhi
from ddhmc_jax.plots.canvas import PLAIN, Axes, axes, legend

_MOST_TIES = 150


def plot_poses(clip: Clip, count: int = 6, *, ax: Axes = None) -> Axes:
    """Some evenly spaced frames side by side, upright, with bones where the clip has them.

    Points that were not seen are left out.
    """
    _check_points(clip)
    frames = np.unique(np.linspace(0, len(clip) - 1, as_count("count", count, 1, 100)).astype(int))
    up = clip.up or "+" + "xyz"[clip.positions.shape[-1] - 1]
    vertical, poses = "xyz".index(up[1]), clip.positions[frames]
    is_seen = ~clip.missing[frames] | clip.missing[frames].all(1, keepdims=True)
    level = np.delete(poses - poses.mean(1, keepdims=True, where=is_seen[..., None]), vertical, 2)
    across = np.where(is_seen, level[..., np.ptp(level[is_seen], axis=0).argmax()], np.nan)
    places = 1.2 * (np.ptp(across[is_seen]) or 1) * np.arange(len(frames))
    bones = [[clip.points.index(end) for end in bone] for bone in clip.bones]
    ax = axes(ax, size=(9, 3.2))
    for x, y in zip(across + places[:, None], poses[..., vertical], strict=True):
        ax.plot(x, y, ".", color="C0", markersize=4)
        ax.plot(x[bones].T, y[bones].T, color="C0", linewidth=1)
    ax.set_xticks(places, [f"{frame / clip.fps:.3g}" for frame in frames])
    ax.set(aspect="equal", xlabel="time, s")
    ax.yaxis.set_inverted(up[0] == "-")
    ax.set_ylabel(", ".join(filter(None, (up[1], clip.unit))), **PLAIN)
    ax.set_title(clip.name, **PLAIN)
    return ax


def plot_hes(clip: Clip, *, ax: Axes = None, **options: Any) -> Axes:
    """Each point's energy through time. The options are those of :func:`hes`."""
    _check_points(clip)
    curves = np.asarray(hes(clip.positions, clip.fps, **dict[str, Any](up=clip.up) | options))
    ax = axes(ax, size=(7, 3.2))
    lines = ax.plot(np.arange(len(clip)) / clip.fps, curves, linewidth=1)
    if curves.ndim == 2:
        legend(ax, lines, clip.points, loc="upper right")
    ax.set(xlabel="time, s", ylabel="energy")
    ax.set_title(clip.name, **PLAIN)
    return ax


def plot_phase(clip: Clip, *, ax: Axes = None, **options: Any) -> Axes:
    """Each point's momentum against its position, along the axis on which the points move most.

    The options are those of :func:`energies`. Choose points with :meth:`Clip.select`.
    """
    _check_points(clip)
    found = energies(clip.positions, clip.fps, **dict[str, Any](up=clip.up) | options)
    axis, ax = clip.positions.var(0).sum(0).argmax(), axes(ax)
    paths = (np.asarray(path)[..., axis] for path in (found.positions, found.momenta))
    legend(ax, ax.plot(*paths, linewidth=1), clip.points, loc="upper right")
    ax.set(xlabel=f"position in {'xyz'[axis]}", ylabel=f"momentum in {'xyz'[axis]}")
    return ax


def plot_templates(masks: Any, *, ax: Axes = None) -> Axes:
    """Three axes: the :func:`gai`, :func:`gei` and :func:`mhi` of silhouettes or their clip."""
    images = {"GAI": gai(masks), "GEI": gei(masks), "MHI": mhi(masks)}
    panels = axes(ax, 1, 3, (9, 3))
    for panel, (title, image) in zip(panels, images.items(), strict=True):
        panel.imshow(np.asarray(image), cmap="magma", vmin=0)
        panel.set(title=title, xticks=[], yticks=[])
    return panels


def plot_alignment(a: Any, b: Any, *, ax: Axes = None, **options: Any) -> Axes:
    """Two series, one above the other, tied along their :func:`dtw_path`, whose options it takes.

    Series of several channels show their first principal component.
    """
    distance, path = dtw_path(a, b, **options)
    path, (a, b) = np.asarray(path), (np.reshape(series, (len(series), -1)) for series in (a, b))
    a, b = a[: path[-1, 0] + 1], b[: options.get("lengths", (0, None))[1]]
    both = np.vstack([a, b]).astype(float)
    direction = np.linalg.svd(both - both.mean(0), full_matrices=False).Vh[0]
    upper, lower = np.split(both @ (direction * np.sign(direction.sum() or 1)), [len(a)])
    upper = upper + 1.2 * (lower.max() - upper.min())
    ax, ties = axes(ax, size=(7, 3.2)), path[:: -(-len(path) // _MOST_TIES)].T
    ax.plot(ties, [upper[ties[0]], lower[ties[1]]], color="0.75", linewidth=0.5)
    legend(ax, ax.plot(upper, "C0") + ax.plot(lower, "C1"), "ab", loc="upper right")
    ax.set(xlabel="frame", yticks=[], title=f"DTW distance {float(distance):.3g}")
    return ax


def _check_points(clip: Clip) -> None:
    check_type("clip", clip, Clip)
    if not clip.points:
        raise ValueError("`clip` has grey frames but no points. Give it silhouettes.")
