"""The user's guesses, in the model's units and for any subset of sites, as starts."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ddhmc_jax._jax.program import Program
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.search.batched import as_rows
from ddhmc_jax.search.config import STARTS_PER_GUESS
from ddhmc_jax.search.driver import Guessed
from ddhmc_jax.search.starts import Starts

Guesses = Sequence[Mapping[str, Any]]


def guessed_starts(model: BoundModel, guesses: Guesses, starts: Starts) -> Guessed:
    """Several starts a guess, with the other sites from the prior."""
    layout = starts.model.outer.layout
    template = layout.merge(*layout.zeros())
    shapes = jax.eval_shape(model.constrain, template)
    values = [_filled(guess, {name: shapes[name] for name in template}) for guess in guesses]
    given = [{name: np.full(template[name].shape, name in g) for name in template} for g in guesses]

    def merge(start: Values, values: Values, given: Values) -> tuple[Values, Values]:
        drawn = model.constrain(start)
        values = {name: jnp.where(given[name].all(), values[name], drawn[name]) for name in start}
        z = model.unconstrain(values)
        terms = model.evaluate(z)["terms"]
        inside = {n: jnp.isfinite(z[n]).all() & ~jnp.isneginf(terms[n]).any() for n in start}
        return jax.tree.map(jnp.where, given, z, start), inside

    def repeated(rows: list[Values]) -> Values:
        return jax.tree.map(lambda *leaves: np.repeat(leaves, STARTS_PER_GUESS, axis=0), *rows)

    others = layout.merge(*starts.draw_outer(STARTS_PER_GUESS * len(guesses)))
    program = Program.trace(merge, template, values[0], given[0])
    merged, inside = program.mapped(None, (others, repeated(values), repeated(given)))
    for name in template:
        valid = np.asarray(inside[name]).reshape(len(guesses), STARTS_PER_GUESS)
        for index, guess in enumerate(guesses):
            if name in guess and not valid[index].any():
                raise ValueError(
                    f"Guess {index} puts site '{name}' at {guess[name]}, which is not strictly "
                    "inside its support. Give guesses in the model's own units."
                )
    return Guessed(starts.inward(as_rows(layout, merged)), as_rows(layout, repeated(given)).x > 0)


def _filled(guess: Mapping[str, Any], shapes: dict[str, jax.ShapeDtypeStruct]) -> Values:
    values = {name: np.zeros(like.shape, like.dtype) for name, like in shapes.items()}
    for name, value in guess.items():
        if name not in shapes:
            raise ValueError(
                f"A guess names '{name}', which is not a latent site. Choose from {list(shapes)}."
            )
        try:
            np.copyto(values[name], np.asarray(value), casting="same_kind")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A guess for site '{name}' must be {shapes[name].dtype} values of shape "
                f"{shapes[name].shape}: {error}"
            ) from None
    return values
