"""One query against a tile of references, one to a lane, a strip of columns at a time."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax.features.dtw.rules import EUCLIDEAN, KENDALL, Rules, band_limits
from ddhmc_jax.features.shape import preshape, probes, shape_angle

_STRIP = 8
_BAND_STRIP = 4
_BLOCK = 32
_FEW_CHANNELS = 3

_slice = partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
_take = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def uses_products(rules: Rules, frame_size: int) -> bool:
    """Whether squared distances come from a matrix product, which cancels for near frames."""
    return rules.cost in EUCLIDEAN and frame_size > _FEW_CHANNELS


@on_cpu
@partial(jax.jit, static_argnums=0)
def tile_distances(
    rules: Rules,
    query: Float[Array, "most_rows *frame"],
    tile: Float[Array, "most_frames *frame"],
    starts: Int[Array, " lanes"],
    lengths: Int[Array, " #lanes"],
    sizes: Int[Array, "2"],
) -> Float[Array, " lanes"]:
    """``tile`` holds the references end to end; ``sizes``, the query's length and the radius."""
    (rows, radius), width = sizes, _BAND_STRIP if rules.banded else _STRIP
    lower, upper = band_limits(radius, rows, lengths)
    blank = jnp.full(len(starts), jnp.inf, tile.dtype)

    def run_strip(strip: Array, edges: Array, spare: Array, best: Array) -> tuple:
        """Read the columns to the left from ``edges``, and write the last ones to ``spare``."""
        start = strip * width
        places = starts + jnp.minimum(start + jnp.arange(width)[:, None], lengths - 1)
        frames = tile.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if rules.cost in KENDALL:
            frames = preshape("tile", frames, rules.upright)
        # A frame that is not finite makes its lane's result NaN.
        best += 0 * frames.reshape(*places.shape, -1).sum((0, 2))
        first, stop = jnp.int32(0), jnp.where(start < lengths.max(), rows, 0)
        above = [rules.row_before_first(start + k, blank) for k in range(-rules.reach, width)]
        if rules.banded:
            first = jnp.maximum(start - upper.max(), 0)
            stop = jnp.minimum(start + width - lower.min(), stop)
            earlier = [*_take(edges, jnp.maximum(first - 1, 0))] + [blank] * width
            above = [jnp.where(first > 0, *pair) for pair in zip(earlier, above, strict=True)]

        def run_rows(first: Array, stop: Array, costs_at: Callable, carry: tuple) -> tuple:
            def run_row(row_at: Array, carry: tuple) -> tuple:
                costs = costs_at(row_at)
                if rules.banded:
                    offsets = [start + k - row_at for k in range(width)]
                    inside = [(lower <= offset) & (offset <= upper) for offset in offsets]
                    costs = [jnp.where(*pair, jnp.inf) for pair in zip(inside, costs, strict=True)]
                # On several cores, XLA breaks up a loop in which two independent steps touch
                # large arrays. So there is one read, and the write waits for it.
                left = jax.lax.optimization_barrier(_take(edges, row_at))
                row = rules.next_row(carry[0], list(left), costs)
                right = jnp.stack(row[width:])
                right = jnp.where(jnp.isnan(left), left, right) if rules.asymmetric else right
                return row, _put(carry[1], right, row_at)

            return jax.lax.fori_loop(first, stop, run_row, carry)

        if rules.cost in EUCLIDEAN and query[0].size <= _FEW_CHANNELS:
            columns = [list(frame.T) for frame in frames]

            def costs_at(row_at: Array) -> list[Array]:
                x = _take(query, row_at)
                squares = (sum((x[c] - y) ** 2 for c, y in enumerate(ys)) for ys in columns)
                return [rules.of_square(jnp.asarray(square)) for square in squares]

            above, spare = run_rows(first, stop, costs_at, (above, spare))
        else:
            # A shape has several probes, so fewer frames fill a product.
            height = _BLOCK // 2 if rules.cost in KENDALL else _BLOCK
            costs_of = block_costs(rules, frames, query[0])

            def run_block(block: Array, carry: tuple) -> tuple:
                top = first + block * height
                costs, end = costs_of(_slice(query, top, height)), jnp.minimum(top + height, stop)
                return run_rows(top, end, lambda at: list(_take(costs, at - top)), carry)

            above, spare = jax.lax.fori_loop(
                0, -((first - stop) // height), run_block, (above, spare)
            )
        for column, values in enumerate(above[rules.reach :]):
            ends = start + column < lengths if rules.free else start + column == lengths - 1
            best = jnp.where(ends, jnp.minimum(best, values), best)
        return spare, best

    # Older XLA copies a buffer that one loop both reads and writes, so two take turns.
    def run_two(pair: Array, carry: tuple) -> tuple:
        even, odd, best = carry
        odd, best = run_strip(2 * pair, even, odd, best)
        even, best = run_strip(2 * pair + 1, odd, even, best)
        return even, odd, best

    edges = jnp.tile(blank, (len(query), rules.reach, 1))
    count = -(-lengths.max() // (2 * width))
    return rules.distance(jax.lax.fori_loop(0, count, run_two, (edges, edges, blank))[2])


def query_room(length: int) -> int:
    """The rows that a query needs, since the last block of costs may overhang it."""
    return length + _BLOCK


def block_costs(
    rules: Rules, frames: Float[Array, "strip lanes *frame"], origin: Float[Array, "*frame"]
) -> Callable[[Array], Float[Array, "block strip lanes"]]:
    if callable(rules.cost):
        each = jax.vmap(jax.vmap(jax.vmap(rules.between, (None, 0)), (None, 0)), (0, None))
        return lambda block: each(block, frames)
    columns = (frames - origin if rules.cost in EUCLIDEAN else frames).reshape(-1, origin.size)
    squares = jnp.sum(columns**2, -1)

    def costs_of(block: Array) -> Array:
        copies = [block - origin] if rules.cost in EUCLIDEAN else probes(block, rules.upright)
        rows = jnp.concatenate(copies).reshape(-1, origin.size)
        products = jnp.matmul(rows, columns.T, precision="highest")
        if rules.cost in EUCLIDEAN:
            square = jnp.sum(rows**2, -1)[:, None] + squares - 2 * products
            costs = rules.of_square(jnp.maximum(square, 0))
        else:
            costs = shape_angle(jnp.split(products, len(copies)))
        return costs.reshape(len(block), *frames.shape[:2])

    return costs_of
