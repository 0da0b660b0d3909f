"""A linear system with one input."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddhmc_jax._checks import as_count, as_finite
from ddhmc_jax._jax.compat import AnyArray, is_traced
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import padded

MAX_ORDER = 64
MAX_FRAMES = 2**22


@jax.tree_util.register_pytree_node_class
class LDS:
    """``x[t + 1] = A x[t] + B u[t]`` and ``y[t] = C x[t]``. It is a pytree.

    Known values are held, and results computed and returned, as float64 NumPy arrays whatever
    JAX's precision. Traced ones give JAX arrays.

    Args:
        A: Of shape (order, order).
        B: Of shape (order,) or (order, 1).
        C: Of shape (channels, order), or (order,) for one channel.

    Example:
        >>> import ddhmc_jax as dd
        >>> dd.LDS([[0.5]], [1.0], [[4.0]]).simulate([1, 0, 0, 0]).ravel().tolist()
        [0.0, 4.0, 2.0, 1.0]

    References:
        Raptis, Wnuk and Soatto (2010), equation 1.
    """

    def __init__(self, A: Any, B: Any, C: Any) -> None:
        A, B, C = (_widened(as_finite(*pair)) for pair in zip("ABC", (A, B, C), strict=True))
        order = len(A) if A.ndim == 2 else 0
        if A.shape != (order, order) or order > MAX_ORDER:
            raise ValueError(f"`A` must be square, of order at most {MAX_ORDER}, not {A.shape}.")
        if B.shape not in ((order,), (order, 1)):
            raise ValueError(f"`B` must have shape ({order},), for one input, not {B.shape}.")
        if C.ndim not in (1, 2) or C.shape[-1] != order:
            raise ValueError(f"`C` must have shape (channels, {order}), not {C.shape}.")
        self.A: Float[AnyArray, "order order"] = A
        self.B: Float[AnyArray, " order"] = B.reshape(order)
        self.C: Float[AnyArray, "channels order"] = C.reshape(-1, order)

    @property
    def order(self) -> int:
        return self.A.shape[-1]

    @property
    def spectral_radius(self) -> float:
        """Below 1, the system is stable."""
        return float(np.abs(np.linalg.eigvals(self.A)).max())

    def simulate(self, u: Any, x0: Any = None) -> Float[AnyArray, "frames channels"]:
        """The output for an input of shape (frames,), from the state ``x0``, or from rest."""
        u, x0 = as_finite("u", u), self.initial_state(x0)
        if u.shape[1:] not in ((), (1,)) or not u.ndim:
            raise ValueError(f"`u` must have shape (frames,), not {u.shape}.")
        if is_traced(self, u, x0, jnp.zeros(())):
            return _outputs(self, u.ravel(), x0)
        with jax.enable_x64():
            return np.asarray(_outputs(self, padded(u.ravel().astype(float)), x0))[: len(u)]

    def impulse_response(self, frames: int) -> Float[AnyArray, "frames channels"]:
        """``C Aᵗ B`` for t from 0: the output from the frame after a unit spike."""
        return self.simulate(np.zeros(as_count("frames", frames, 1, MAX_FRAMES)), self.B)

    def scaled(self, factor: Any) -> Self:
        """The same motion, larger or smaller: by one factor, or by one for each channel."""
        factor = as_finite("factor", factor)
        if factor.shape not in ((), self.C.shape[:1]):
            raise ValueError(f"`factor` must be one number or {len(self.C)}, not {factor.shape}.")
        return type(self)(self.A, self.B, factor.reshape(-1, 1) * self.C)

    def initial_state(self, x0: Any) -> Float[AnyArray, " order"]:
        x0 = np.zeros(self.order) if x0 is None else _widened(as_finite("x0", x0))
        if x0.shape not in ((self.order,), (self.order, 1)):
            raise ValueError(f"`x0` must have shape ({self.order},), not {x0.shape}.")
        return x0.ravel()

    def tree_flatten(self) -> tuple[tuple[AnyArray, ...], None]:
        return (self.A, self.B, self.C), None

    @classmethod
    def tree_unflatten(cls, _: None, matrices: tuple[AnyArray, ...]) -> Self:
        system = object.__new__(cls)
        system.A, system.B, system.C = matrices
        return system

    def __repr__(self) -> str:
        return f"LDS(order={self.order}, channels={self.C.shape[-2]})"


def _widened(array: AnyArray) -> AnyArray:
    return array if is_traced(array) else np.array(array, float)


@on_cpu
@jax.jit
def _outputs(system: LDS, u: Float[Array, " frames"], x0: Float[Array, " order"]) -> Array:
    def step(x: Array, spike: Array) -> tuple[Array, Array]:
        return jnp.sum(system.A * x, 1) + system.B * spike, x

    states = jax.lax.scan(step, x0.astype(jnp.result_type(x0, u, system.A, system.B)), u)[1]
    return jnp.matmul(states, system.C.T, precision="highest")
