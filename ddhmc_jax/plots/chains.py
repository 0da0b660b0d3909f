"""Where the chains went."""

from typing import Any

import numpy as np

from ddhmc_jax.plots.canvas import Axes, axes, name_ticks
from ddhmc_jax.sampling.result import as_result
from ddhmc_jax.sampling.summary import mode_summary

_MOST_MODES = 20
_MOST_DRAWS = 300


def plot_modes(mcmc: Any, *, ax: Axes = None) -> Axes:
    """Two axes: each mode's mass, with two standard errors, and its chains' first switches.

    Colours match between them, and the names are those of :func:`mode_summary`. Draws outside
    the 20 heaviest modes are grey.
    """
    masses, switches = both = axes(ax, 1, 2, (9, 3.2), width_ratios=(1, 2))
    result = as_result(mcmc)
    table = mode_summary(result).table[:_MOST_MODES]
    from matplotlib.colors import to_rgba_array

    mass = np.array(table["mass"])
    colours = to_rgba_array([*(f"C{rank}" for rank in range(len(table))), "0.85"])
    places, errors = np.arange(len(colours)), np.append(2 * np.array(table["mcse"]), 0)
    masses.bar(places, np.append(mass, 1 - mass.sum()), yerr=errors, color=colours)
    name_ticks(masses.xaxis, places, [*table.index, "rest"])
    masses.set(xlabel="mode", ylabel="posterior mass")
    visited = np.asarray(result.statistics["candidate"])[:, :_MOST_DRAWS]
    ranks = table.index.get_indexer(visited.ravel()).reshape(visited.shape)
    switches.imshow(colours[ranks], aspect="auto", interpolation="nearest")
    name_ticks(switches.yaxis, range(len(ranks)), range(len(ranks)))
    switches.set(xlabel="draw", ylabel="chain")
    return both
