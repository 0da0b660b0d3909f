"""Maps that carry one mode onto others, so that a mixture lists only one mode of each orbit.

A point y is ``F_s(x)`` for a frame s and a canonical point x. Each kind of symmetry has a rule
``ρ(s | y)`` that sums to one, and the chain runs on ``π(y) ρ(s | y)``, whose marginal is π even if
the maps are no true symmetries.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddhmc_jax._jax.compat import AnyArray, namespace
from ddhmc_jax._jax.control import assign, pick
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.discrete import Group


class Axes(NamedTuple):
    """For each permuted axis of each entry, its index along that axis and the axis's stride.

    An entry that lacks the axis has a stride of zero.
    """

    slots: Int[AnyArray, "axes entries"]
    strides: Int[AnyArray, "axes entries"]

    def permute(self, order: Int[AnyArray, " slots"], values: AnyArray) -> AnyArray:
        xp = namespace(self, order, values)
        moves = (xp.asarray(order)[self.slots] - self.slots) * self.strides
        return xp.asarray(values)[xp.arange(values.size) + moves.sum(0)]


class Permutation(NamedTuple):
    """Relabellings of a plate. In frame s, slot j of y holds slot ``s[j]`` of x.

    ρ fills the slots in turn from the items that are left, by the odds that an item belongs in
    this slot and in no later one. Slots that look alike therefore take their items at random.

    Attributes:
        reals, integers: The axes of x and of d that are permuted.
        simplexes: Rows of x that are the stick-breaking logits of weights on the plate.
        labels: The entries of d whose values are slots, counted from ``lowest``.
        features: What tells each slot's item apart, as places in ``described``.
        centers, widths: The features in the canonical mode, in the order of ``turns``.
        unsigned: The features whose sign another symmetry flips.
        turns: The order in which slots are filled.
    """

    reals: Axes
    integers: Axes
    simplexes: Int[AnyArray, "simplexes slots-1"]
    labels: Bool[AnyArray, " discrete"]
    lowest: Int[AnyArray, " discrete"]
    features: Int[AnyArray, "slots features"]
    centers: Float[AnyArray, "slots features"]
    widths: Float[AnyArray, "slots features"]
    unsigned: Bool[AnyArray, " features"]
    turns: Int[AnyArray, " slots"]

    @property
    def size(self) -> int:
        return self.turns.shape[-1]

    def apply(self, order: AnyArray, x: AnyArray, d: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self, order, x)
        x, d = self.reals.permute(order, x), self.integers.permute(order, d)
        if self.simplexes.size:
            before = _log_weights(x[self.simplexes])
            # The Jacobian of stick-breaking is the product of the weights, which no order changes.
            x = assign(x, self.simplexes, _stick_logits(before[:, order]))
        if d.size:
            slots = (d - self.lowest).clip(0, self.size - 1)
            relabelled = xp.argsort(order)[slots] + d - slots
            d = xp.where(self.labels, relabelled, d).astype(d.dtype)
        return x, d

    def undo(self, order: Array, x: Array, d: Array) -> tuple[Array, Array]:
        return self.apply(jnp.argsort(order), x, d)

    def described(self, x: AnyArray, d: AnyArray) -> AnyArray:
        """The reals, the log weights of the simplexes, and the integers, end to end."""
        weights = _log_weights(x[self.simplexes]).ravel()
        return namespace(self, x).concatenate([x, weights, d.astype(x.dtype)])

    def log_rho(self, _: Array, x: Array, d: Array) -> Float[Array, ""]:
        odds = self._odds(x, d)[:, self.turns]
        is_left = np.triu(np.ones((self.size, self.size), bool))
        return jnp.sum(jnp.diagonal(odds) - jax.nn.logsumexp(odds, axis=1, where=is_left))

    def draw(self, x: Array, d: Array, uniforms: Array | None) -> Int[Array, " slots"]:
        """A frame from ρ, or with no uniforms, each slot's likeliest item."""
        odds = self._odds(x, d)

        def fill(turn: Array, order: Array) -> Array:
            logits = jnp.where(order < 0, odds[turn], -jnp.inf)
            item = _choose(logits, None if uniforms is None else uniforms[turn])
            return order.at[item].set(self.turns[turn])

        return jax.lax.fori_loop(0, self.size, fill, jnp.full(self.size, -1, jnp.int32))

    def random(self, uniforms: Array) -> Int[Array, " slots"]:
        """A frame that depends on no point. ``log_chance`` is its log probability."""
        return jnp.argsort(uniforms).astype(jnp.int32)

    def log_chance(self, _: Array) -> Float[Array, ""]:
        return jnp.asarray(-np.log(np.arange(1, self.size + 1)).sum(), self.centers.dtype)

    def _odds(self, x: Array, d: Array) -> Float[Array, "turns items"]:
        items = self.described(x, d)[self.features]
        items = jnp.where(self.unsigned, jnp.abs(items), items)
        z = (items - self.centers[:, None]) / self.widths[:, None]
        fits = jnp.sum(_log_student(z) - jnp.log(self.widths[:, None]), axis=-1)
        return jnp.nan_to_num(fits - jax.lax.cumlogsumexp(fits, reverse=True))


class Blocks(NamedTuple):
    """Disjoint sets of coordinates that each take one of a few options: ``y = sign * x + shift``.

    Option 0 changes nothing. ρ picks each block's option by how well it explains the block.

    Attributes:
        owners: Each coordinate's block, or the number of blocks for none.
        log_weights: Roughly, each option's log probability.
        center, widths: Of the canonical mode.
        is_exact: Whether a block's options leave the density unchanged.
        group: Which blocks can be updated together.
    """

    owners: Int[AnyArray, " dim"]
    signs: Float[AnyArray, "options dim"]
    shifts: Float[AnyArray, "options dim"]
    log_weights: Float[AnyArray, "blocks options"]
    center: Float[AnyArray, " dim"]
    widths: Float[AnyArray, " dim"]
    is_exact: Bool[AnyArray, " blocks"]
    group: Group

    @property
    def size(self) -> int:
        return self.is_exact.shape[-1]

    def apply(self, options: AnyArray, x: AnyArray, d: AnyArray) -> tuple[AnyArray, AnyArray]:
        signs, shifts = self._maps(options)
        return signs * x + shifts, d

    def undo(self, options: Array, x: Array, d: Array) -> tuple[Array, Array]:
        signs, shifts = self._maps(options)
        return signs * (x - shifts), d

    def log_rhos(self, options: Array, x: Array) -> Float[Array, " blocks"]:
        logits = self._logits(self.apply(options, x, None)[0])
        return _selected(jax.nn.log_softmax(logits), options)

    def log_rho(self, options: Array, x: Array, _: Array) -> Float[Array, ""]:
        return self.log_rhos(options, x).sum()

    def draw(self, x: Array, _: Array, uniforms: Array | None) -> Int[Array, " blocks"]:
        return _choose(self._logits(x), uniforms)

    def random(self, uniforms: Array) -> Int[Array, " blocks"]:
        return pick(self.log_weights, uniforms)

    def log_chance(self, options: Array) -> Float[Array, ""]:
        return _selected(self.log_weights, options).sum()

    def _maps(self, options: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self, options)
        chosen = xp.append(options, 0)[self.owners] == xp.arange(len(self.signs))[:, None]
        return (self.signs * chosen).sum(0), (self.shifts * chosen).sum(0)

    def _logits(self, y: Array) -> Float[Array, "blocks options"]:
        fits = _log_student((self.signs * (y - self.shifts) - self.center) / self.widths)
        return self.log_weights + jax.ops.segment_sum(fits.T, self.owners, self.size)


Symmetry = Permutation | Blocks
Frames = tuple[Int[Array, " size"], ...]


def draw_frames(
    symmetries: tuple[Symmetry, ...], x: Array, d: Array, uniforms: tuple[Array, ...] | None
) -> tuple[Frames, Array, Array]:
    """Frames from ρ, outermost first, and the canonical point. With no uniforms, the likeliest."""
    frames = []
    for index, symmetry in enumerate(symmetries):
        frames.append(symmetry.draw(x, d, uniforms[index] if uniforms else None))
        x, d = symmetry.undo(frames[-1], x, d)
    return tuple(frames), x, d


def unfold(
    symmetries: tuple[Symmetry, ...], frames: Frames, x: Array, d: Array
) -> tuple[Array, Array, Float[Array, ""]]:
    """The point ``F_s(x)``, and ``log ρ(s | y)``. Every map here preserves volume."""
    log_rho = jnp.zeros((), x.dtype)
    for symmetry, frame in zip(symmetries[::-1], frames[::-1], strict=True):
        log_rho += symmetry.log_rho(frame, x, d)
        x, d = symmetry.apply(frame, x, d)
    return x, d, log_rho


def _choose(logits: Array, uniforms: Array | None) -> Array:
    if uniforms is None:
        return jnp.argmax(logits, axis=-1).astype(jnp.int32)
    return pick(jax.nn.log_softmax(logits), uniforms)


def _selected(table: Array, options: Array) -> Array:
    return jnp.where(options[:, None] == jnp.arange(table.shape[1]), table, 0).sum(1)


def _log_student(z: Array) -> Array:
    return -(config.FRAME_FREEDOM + 1) / 2 * jnp.log1p(z**2 / config.FRAME_FREEDOM)


def _log_weights(logits: Float[AnyArray, "rows slots-1"]) -> Float[AnyArray, "rows slots"]:
    """NumPyro's stick-breaking transform, which centres the logits on equal weights."""
    xp = namespace(logits)
    logits = logits - np.log(np.arange(logits.shape[1], 0, -1, dtype=logits.dtype))
    taken, left = -xp.logaddexp(0, -logits), xp.cumsum(-xp.logaddexp(0, logits), axis=1)
    return xp.pad(taken, ((0, 0), (0, 1))) + xp.pad(left, ((0, 0), (1, 0)))


def _stick_logits(log_weights: Float[AnyArray, "rows slots"]) -> Float[AnyArray, "rows slots-1"]:
    xp, size = namespace(log_weights), log_weights.shape[1]
    is_later = np.triu(np.ones((size - 1, size), bool), 1)
    later = xp.where(is_later, log_weights[:, None], -np.inf)
    top = later.max(-1)
    left = top + xp.log(xp.exp(later - top[..., None]).sum(-1))
    return log_weights[:, :-1] - left + np.log(np.arange(size - 1, 0, -1, dtype=log_weights.dtype))
