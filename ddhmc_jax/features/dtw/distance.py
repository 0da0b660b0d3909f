"""Dynamic time warping of one pair, with its path, and of many."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_count, as_finite, as_numbers
from ddhmc_jax._jax.compat import AnyArray, is_traced, namespace
from ddhmc_jax._padding import padded
from ddhmc_jax.features.dtw.pair import Front, Pair, front_for, pair_distance, pair_path
from ddhmc_jax.features.dtw.references import References, Series, packed_pair
from ddhmc_jax.features.dtw.rules import Cost, Rules, checked_rules

MAX_PAIRS, MAX_CELLS = 2**28, 2**43


class Alignment(NamedTuple):
    """A distance, and the frames of ``a`` and ``b`` that each step of its path pairs.

    Under ``jit`` the path has a fixed length, and rows of -1 follow its end.
    """

    distance: Float[Array, ""]
    path: Int[Array, "steps 2"]


def dtw(
    a: Any,
    b: Any,
    *,
    cost: Cost = "sqeuclidean",
    band: int | None = None,
    ends: str = "fixed",
    steps: str = "symmetric",
    lengths: tuple[Any, Any] | None = None,
) -> Float[Array, ""]:
    """The least cost of a warping path: by default, the root of its summed squared distances.

    It works under ``jit``, ``vmap`` and ``grad``. The gradient is that along the best path.

    Args:
        a: The query, of shape (frames,) or (frames, ...).
        b: The reference, with frames of the same shape.
        cost: ``"sqeuclidean"``; or, summed with no root, ``"euclidean"``, ``"kendall"`` or
            ``"kendall_upright"`` (see :func:`shape_distance`), or a JAX function of two frames.
        band: The furthest, in frames, that the path may stray from the diagonal. For unequal
            lengths, the band widens by their difference.
        ends: ``"fixed"``, or ``"free"`` to match all of ``a`` with any stretch of ``b``.
        steps: ``"symmetric"``, or ``"asymmetric"`` to use each frame of ``a`` once while ``b``
            advances by 0, 1 or 2. Where that allows no path, the distance is infinite.
        lengths: How many frames of each count. The rest may hold anything, even NaN.

    Example:
        >>> import ddhmc_jax as dd
        >>> float(dd.dtw([0, 1, 2], [0, 0, 1, 5]))
        3.0
    """
    rules = checked_rules(cost, band, ends, steps)
    return pair_distance(*_checked_pair(rules, a, b, band, lengths))


def dtw_path(
    a: Any,
    b: Any,
    *,
    cost: Cost = "sqeuclidean",
    band: int | None = None,
    ends: str = "fixed",
    steps: str = "symmetric",
    lengths: tuple[Any, Any] | None = None,
) -> Alignment:
    """The distance of :func:`dtw`, with its path.

    Example:
        >>> import ddhmc_jax as dd
        >>> dd.dtw_path([5, 6], [0, 5, 6, 0], ends="free").path.tolist()
        [[0, 1], [1, 2]]
    """
    rules = checked_rules(cost, band, ends, steps)
    distance, path = pair_path(*_checked_pair(rules, a, b, band, lengths))
    xp = namespace(path)
    path = xp.asarray(path)
    count = xp.sum(path[:, 0] >= 0)
    path = xp.roll(path[::-1], count, axis=0)
    return Alignment(distance, jax.device_put(path[:count]) if xp is np else path)


def dtw_matrix(
    queries: Any,
    references: Any = None,
    *,
    cost: Cost = "sqeuclidean",
    band: int | None = None,
    ends: str = "fixed",
    steps: str = "symmetric",
    progress_bar: bool | None = None,
) -> Float[Array, "queries references"]:
    """:func:`dtw` of each query with each reference, or with no references, of all pairs.

    Each argument is a list of series of any lengths, or an array with one to a row. For a single
    query, pass ``[query]``. It is fastest outside ``jit``, where it can pack the references.

    Example:
        >>> import ddhmc_jax as dd
        >>> dd.dtw_matrix([[0, 1, 2]], [[0, 2], [0, 0, 1, 5]]).tolist()
        [[1.0, 3.0]]
    """
    rules = checked_rules(cost, band, ends, steps)
    first = second = _as_many("queries", queries)
    if references is not None and references is not queries:
        second = _as_many("references", references)
        _check_frames("`queries` and `references`", first[0].shape[1:], second[0].shape[1:])
    if len(first) * len(second) > MAX_PAIRS:
        raise ValueError(f"`queries` and `references` may make at most {MAX_PAIRS:,} pairs a call.")
    sides = [side if isinstance(side, list) else [side[0]] for side in (first, second)]
    rules = rules.pinned(first[0].shape[1:])
    rules, radius = _within(rules, band, max(map(len, sides[0] + sides[1])))
    rows, columns = (
        sum(map(len, s)) if isinstance(s, list) else len(s) * len(s[0]) for s in (first, second)
    )
    _check_work("`queries` and `references`", rules, rows, columns, radius * len(second))
    if is_traced(sides):
        stacks = _stacked(rules, "queries", first), _stacked(rules, "references", second)
        return _traced_matrix(rules, *stacks[0], *stacks[1], radius)
    packed = References(second, rules, "queries" if second is first else "references")
    return jax.device_put(
        packed.distances(None if second is first else first, radius, progress_bar)
    )


def _as_many(name: str, series: Any) -> Series:
    if not isinstance(series, list | tuple):
        series = as_numbers(name, series)
        if series.ndim < 2:
            raise ValueError(f"`{name}` must hold a series in each row. For one, pass `[series]`.")
        return series
    if not series:
        raise ValueError(f"`{name}` is empty. Pass at least one series.")
    series = list(series)
    for index, one in enumerate(series):
        if not (type(one) is np.ndarray and one.dtype.kind == "f" and one.size and one.ndim):
            series[index] = one = _as_series(f"{name}[{index}]", one)
        if one.shape[1:] != series[0].shape[1:]:
            _check_frames(f"`{name}[0]` and `{name}[{index}]`", series[0].shape[1:], one.shape[1:])
            series[index] = one.reshape(-1, *series[0].shape[1:])
    return series


def _within(rules: Rules, band: int | None, longest: int) -> tuple[Rules, int]:
    """A band that bars nothing is dropped."""
    radius = min(band or 0, longest)
    return rules._replace(banded=rules.banded and radius < longest - 1), radius


def _check_work(names: str, rules: Rules, rows: int, columns: int, radius: int) -> None:
    if rows * (min(2 * radius + 1, columns) if rules.banded else columns) > MAX_CELLS:
        raise ValueError(
            f"{names} make over {MAX_CELLS:,} pairs of frames. Pass a `band`, or fewer frames."
        )


def _as_series(name: str, series: Any) -> AnyArray:
    series = as_numbers(name, series)
    if not series.ndim:
        raise ValueError(f"`{name}` must be a series of frames, not one number.")
    return series


def _check_frames(names: str, first: tuple[int, ...], second: tuple[int, ...]) -> None:
    if (first or (1,)) != (second or (1,)):
        raise ValueError(
            f"{names} must have frames of one shape, not {first} and {second}. Time runs along "
            "the first axis of a series."
        )


def _checked_pair(rules: Rules, a: Any, b: Any, band: Any, lengths: Any) -> tuple[Front, Pair]:
    sides = {"a": _as_series("a", a), "b": _as_series("b", b)}
    _check_frames("`a` and `b`", *(side.shape[1:] for side in sides.values()))
    sizes = [len(side) for side in sides.values()]
    if lengths is not None and not (hasattr(lengths, "__len__") and len(lengths) == 2):
        raise ValueError("`lengths` must be a pair: the length of `a`, and that of `b`.")
    for index, (name, side) in enumerate(sides.items()):
        if lengths is not None and is_traced(lengths[index]):
            sizes[index] = lengths[index]
            side = jnp.asarray(side)[jnp.minimum(jnp.arange(len(side)), sizes[index] - 1)]
        elif lengths is not None:
            sizes[index] = as_count("lengths", np.asarray(lengths[index])[()], 1, len(side))
            side = side[: sizes[index]]
        sides[name] = rules.prepared(name, as_finite(name, side))
    if callable(rules.cost):
        sides["b"] = sides["b"].reshape(-1, *sides["a"].shape[1:])
    rules = rules.pinned(sides["a"].shape[1:])
    rules, radius = _within(rules, band, max(map(len, sides.values())))
    _check_work("`a` and `b`", rules, len(sides["a"]), len(sides["b"]), radius)
    if not is_traced(sides):
        return packed_pair(rules, sides["a"], sides["b"], radius)
    dtype = jnp.result_type(*sides.values())
    counts = (jnp.int32(size) if is_traced(size) else np.int32(size) for size in (*sizes, radius))
    pair = Pair(*(jnp.asarray(side, dtype) for side in sides.values()), *counts)  # pyright: ignore[reportArgumentType]
    return front_for(rules, pair), pair


def _stacked(rules: Rules, name: str, series: Any) -> tuple[Array, Array]:
    lengths = [len(one) for one in series] if isinstance(series, list) else [series.shape[1]]
    if isinstance(series, list):
        series = jnp.stack([padded(one, max(lengths)) for one in series])
    frames = rules.prepared(name, as_finite(name, series).reshape(-1, *series.shape[2:]))
    frames = jnp.reshape(frames, (*series.shape[:2], *frames.shape[1:]))
    return frames, jnp.broadcast_to(jnp.array(lengths, jnp.int32), len(series))


def _traced_matrix(
    rules: Rules, queries: Array, rows: Array, references: Array, columns: Array, radius: int
) -> Array:
    dtype = jnp.result_type(queries, references)

    def against_all(query: Array, rows: Array) -> Array:
        def against(reference: Array, columns: Array) -> Array:
            pair = Pair(
                query.astype(dtype), reference.astype(dtype), rows, columns, jnp.int32(radius)
            )
            return pair_distance(front_for(rules, pair), pair)

        return jax.lax.map(lambda one: against(*one), (references, columns))

    return jax.lax.map(lambda one: jax.checkpoint(against_all)(*one), (queries, rows))
