"""Control flow that stays cheap under ``vmap``."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ddhmc_jax._jax.compat import AnyArray, namespace

Tree = TypeVar("Tree")


def run_if(condition: Bool[ArrayLike, ""], update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Apply ``update`` where the condition holds.

    A vmapped ``cond`` always runs both branches. This loop is skipped when no chain needs it.
    """
    start: tuple[Any, Tree] = condition, value
    return jax.lax.while_loop(lambda c: c[0], lambda c: (False, update(c[1])), start)[1]


def choose(condition: Bool[ArrayLike, ""], if_true: Tree, if_false: Tree) -> Tree:
    xp = namespace(condition, if_true, if_false)
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), if_true, if_false)


def take_row(table: Tree, index: Int[ArrayLike, ""]) -> Tree:
    def take(column: Any) -> Array:
        return jax.lax.dynamic_index_in_dim(
            column, jnp.asarray(index), keepdims=False, allow_negative_indices=False
        )

    return jax.tree.map(take, table)


def put_row(table: Tree, index: Int[Array, ""], row: Tree) -> Tree:
    def put(column: Array, entry: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(
            column, jnp.asarray(entry, column.dtype), index, 0, allow_negative_indices=False
        )

    return jax.tree.map(put, table, row)


def assign(values: AnyArray, places: AnyArray, new: AnyArray) -> AnyArray:
    """A copy with new entries at some places along the last axis."""
    if namespace(values, places, new) is jnp:
        return jnp.asarray(values).at[..., places].set(new)
    values = np.array(values)
    values[..., places] = new
    return values


def stack(rows: Sequence[Tree]) -> Tree:
    xp = namespace(rows)
    return jax.tree.map(lambda *entries: xp.stack(entries), *rows)


def cast(tree: Tree, dtype: Any) -> Tree:
    """Floats in the given precision, and integers in 32 bits."""
    kinds = {"f": dtype, "i": np.int32, "b": bool}
    xp = namespace(tree)
    return jax.tree.map(lambda leaf: xp.asarray(leaf, kinds[jnp.result_type(leaf).kind]), tree)


def open_uniforms(rng_key: PRNGKeyArray, count: int, dtype: jnp.dtype) -> Float[Array, " count"]:
    """Uniform draws that are never 0 or 1, and symmetric about a half."""
    return jax.random.uniform(rng_key, (count,), dtype) + jnp.finfo(dtype).eps / 2


def pick(
    log_probabilities: Float[Array, "*batch choices"], uniform: Float[Array, "*batch"]
) -> Int[Array, "*batch"]:
    """Turn a uniform draw into an index, given normalised log probabilities."""
    cumulative = jnp.cumsum(jnp.exp(log_probabilities), axis=-1)
    return jnp.sum(cumulative < uniform[..., None] * cumulative[..., -1:], -1, dtype=jnp.int32)
