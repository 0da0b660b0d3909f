"""Affine coordinates in which one part of a posterior looks like a standard normal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax._jax.compat import AnyArray


class Affine(NamedTuple):
    """The map ``x = center + scale @ z``. A one-dimensional ``scale`` is a diagonal.

    The methods take one point or a stack of points. Stacked transports are used row by row.
    """

    center: Float[AnyArray, "*table dim"]
    scale: Float[AnyArray, "*table dim dim"] | Float[AnyArray, "*table dim"]
    inverse_scale: Float[AnyArray, "*table dim dim"] | Float[AnyArray, "*table dim"]
    log_det: Float[AnyArray, "*table"]

    @property
    def is_dense(self) -> bool:
        return self.scale.ndim > self.center.ndim

    def row(self, index: int) -> "Chart":
        return Affine(*(column[index] for column in self))

    def inverse(self, x: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.inverse_scale, x - self.center)

    def forward(self, z: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return self.center + _apply(self.scale, z)

    def pullback(self, g: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.scale.T, g)

    def pushforward(self, g: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.inverse_scale.T, g)

    def compose(self, inner: "Chart") -> "Chart":
        """The transport that applies ``inner``, which is given in this transport's coordinates, first."""
        if inner.is_dense:
            scale, inverse = self.scale @ inner.scale, inner.inverse_scale @ self.inverse_scale
        else:
            scale, inverse = (
                self.scale * inner.scale,
                (self.inverse_scale.T * inner.inverse_scale).T,
            )
        return Affine(self.forward(inner.center), scale, inverse, self.log_det + inner.log_det)


def diagonal(center: Float[AnyArray, " dim"], scale: Float[AnyArray, " dim"]) -> Affine:
    return Affine(center, scale, 1 / scale, scale.__array_namespace__().log(scale).sum())


def as_kind(transport: Affine, dense: bool) -> Affine:
    """The transport with a matrix for its scale, or with its marginal widths."""
    if transport.is_dense == dense:
        return transport
    if not dense:
        return diagonal(transport.center, np.linalg.norm(transport.scale, axis=1))
    return transport._replace(
        scale=np.diag(transport.scale), inverse_scale=np.diag(transport.inverse_scale)
    )


def _apply(matrix: AnyArray, vectors: AnyArray) -> AnyArray:
    if matrix.ndim == 1:
        return matrix * vectors
    if vectors.ndim == 1:
        # A reduction fuses with its neighbours and is never run in reduced precision.
        return (matrix * vectors).sum(-1)
    return vectors @ matrix.T
