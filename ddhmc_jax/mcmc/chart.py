"""Affine coordinates in which one part of a posterior looks like a standard normal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax.arrays import AnyArray


class Chart(NamedTuple):
    """The map ``x = center + root @ z``. A one-dimensional ``root`` is a diagonal.

    The methods take one point or a stack of points. Stacked charts are used row by row.
    """

    center: Float[AnyArray, "*table dim"]
    root: Float[AnyArray, "*table dim dim"] | Float[AnyArray, "*table dim"]
    inverse_root: Float[AnyArray, "*table dim dim"] | Float[AnyArray, "*table dim"]
    log_det: Float[AnyArray, "*table"]

    @property
    def is_dense(self) -> bool:
        return self.root.ndim > self.center.ndim

    def row(self, index: int) -> "Chart":
        return Chart(*(column[index] for column in self))

    def whiten(self, x: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.inverse_root, x - self.center)

    def place(self, z: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return self.center + _apply(self.root, z)

    def whiten_gradient(self, g: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.root.T, g)

    def place_gradient(self, g: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.inverse_root.T, g)

    def compose(self, inner: "Chart") -> "Chart":
        """The chart that applies ``inner``, which is given in this chart's coordinates, first."""
        if inner.is_dense:
            root, inverse = self.root @ inner.root, inner.inverse_root @ self.inverse_root
        else:
            root, inverse = self.root * inner.root, (self.inverse_root.T * inner.inverse_root).T
        return Chart(self.place(inner.center), root, inverse, self.log_det + inner.log_det)


def diagonal_chart(center: Float[AnyArray, " dim"], scale: Float[AnyArray, " dim"]) -> Chart:
    return Chart(center, scale, 1 / scale, scale.__array_namespace__().log(scale).sum())


def as_kind(chart: Chart, dense: bool) -> Chart:
    """The chart with a matrix for its root, or with its marginal widths."""
    if chart.is_dense == dense:
        return chart
    if not dense:
        return diagonal_chart(chart.center, np.linalg.norm(chart.root, axis=1))
    return chart._replace(root=np.diag(chart.root), inverse_root=np.diag(chart.inverse_root))


def _apply(matrix: AnyArray, vectors: AnyArray) -> AnyArray:
    if matrix.ndim == 1:
        return matrix * vectors
    if vectors.ndim == 1:
        # A reduction fuses with its neighbours and is never run in reduced precision.
        return (matrix * vectors).sum(-1)
    return vectors @ matrix.T
