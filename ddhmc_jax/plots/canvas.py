"""Axes to draw on, and users' text kept as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ddhmc_jax.io.sources import extra

# Matplotlib is optional, so its types cannot be named here.
Axes = Any

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_ENTRIES = 12
_MOST_TICKS = 40


def axes(ax: Axes, rows: int = 1, columns: int = 1, size: Any = None, **options: Any) -> Axes:
    pyplot = extra("matplotlib.pyplot", "plot")
    if ax is None:
        return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]
    given = np.ravel(np.array(ax, object))
    if len(given) != rows * columns or not all(isinstance(one, pyplot.Axes) for one in given):
        raise TypeError(f"`ax` must be {rows * columns} Matplotlib axes, or None.")
    return given if len(given) > 1 else given[0]


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Past a dozen entries it would hide the picture, and is left out."""
    if len(names) <= _MOST_ENTRIES:
        box = ax.legend(handles, ["?"] * len(names), fontsize="small", **options)
        for text, name in zip(box.get_texts(), names, strict=True):
            text.set(text=str(name), **PLAIN)


def name_ticks(axis: Any, places: Any, names: Sequence[Any], **options: Any) -> None:
    step = -(-len(names) // _MOST_TICKS)
    axis.set_ticks(np.asarray(places)[::step], [str(n) for n in names[::step]], **PLAIN, **options)
