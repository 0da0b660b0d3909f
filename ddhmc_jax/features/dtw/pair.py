"""One pair, as a wavefront: each lane owns a strip of columns, and runs a row behind the last."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import bucket
from ddhmc_jax.features.dtw.rules import Rules, band_limits

MAX_PATH_CELLS = 2**28
_LANES = 256
_WIDEST_STRIP = 20
_BAND_STRIP = 4


class Front(NamedTuple):
    """The columns of a strip, and the number of lanes at work. A band needs only some."""

    rules: Rules
    strip: int
    lanes: int


class Pair(NamedTuple):
    """Prepared frames, of which the first ``rows`` and ``columns`` count."""

    query: Float[Array, "most_rows *frame"]
    reference: Float[Array, "most_columns *frame"]
    rows: Int[Array, ""]
    columns: Int[Array, ""]
    radius: Int[Array, ""]


def front_for(rules: Rules, pair: Pair) -> Front:
    columns = len(pair.reference)
    strip = min(max(columns // _LANES, 2), _WIDEST_STRIP)
    if rules.banded and not is_traced(pair[2:]):
        lower, upper = band_limits(pair.radius, pair.rows, pair.columns)
        narrow = min(max((upper - lower) // _LANES, _BAND_STRIP), _WIDEST_STRIP)
        lanes = bucket((upper - lower) // (narrow + 1) + 5, smallest=16)
        if lanes * narrow < columns:
            return Front(rules, int(narrow), lanes)
    return Front(rules, strip, -(-columns // strip))


@on_cpu
@partial(jax.jit, static_argnums=0)
def pair_distance(front: Front, pair: Pair) -> Float[Array, ""]:
    return front.rules.distance(_total(front, pair))


@on_cpu
@partial(jax.jit, static_argnums=0)
def pair_path(front: Front, pair: Pair) -> tuple[Float[Array, ""], Int[Array, "steps 2"]]:
    """The path runs backwards from its end, and is padded with -1."""
    path = _path(front, jax.lax.stop_gradient(pair))
    return front.rules.distance(_along(front.rules, pair, path)), path


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(front: Front, pair: Pair) -> Float[Array, ""]:
    return _sweep(front, pair, keep=False)[0].min()


@_total.defjvp
def _total_jvp(front: Front, primals: tuple[Pair], tangents: tuple[Pair]) -> tuple[Array, Array]:
    path = _path(front, jax.lax.stop_gradient(primals[0]))
    return jax.jvp(lambda pair: _along(front.rules, pair, path), primals, tangents)


def _along(rules: Rules, pair: Pair, path: Int[Array, "steps 2"]) -> Float[Array, ""]:
    cells = jnp.maximum(path, 0)
    costs = jax.vmap(rules.between)(pair.query[cells[:, 0]], pair.reference[cells[:, 1]])
    total = jnp.where(path[0, 0] < 0, jnp.inf, jnp.sum(costs, where=path[:, 0] >= 0))
    return total * jnp.where(_is_finite(pair), 1, jnp.nan)


def _is_finite(pair: Pair) -> Array:
    def is_finite(series: Array, length: Array) -> Array:
        frames = jnp.isfinite(series).reshape(len(series), -1).all(1)
        return (
            jnp.all(frames, where=jnp.arange(len(series)) < length)
            & (length > 0)
            & (length <= len(series))
        )

    return is_finite(pair.query, pair.rows) & is_finite(pair.reference, pair.columns)


def _first_lane(front: Front, pair: Pair, step: Array) -> Array:
    """The window of lanes follows the band, one lane in every ``strip + 1`` steps."""
    if front.lanes * front.strip >= len(pair.reference):
        return jnp.zeros_like(step)
    lower, _ = band_limits(pair.radius, pair.rows, pair.columns)
    return jnp.maximum(step // (front.strip + 1) + lower // (front.strip + 1) - 2, 0)


def _sweep(front: Front, pair: Pair, keep: bool) -> tuple[Float[Array, " columns"], Array]:
    """The last row, infinite where no path may end, and with ``keep`` each step's cells."""
    rules, strip, lanes = front
    query, reference, rows, columns, radius = pair
    all_lanes = -(-len(reference) // strip)
    slides = lanes < all_lanes
    room = all_lanes + lanes * slides
    lane, flat = jnp.arange(lanes, dtype=jnp.int32), [(0, 0)] * (query.ndim - 1)
    reference = jnp.pad(reference, [(0, room * strip - len(reference)), *flat])
    reference = jnp.moveaxis(reference.reshape(room, strip, *reference.shape[1:]), 0, -1)
    query = jnp.moveaxis(jnp.pad(query[::-1], [(room, room), *flat]), 0, -1)
    lower, upper = band_limits(radius, rows, columns)
    num_steps, blank = rows + (columns - 1) // strip, jnp.full(lanes, jnp.inf, query.dtype)

    def shifted(values: Array, by_one: bool) -> Array:
        pieces = (blank[:1], values[:-1]) if by_one else (values[1:], blank[:1])
        return jnp.concatenate(pieces)

    def run_phase(phase: Array, carry: tuple) -> tuple:
        start = phase * (strip + 1)
        first = _first_lane(front, pair, start)
        # One read of the whole reference, so that the loop stays one kernel on several cores.
        window = jax.lax.dynamic_slice_in_dim(reference, first, lanes, -1)
        frames = list(jax.lax.optimization_barrier(window))

        def run_step(step: Array, carry: tuple) -> tuple:
            above, last_row, table = carry
            x = jax.lax.dynamic_slice_in_dim(
                query,
                len(pair.query) + room - 1 - step + first,
                lanes,
                -1,
                allow_negative_indices=False,
            )
            costs = [jax.vmap(rules.between, -1)(x, y) for y in frames]
            row_at = step - first - lane
            if rules.banded:
                offsets = [(first + lane) * strip + k - row_at for k in range(strip)]
                inside = [(lower <= offset) & (offset <= upper) for offset in offsets]
                costs = [jnp.where(*pair, jnp.inf) for pair in zip(inside, costs, strict=True)]
            if rules.free or callable(rules.cost):
                costs = [jnp.where(row_at < 0, 0, cost) for cost in costs]
            left = jax.lax.optimization_barrier([shifted(a, True) for a in above[-rules.reach :]])
            row = rules.next_row(above, left, costs)
            if rules.free:
                last_row = jnp.where(row_at == rows - 1, jnp.stack(row[rules.reach :]), last_row)
            if keep:
                table = table.at[step].set(jnp.stack(row[rules.reach :]))
            return row, last_row, table

        stop = jnp.minimum(start + strip + 1, num_steps) if slides else num_steps
        above, *rest = jax.lax.fori_loop(start, stop, run_step, carry)
        moves = _first_lane(front, pair, jnp.minimum(stop, num_steps - 1)) > first
        return [jnp.where(moves, shifted(a, False), a) for a in above], *rest

    above = [rules.row_before_first(lane * strip + k, blank) for k in range(-rules.reach, strip)]
    table = jnp.zeros(((len(pair.query) + all_lanes) * keep, strip, lanes), query.dtype)
    carry = above, jnp.tile(blank, (strip, 1)), table
    if slides:
        carry = jax.lax.fori_loop(jnp.int32(0), -(-num_steps // (strip + 1)), run_phase, carry)
    above, last_row, table = carry if slides else run_phase(jnp.int32(0), carry)
    last_row = (last_row if rules.free else jnp.stack(above[rules.reach :])).T.ravel()
    column = _first_lane(front, pair, num_steps - 1) * strip + jnp.arange(last_row.size)
    last_row = jnp.where(
        (column < columns) if rules.free else column == columns - 1, last_row, jnp.inf
    )
    return jnp.where(_is_finite(pair), last_row, jnp.nan), table


def _path(front: Front, pair: Pair) -> Int[Array, "steps 2"]:
    rules, strip, lanes = front
    cells = (len(pair.query) + len(pair.reference) // strip) * strip * lanes
    if cells > MAX_PATH_CELLS:
        raise ValueError(
            f"A path or gradient for `a` and `b` needs {cells:,} cells, past the limit of "
            f"{MAX_PATH_CELLS:,}. Pass a `band`, or shorten the series."
        )
    last_row, table = _sweep(front, pair, keep=True)
    moves = jnp.array([[1, 1], [1, 0], [1, 2] if rules.asymmetric else [0, 1]], jnp.int32)

    def total_at(cell: Array) -> Array:
        step = cell[0] + cell[1] // strip
        lane = cell[1] // strip - _first_lane(front, pair, step)
        exists = (cell.min() >= 0) & (lane >= 0) & (lane < lanes)
        return jnp.where(exists, table[step, cell[1] % strip, lane], jnp.inf)

    def step_back(carry: tuple) -> tuple:
        count, cell, path = carry
        totals = jax.vmap(total_at)(cell - moves)
        is_start = ~(totals.min() < jnp.inf) | (rules.free & (cell[0] == 0))
        return (
            count + 1,
            jnp.where(is_start, -1, cell - moves[totals.argmin()]),
            path.at[count].set(cell),
        )

    end = jnp.array(
        [pair.rows - 1, last_row.argmin() if rules.free else pair.columns - 1], jnp.int32
    )
    path = jnp.full((len(pair.query) + len(pair.reference) - 1, 2), -1, jnp.int32)
    start = jnp.int32(0), jnp.where(last_row.min() < jnp.inf, end, -1), path
    return jax.lax.while_loop(lambda carry: carry[1][0] >= 0, step_back, start)[2]
