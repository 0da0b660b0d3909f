"""Draws as ArviZ data. Alone knows what differs between its versions."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

_ARVIZ_NAMES = {
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
    "num_steps": "n_steps",
}


def named(position: PyTree) -> dict[str, Any]:
    """The leaves by their paths. For a NumPyro model, those are the names of its sites."""
    leaves = jax.tree.leaves_with_path(position)
    return {jax.tree_util.keystr(p, simple=True, separator=".") or "x": leaf for p, leaf in leaves}


def as_arviz(
    samples: PyTree,
    statistics: Mapping[str, Any],
    observed: Mapping[str, Any],
    plates: Mapping[str, Any],
    log_likelihood: Mapping[str, Any] | None = None,
) -> Any:
    import arviz

    statistics = {_ARVIZ_NAMES.get(name, name): values for name, values in statistics.items()}
    posterior, statistics["lp"] = named(samples), -statistics.pop("potential_energy")
    observed = {name: values for name, values in observed.items() if np.size(values)}
    shapes = {name: np.shape(values) for name, values in observed.items()}
    shapes |= {name: values.shape[2:] for name, values in posterior.items()}
    dims = {name: _dims(name, shape, plates.get(name, {})) for name, shape in shapes.items()}
    taken = {"chain", "draw", *(dim for own in dims.values() for dim in own)}

    def label(name: str) -> str:
        """xarray keeps the slash for groups, and takes a dimension's namesake for its index."""
        free = name.replace("/", ".")
        while (free != name and free in shapes) or free in taken:
            free += "_"
        return free

    groups = {"posterior": posterior, "observed_data": observed}
    groups["log_likelihood"] = {name: np.asarray(v) for name, v in (log_likelihood or {}).items()}
    groups = {kind: {label(name): v for name, v in group.items()} for kind, group in groups.items()}
    groups = {kind: own for kind, own in (groups | {"sample_stats": statistics}).items() if own}
    dims = {label(name): own for name, own in dims.items()}
    convert: Any = arviz.from_dict
    return convert(**groups, dims=dims) if arviz.__version__ < "1" else convert(groups, dims=dims)


def _dims(site: str, shape: tuple[int, ...], plates: Any) -> list[str]:
    """A plate names its axis, unless a deterministic site has another size there."""
    if not isinstance(plates, Mapping):
        # Format version 1 has names alone. They are those of the axes only if all have one.
        places = zip(range(-len(shape), 0), shape, strict=True)
        plates = dict(zip(plates, places, strict=True)) if len(plates) == len(shape) else {}
    names = [f"{site}_dim_{axis}" for axis in range(len(shape))]
    for name, (axis, size) in plates.items():
        if -axis <= len(shape) and shape[axis] == size:
            names[axis] = name + "_" * (name in ("chain", "draw"))
    return [name.replace("/", ".") for name in names]
