"""The costs, the recurrence and the band that every formulation of DTW shares."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_count, check_choice
from ddhmc_jax._jax.compat import AnyArray, real_dtype
from ddhmc_jax._jax.program import Pinned
from ddhmc_jax.features.shape import preshape, root, shape_angle_between

Cost = str | Callable[[Array, Array], Float[Array, ""]]

EUCLIDEAN = ("sqeuclidean", "euclidean")
KENDALL = ("kendall", "kendall_upright")


class Rules(NamedTuple):
    """What is fixed at compilation.

    Attributes:
        banded: Whether cells far from the diagonal are barred.
        free: Whether the path may start and end anywhere in the reference.
        asymmetric: Whether each step takes the next query frame, and 0, 1 or 2 of the reference's.
    """

    cost: Cost
    banded: bool
    free: bool
    asymmetric: bool

    @property
    def reach(self) -> int:
        """How many columns back a step may come from."""
        return 2 if self.asymmetric else 1

    @property
    def upright(self) -> bool:
        return self.cost == "kendall_upright"

    def pinned(self, frame: tuple[int, ...]) -> "Rules":
        """The rules with a user's cost as it is now, for frames of a shape."""
        if not callable(self.cost):
            return self
        example = jax.ShapeDtypeStruct(frame, real_dtype())
        return self._replace(cost=Pinned(self.cost, example, example))

    def prepared(self, name: str, series: AnyArray) -> AnyArray:
        if self.cost in EUCLIDEAN:
            return series.reshape(len(series), -1)
        if self.cost in KENDALL and series.ndim != 3:
            raise ValueError(f"`{name}` must be (frames, points, dims), not {series.shape}.")
        return series if callable(self.cost) else preshape(name, series, self.upright)

    def between(self, x: Array, y: Array) -> Float[Array, ""]:
        """The cost of one pair of frames."""
        if callable(self.cost):
            cost = jnp.asarray(self.cost(x, y), x.dtype)
            if cost.size != 1:
                raise ValueError(f"`cost` must return one number, not shape {cost.shape}.")
            return cost.reshape(())
        if self.cost in EUCLIDEAN:
            return self.of_square(jnp.sum((x - y) ** 2))
        return shape_angle_between(x, y, self.upright)

    def of_square(self, square: Array) -> Array:
        return root(square) if self.cost == "euclidean" else square

    def distance(self, total: Array) -> Array:
        return root(total) if self.cost == "sqeuclidean" else total

    def row_before_first(self, columns: Array, like: Array) -> Array:
        """Zero where a path may come from. Columns count from the reference's first frame."""
        is_origin = (columns == -self.reach) | (self.free & (columns >= -1))
        return jnp.where(is_origin, jnp.zeros_like(like), jnp.inf)

    def next_row(
        self, above: Sequence[Array], left: Sequence[Array], costs: Sequence[Array]
    ) -> list[Array]:
        """The recurrence, along a strip of columns. Rows begin with ``reach`` columns before it."""
        row = list(left)
        for column, cost in enumerate(costs, self.reach):
            third = above[column - 2] if self.asymmetric else row[column - 1]
            row.append(cost + _least(_least(above[column], above[column - 1]), third))
        return row


def checked_rules(cost: Cost, band: Any, ends: str, steps: str) -> Rules:
    if not callable(cost):
        check_choice("cost", cost, EUCLIDEAN + KENDALL)
    check_choice("ends", ends, ("fixed", "free"))
    check_choice("steps", steps, ("symmetric", "asymmetric"))
    if band is not None:
        as_count("band", band, 0)
        if ends == "free":
            raise ValueError("`band` follows the diagonal between fixed ends. Drop it or `ends`.")
    return Rules(cost, band is not None, ends == "free", steps == "asymmetric")


def band_limits(radius: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The least and most of column minus row. The band widens to hold both corners."""
    excess = columns - rows
    return (excess - abs(excess)) // 2 - radius, (excess + abs(excess)) // 2 + radius


def _least(a: Array, b: Array) -> Array:
    # Faster than `minimum`, but it can drop a NaN, so callers look for those first.
    return jnp.where(a < b, a, b)
