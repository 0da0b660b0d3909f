"""Find the sets of coordinates that change on their own from one mode to another."""

from itertools import cycle
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_softmax

from ddhmc_jax.mcmc.discrete import Group
from ddhmc_jax.mcmc.symmetries import Blocks
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows
from ddhmc_jax.search.dependence import term_owners
from ddhmc_jax.search.modes import Basin
from ddhmc_jax.search.outward import widths_of

Mask = Bool[np.ndarray, " dim"]
_PROBES, _REPAIRS, _WHOLE = 8, 12, 128


class Option(NamedTuple):
    """``y = sign * x + shift`` on a support, and what that adds to the log density."""

    support: Mask
    sign: float
    shift: Float[np.ndarray, " dim"]
    gain: float
    is_exact: bool


def sign_flips(
    density: BatchedDensity,
    main: Basin,
    masks: Bool[np.ndarray, "masks dim"],
    rng: np.random.Generator,
) -> list[Option]:
    """Disjoint sets whose signs can be flipped with no change of density, from rough guesses.

    Under a true flip the gradient flips too. The entries that break that rule most are toggled,
    for as long as it helps.
    """
    center, widths, d = main.fit.transport.center, widths_of(main), main.fit.d
    x = center + widths * rng.normal(size=density.dim)
    (height,), (slope,) = density(x[None], d)

    def faults(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        signs = 1 - 2 * masks
        values, gradients = density(signs * x, d)
        errors = ((signs * gradients - slope) * widths) ** 2
        holds = np.abs(values - height) < 1e-3 + 64 * np.finfo(density.dtype).eps * abs(height)
        return errors, holds & (errors.max(1) < 1e-3)

    masks = np.unique(masks[masks.any(1)], axis=0)
    if not len(masks):
        return []
    errors, holds = faults(masks)
    is_open = ~holds
    for _ in range(_REPAIRS):
        if not len(lanes := np.flatnonzero(is_open)):
            break
        # Each of the worst few alone, and then all that are nearly as bad as the worst.
        worst = np.argsort(-errors[lanes], axis=1)[:, :4, None] == np.arange(density.dim)
        together = errors[lanes] > 0.3 * errors[lanes].max(1, keepdims=True)
        trials = masks[lanes, None] ^ np.concatenate([worst, together[:, None]], axis=1)
        new, passes = faults(trials.reshape(-1, density.dim))
        best = (
            new.sum(1).reshape(trials.shape[:2]).argmin(1) + np.arange(len(lanes)) * trials.shape[1]
        )
        is_open[lanes] = (new[best].sum(1) < errors[lanes].sum(1)) & ~passes[best]
        masks[lanes], errors[lanes] = trials.reshape(-1, density.dim)[best], new[best]
        holds[lanes] = passes[best]
    if not holds.any():
        return []
    atoms = _atoms(masks[holds])
    atoms = atoms[atoms @ ((center / widths) ** 2 - 1) > config.DISTINCT_COPIES / 2]
    atoms = atoms[faults(atoms)[1]] if len(atoms) else atoms
    return [Option(atom, -1.0, np.zeros(density.dim), 0.0, True) for atom in atoms]


def block_options(
    density: BatchedDensity,
    main: Basin,
    peaks: Float[np.ndarray, "peaks dim"],
    known: list[Option],
    rng: np.random.Generator,
) -> list[Option]:
    """Add the peaks that differ from the main one in few coordinates, and have its shape.

    A valley must part the two. Each is tried as a translation and as a reflection, at draws from
    the main mode. Half of those first take another block's option, since blocks combine freely.
    """
    center, widths = main.peak.center, widths_of(main)
    if not len(peaks):
        return known
    sizes = np.abs(peaks - center) / widths
    changed = sizes > np.maximum(
        config.BLOCK_MEMBER, config.BLOCK_SHARE * sizes.max(1, keepdims=True)
    )
    candidates = [
        (atom, index)
        for atom in _atoms(changed)
        for index in np.unique(np.round(sizes[:, atom].max(1) / config.NEAR), return_index=True)[1]
    ]
    candidates += sorted(zip(changed, range(len(peaks)), strict=True), key=lambda c: c[0].sum())[
        :_WHOLE
    ]
    probes = main.fit.transport.forward(rng.normal(size=(_PROBES, density.dim)))
    options, taken = list(known), np.any([np.zeros(density.dim), *(o.support for o in known)], 0)
    for support, index in candidates:
        peak, own = peaks[index], sizes[index] * support
        if own.max() < config.NEAR or support.sum() > max(density.dim // 2, 1):
            continue
        if np.any(support & taken):
            # It can only be another option of the block that holds its largest change.
            others = [o for o in options if o.support[own.argmax()]]
            images = [o.sign * center + o.shift for o in others]
            if (
                not others
                or np.any(support & ~others[0].support)
                or len(others) >= config.MOST_OPTIONS
            ):
                continue
            support = others[0].support
            if others[0].is_exact or any(
                np.abs((i - peak) / widths)[support].max() < config.NEAR for i in images
            ):
                continue
        if not density.has_valley(center, np.where(support, peak, center), main.fit.d):
            continue
        signs = np.array([1.0, -1.0])[:, None]
        shifts = np.where(support, peak - signs * center, 0)
        bases, apart = probes.copy(), [o for o in options if not np.any(o.support & support)]
        for base, other in zip(bases[::2], cycle(apart[::-1])):
            base[other.support] = (other.sign * base + other.shift)[other.support]
        images = np.where(support, signs[:, None] * bases + shifts[:, None], bases)
        heights = density(np.concatenate([bases, *images]), main.fit.d)[0].reshape(3, -1)
        gains = heights[1:] - heights[0]
        best = np.argmin(np.nan_to_num(gains.std(1), nan=np.inf))
        if gains[best].std() < config.BLOCK_MISFIT and gains[best].mean() > -config.NEGLIGIBLE:
            options.append(Option(support, signs[best, 0], shifts[best], gains[best].mean(), False))
            taken |= support
    return options


def _atoms(masks: Bool[np.ndarray, "masks dim"]) -> Bool[np.ndarray, "atoms dim"]:
    """The sets of coordinates that always change together."""
    patterns, labels = np.unique(np.packbits(masks.T, axis=1), axis=0, return_inverse=True)
    return (labels.ravel() == np.arange(len(patterns))[:, None])[patterns.any(1)]


def as_blocks(
    density: BatchedDensity, main: Basin, options: list[Option], rng: np.random.Generator | None
) -> Blocks:
    """With no ``rng``, the blocks' independence is not probed."""
    blocks: dict[bytes, list[Option]] = {}
    for option in options:
        blocks.setdefault(option.support.tobytes(), []).append(option)
    count, most = len(blocks), 1 + max(map(len, blocks.values()))
    owners, gains = np.full(density.dim, count), np.full((count, most), -np.inf)
    signs, shifts = np.ones((most, density.dim)), np.zeros((most, density.dim))
    for block, own in enumerate(blocks.values()):
        owners[own[0].support], gains[block, 0] = block, 0
        for row, (support, sign, shift, gain, _) in enumerate(own, 1):
            signs[row, support], shifts[row, support], gains[block, row] = (
                sign,
                shift[support],
                gain,
            )
    group = Group(np.arange(count), np.zeros(count, int), np.full(count, float(most)), None, None)
    is_exact = np.array([own[0].is_exact for own in blocks.values()])
    center, widths = main.fit.transport.center, widths_of(main)
    found = Blocks(owners, signs, shifts, log_softmax(gains, 1), center, widths, is_exact, group)
    if rng is None or count <= most + 1:
        return found

    # Blocks that share no term are tested together, as independent labels are.
    def terms(x: np.ndarray, states: np.ndarray) -> np.ndarray:
        y = np.stack(
            [found.apply(state, row, None)[0] for state, row in zip(states, x, strict=True)]
        )
        own = density.terms(y, np.tile(main.fit.d, (len(y), 1)))
        return np.concatenate([own, states, np.zeros((len(y), 1))], axis=1)

    bases = Rows(
        main.fit.transport.forward(rng.normal(size=(2, density.dim))), np.zeros((2, count), int)
    )
    colours = np.zeros(count, int)
    if (term_owner := term_owners(terms, bases, group, 2, colours, rng)) is None:
        return found
    return found._replace(group=group._replace(colours=colours, owners=term_owner))
