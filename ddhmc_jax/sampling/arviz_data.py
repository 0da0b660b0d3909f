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
    plates: Mapping[str, list[str]],
) -> Any:
    import arviz

    statistics = {_ARVIZ_NAMES.get(name, name): values for name, values in statistics.items()}
    posterior, statistics["lp"] = named(samples), -statistics.pop("potential_energy")
    observed = {name: values for name, values in observed.items() if np.size(values)}
    groups = {"posterior": posterior, "sample_stats": statistics, "observed_data": observed}
    groups = {name: group for name, group in groups.items() if group}
    sizes = {name: np.ndim(values) for name, values in observed.items()}
    sizes |= {name: values.ndim - 2 for name, values in posterior.items()}
    dims = {
        name: plates[name] for name, size in sizes.items() if 0 < len(plates.get(name, ())) <= size
    }
    convert: Any = arviz.from_dict
    return convert(**groups, dims=dims) if arviz.__version__ < "1" else convert(groups, dims=dims)
