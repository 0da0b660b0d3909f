"""Collected fields as ArviZ data. Alone knows what differs between its versions."""

from typing import Any

import numpy as np

_ARVIZ_NAMES = {
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
    "num_steps": "n_steps",
}


def as_arviz(draws: dict[str, Any], observed: dict[str, Any], plates: dict[str, list[str]]) -> Any:
    import arviz

    statistics = {_ARVIZ_NAMES.get(name, name): values for name, values in draws.items()}
    posterior, statistics["lp"] = statistics.pop("z"), -statistics.pop("potential_energy")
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
