"""Service as one block of NumPyro's Gibbs kernel, where other sites change at every step."""

from dataclasses import replace

import jax
import numpy as np
from numpyro.infer.gibbs import GIBBS_SITES_KWARG

from ddhmc_jax._jax.compat import eagerly
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.infer.prepare import Settings, Traced, options_for, search_model, trace_model
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.search.batched import Rows


def is_block(model: BoundModel) -> bool:
    return GIBBS_SITES_KWARG in model.kwargs


def with_siblings(model: BoundModel, siblings: Values) -> BoundModel:
    return BoundModel(model.model, model.args, model.kwargs | {GIBBS_SITES_KWARG: siblings})


def search_block(
    block: BoundModel, whole: Traced, settings: Settings, known: Launch | None
) -> tuple[Model, Launch]:
    """Search the whole model, then this block with the other sites at typical values.

    The values that Gibbs starts them at are draws from the prior, and may be tracers.
    """
    names = block.kwargs[GIBBS_SITES_KWARG].keys()
    if known is not None:
        part = trace_model(block, whole.bound)
        return part.model.under(known.proposal.maps), known
    model, joint = search_model(whole, replace(options_for(whole, settings), proposal=None))
    with eagerly():
        z = jax.tree.map(lambda leaf: leaf[0], model.outer_positions(Rows(*joint.points[:2])))
        typical = jax.device_get(jax.jit(whole.bound.constrain)(z))
        _check_supports(
            whole.bound, {name: value for name, value in z.items() if name not in names}
        )
    guesses = [{n: v for n, v in guess.items() if n not in names} for guess in settings.guesses]
    part = trace_model(with_siblings(block, {name: typical[name] for name in names}), whole.bound)
    return search_model(part, options_for(part, replace(settings, guesses=guesses)))


def _check_supports(whole: BoundModel, z: Values) -> None:
    """Gibbs asks for constrained values without giving the other blocks' sites."""

    def constrained(seed: jax.Array) -> Values:
        values = whole.constrain(z, jax.random.key(seed))
        return {name: values[name] for name in z}

    for name, values in jax.jit(jax.vmap(constrained))(np.arange(16)).items():
        if not np.allclose(values, values[0]):
            raise ValueError(
                f"The support of site '{name}' depends on a site in another block of Gibbs. Put "
                "both in one block, or use DDHMC for the whole model."
            )
