"""Maps under which one part of a posterior looks like a standard normal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax._jax.compat import AnyArray


class Affine(NamedTuple):
    """The preconditioner ``x = center + scale @ z``. Its square is the inverse mass matrix.

    A one-dimensional ``scale`` is a diagonal. The methods take one point or a stack of points.
    A stack of transports is used row by row.
    """

    center: Float[AnyArray, "*components dim"]
    scale: Float[AnyArray, "*components dim dim"] | Float[AnyArray, "*components dim"]
    inverse_scale: Float[AnyArray, "*components dim dim"] | Float[AnyArray, "*components dim"]
    log_det: Float[AnyArray, "*components"]

    @property
    def is_dense(self) -> bool:
        return self.scale.ndim > self.center.ndim

    def row(self, index: int) -> "Affine":
        return Affine(*(column[index] for column in self))

    def forward(self, z: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return self.center + _apply(self.scale, z)

    def inverse(self, x: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        return _apply(self.inverse_scale, x - self.center)

    def pullback(self, gradient: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        """A gradient in x as one in z."""
        return _apply(self.scale.T, gradient)

    def pushforward(self, gradient: Float[AnyArray, "*batch dim"]) -> Float[AnyArray, "*batch dim"]:
        """A gradient in z as one in x."""
        return _apply(self.inverse_scale.T, gradient)

    def compose(self, inner: "Affine") -> "Affine":
        """The map that first applies ``inner``, which is given in this one's z."""
        if inner.is_dense:
            scale, inverse = self.scale @ inner.scale, inner.inverse_scale @ self.inverse_scale
        else:
            scale = self.scale * inner.scale
            inverse = (self.inverse_scale.T * inner.inverse_scale).T
        return Affine(self.forward(inner.center), scale, inverse, self.log_det + inner.log_det)


def diagonal(center: Float[AnyArray, " dim"], scale: Float[AnyArray, " dim"]) -> Affine:
    return Affine(center, scale, 1 / scale, scale.__array_namespace__().log(scale).sum())


def dense(center: Float[np.ndarray, " dim"], scale: Float[np.ndarray, "dim dim"]) -> Affine:
    return Affine(center, scale, np.linalg.inv(scale), np.linalg.slogdet(scale)[1])


def as_kind(transport: Affine, is_dense: bool) -> Affine:
    """The transport with a matrix for its scale, or with its marginal widths."""
    center, scale, inverse_scale, log_det = transport
    if transport.is_dense == is_dense:
        return transport
    if is_dense:
        return Affine(center, np.diag(scale), np.diag(inverse_scale), log_det)
    return diagonal(center, np.linalg.norm(scale, axis=1))


def _apply(matrix: AnyArray, vectors: AnyArray) -> AnyArray:
    if matrix.ndim == 1:
        return matrix * vectors
    if vectors.ndim == 1:
        # A reduction fuses with its neighbours and is never run in reduced precision.
        return (matrix * vectors).sum(-1)
    return vectors @ matrix.T
