"""The user's guesses, in the model's units and for any subset of sites, as starts."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ddhmc_jax.infer.model import BoundModel, Values, unconstrained
from ddhmc_jax.mcmc.search.find import STARTS_PER_GUESS
from ddhmc_jax.mcmc.search.program import Program
from ddhmc_jax.mcmc.search.starts import Starts

Guesses = Sequence[Mapping[str, Any]]


def guessed_starts(
    model: BoundModel, guesses: Guesses, starts: Starts
) -> tuple[Float[np.ndarray, "rows dim"], Bool[np.ndarray, "rows dim"]]:
    """Several starts a guess, with the other sites from the prior, and which entries are known."""
    landscape = starts.landscape
    if not guesses:
        return np.zeros((0, landscape.dim)), np.zeros((0, landscape.dim), bool)
    template = landscape.template
    shapes = jax.eval_shape(model.constrain, template)
    values = [_filled(guess, {name: shapes[name] for name in template}) for guess in guesses]
    given = [{name: np.full(template[name].shape, name in g) for name in template} for g in guesses]

    def merge(start: Values, values: Values, given: Values) -> Values:
        drawn = model.constrain(start)
        values = {name: jnp.where(given[name].all(), values[name], drawn[name]) for name in start}
        z = unconstrained(model.trace(lambda site: values.get(site["name"])))
        return jax.tree.map(jnp.where, given, z, start)

    def repeated(rows: list[Values]) -> Values:
        return jax.tree.map(lambda *leaves: np.repeat(leaves, STARTS_PER_GUESS, axis=0), *rows)

    others = landscape.unflatten(starts.draw(STARTS_PER_GUESS * len(guesses)))
    merge_all = Program(merge, template, values[0], given[0]).batched(quick=True)
    merged = merge_all(others, repeated(values), repeated(given))
    for name in template:
        finite = np.isfinite(merged[name]).reshape(len(guesses), STARTS_PER_GUESS, -1).all(2).any(1)
        for index, guess in enumerate(guesses):
            if name in guess and not finite[index]:
                raise ValueError(
                    f"Guess {index} puts site '{name}' at {guess[name]}, which is not strictly "
                    "inside its support. Give guesses in the model's own units."
                )
    return landscape.flatten(merged), landscape.flatten(repeated(given)) > 0


def _filled(guess: Mapping[str, Any], shapes: dict[str, jax.ShapeDtypeStruct]) -> Values:
    values = {name: np.zeros(like.shape, like.dtype) for name, like in shapes.items()}
    for name, value in guess.items():
        if name not in shapes:
            raise ValueError(
                f"A guess names '{name}', which is not a latent site. Choose from {list(shapes)}."
            )
        try:
            values[name][...] = value
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A guess for site '{name}' must be numbers of shape {shapes[name].shape}: {error}"
            ) from None
    return values
