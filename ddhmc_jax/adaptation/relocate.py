"""Carry a proposal over to other data, in compiled code, so that the data may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray
from ddhmc_jax._jax.control import choose
from ddhmc_jax.adaptation.metric import fit_gaussian, moments_of
from ddhmc_jax.mcmc.density import Target
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal, defensive_transport, floored_log_weights
from ddhmc_jax.mcmc.transports import Affine, diagonal

_DISPLACED = 3.0
_ASCENT_STEPS = 100
_RESCALINGS = 3
_PROBE_RADIUS = 0.3


def is_displaced(gradient: Float[AnyArray, "*batch dim"]) -> Bool[AnyArray, "*batch"]:
    """Whether the gradient at a centre, in z, is larger than at any ordinary draw."""
    return ~((gradient**2).sum(-1) < (_DISPLACED + gradient.shape[-1] ** 0.5) ** 2)


def relocated(target: Target, proposal: Proposal) -> Proposal:
    """Move each displaced component to its peak by L-BFGS, then rescale and reweigh them all.

    Widths come from gradients near the peak, and weights from the Laplace approximation.
    """
    proposal = jax.tree.map(jnp.asarray, proposal)
    old = proposal.transports
    is_mode = jnp.isfinite(proposal.log_weights).at[DEFENSIVE].set(False)
    rows = old, proposal.anchors, is_mode
    new, heights, moved = jax.lax.map(lambda row: _at_peak(target, *row), rows)
    masses = jax.nn.softmax(jnp.where(is_mode, heights + new.log_det, -jnp.inf))
    widths = jnp.linalg.norm(new.scale, axis=-1) if old.is_dense else new.scale
    wide = defensive_transport(new._replace(scale=widths), masses)
    if old.is_dense:
        wide = wide._replace(scale=jnp.diag(wide.scale), inverse_scale=jnp.diag(wide.inverse_scale))
    new = jax.tree.map(lambda column, row: column.at[DEFENSIVE].set(row), new, wide)
    log_weights = floored_log_weights(masses, jnp.isfinite(proposal.log_weights))
    changed = proposal._replace(transports=new, log_weights=log_weights)
    return choose(moved.any() & jnp.isfinite(wide.log_det), changed, proposal)


def _at_peak(
    target: Target, transport: Affine, d: Int[Array, " discrete"], is_mode: Bool[Array, ""]
) -> tuple[Affine, Float[Array, ""], Bool[Array, ""]]:
    import optax

    def value_and_gradient(z: Array) -> tuple[Array, Array]:
        value, gradient = target.value_and_gradient(transport.forward(z), d)
        return -value, -transport.pullback(gradient)

    loss = jax.custom_vjp(lambda z: value_and_gradient(z)[0])
    loss.defvjp(value_and_gradient, lambda gradient, pull: (pull * gradient,))
    solver, origin = optax.lbfgs(), jnp.zeros_like(transport.center)

    def ascend(carry: tuple) -> tuple:
        count, z, state, _ = carry
        value, gradient = optax.value_and_grad_from_state(loss)(z, state=state)
        step, state = solver.update(gradient, state, z, value=value, grad=gradient, value_fn=loss)
        return count + 1, z + step, state, jnp.abs(gradient).max() > 1e-2  # pyright: ignore[reportOperatorIssue, reportArgumentType]

    moves = is_mode & is_displaced(value_and_gradient(origin)[1])
    carry = 0, origin, solver.init(origin), moves
    z = jax.lax.while_loop(lambda c: c[3] & (c[0] < _ASCENT_STEPS), ascend, carry)[1]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, origin.size))
    probes = jnp.asarray(_PROBE_RADIUS * np.concatenate([signs, -signs]), origin.dtype)

    def rescale(_: Array, current: Affine) -> Affine:
        gradients = jax.lax.map(lambda z: target.point(current.forward(z), d).gradient, probes)
        fit = fit_gaussian(moments_of(probes, current.pullback(gradients), False), 0.0)
        usable = jnp.isfinite(fit.transport.log_det)
        return current.compose(diagonal(origin, jnp.where(usable, fit.transport.scale, 0.1)))

    found = transport._replace(center=transport.forward(z))
    found = jax.lax.fori_loop(0, _RESCALINGS * moves, rescale, found)
    found = choose(jnp.isfinite(found.center).all(), found, transport)
    height = target.logdensity(found.center, d)
    return found, jnp.where(jnp.isnan(height), -jnp.inf, height), moves
