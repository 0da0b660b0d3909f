"""Service as one block of NumPyro's Gibbs kernel, where other sites change at every step."""

from dataclasses import replace

import jax
import numpy as np
from numpyro.infer.gibbs import GIBBS_SITES_KWARG

from ddhmc_jax._jax.compat import eval_context
from ddhmc_jax.infer.launch import Launch, SearchOptions, prepare
from ddhmc_jax.infer.model import BoundModel, Values


def is_block(model: BoundModel) -> bool:
    return GIBBS_SITES_KWARG in model.kwargs


def with_siblings(model: BoundModel, siblings: Values) -> BoundModel:
    return BoundModel(model.model, model.args, model.kwargs | {GIBBS_SITES_KWARG: siblings})


def prepare_block(
    model: BoundModel, options: SearchOptions, last_joint: Launch | None, last: Launch | None
) -> tuple[Launch, Launch]:
    """Search the whole model, then this block with the other sites at typical values.

    The values that Gibbs starts them at are draws from the prior, and may be tracers.
    """
    names, whole = model.kwargs[GIBBS_SITES_KWARG].keys(), with_siblings(model, {})
    joint = prepare(whole, replace(options, proposal=None), last_joint)
    with eval_context():
        z = jax.tree.map(lambda leaf: leaf[0], joint.points.position)
        typical = jax.device_get(jax.jit(whole.constrain)(z))
        _check_supports(whole, {name: value for name, value in z.items() if name not in names})
    guesses = [{n: v for n, v in guess.items() if n not in names} for guess in options.guesses]
    block = with_siblings(model, {name: typical[name] for name in names})
    return joint, prepare(block, replace(options, guesses=guesses), last, within=whole)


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
