"""The symmetries of a posterior, and its peaks sorted into their orbits."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import compress, permutations, product

import jax
import numpy as np

from ddhmc_jax._jax.compat import UNOPTIMISED
from ddhmc_jax._jax.control import cast
from ddhmc_jax.mcmc.density import Layout
from ddhmc_jax.mcmc.symmetries import Blocks, Permutation, Symmetry, draw_frames
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import BatchedDensity, Rows, joined
from ddhmc_jax.search.blocks import Option, as_blocks, block_options, sign_flips
from ddhmc_jax.search.dependence import Domain
from ddhmc_jax.search.lbfgs import lbfgs
from ddhmc_jax.search.modes import Basin, ModeSet, Peaks
from ddhmc_jax.search.outward import widths_of
from ddhmc_jax.search.permutations import about_mode, find_permutations

_DRAWS, _MOST_MASKS, _SHORT_AXIS = 64, 32, 12
_MOST_PEAKS, _BLOCK_PASSES = 4096, 4


class Orbits:
    """Keeps every peak, so that they can be counted again once the symmetries are known.

    Attributes:
        folded, listed: As in ``Proposal``.
        hints: Points in modes, whose signs suggest flips.
    """

    def __init__(self, found: ModeSet, domain: Domain, rng: np.random.Generator) -> None:
        self._found, self._domain, self._rng = found, domain, rng
        self.folded: tuple[Symmetry, ...] = ()
        self.listed: tuple[Symmetry, ...] = ()
        self.hints: list[Rows] = []
        self._peaks: list[Peaks] = []
        self._waiting: list[Peaks] | None = []
        self._permutations: list[Permutation] | None = None
        self._has_others = False
        self._seen: tuple[Basin, int] | None = None

    @property
    def has_one_peak(self) -> bool:
        return len(self._found.basins) == 1 and not (self.folded or self._has_others)

    def add(self, peaks: Peaks) -> None:
        peaks = jax.tree.map(lambda column: column[np.isfinite(peaks.logdensities)], peaks)
        self._peaks.append(peaks)
        most = None if self._waiting is None else config.FIRST_BASINS
        left = self._found.add_peaks(self._canonical(peaks, self.folded), most)
        if left.rows.size and self.has_one_peak and self._lie_on_its_slope(left):
            self._found.main.hits += int(left.hits.sum())
            return
        self._has_others |= bool(left.rows.size)
        if self._waiting is not None:
            self._waiting.append(left)

    def update(self, suspects: bool = False) -> None:
        """Look for symmetries of the main mode, if there are new modes, and sort the peaks anew."""
        found, waiting, self._waiting = self._found, self._waiting or [], None
        modes = found.modes()
        if modes and self._seen != (found.main, len(modes)) and (suspects or not self.has_one_peak):
            symmetries = self._symmetries(found.main)
            is_few = log_orbit_size(symmetries) < np.log(config.MOST_LISTED + 0.5)
            is_few &= len(modes) + sum(left.rows.size > 0 for left in waiting) <= config.MOST_LISTED
            is_gaussian = modes[0].fit.better.non_gaussianity < config.LISTED_NON_GAUSSIANITY
            if symmetries and is_few and is_gaussian and found.dense and not self.folded:
                self.listed = symmetries
                self._add_images(modes)
            elif symmetries or self.folded:
                self._fold(symmetries, modes)
                waiting = []
        for peaks in waiting:
            found.add_peaks(peaks)
        self._seen = (found.main, len(found.modes())) if modes else None

    def _lie_on_its_slope(self, peaks: Peaks) -> bool:
        """Whether the density only rises from each to the one peak, as for a stalled ascent."""
        main, (x, d) = self._found.main, peaks.rows
        if not (x.size and np.all(d == main.fit.d)):
            return False
        return not self._found.density.has_valley(x, main.peak.center, main.fit.d).any()

    def _symmetries(self, main: Basin) -> tuple[Symmetry, ...]:
        """Permutations, then one set of blocks."""
        density, rng = self._found.density, self._rng
        draws = self._found.discrete.draws_near(main.fit.transport, main.distributions, _DRAWS)
        if self._permutations is None:
            valid = draws.take(np.isfinite(density(*draws)[0]))
            self._permutations = (
                find_permutations(density, self._domain, valid) if valid.size else []
            )
        peaks = _joined(self._peaks)
        others = joined(*self.hints, peaks.rows.take(np.argsort(-peaks.logdensities)))
        options = self._flips(main, others, draws) if density.dim else []
        flipped = np.any([np.zeros(density.dim), *(option.support for option in options)], axis=0)
        found: list[Symmetry] = [*about_mode(self._permutations, draws, flipped)]
        if density.dim and (len(self._found.modes()) > config.MOST_LISTED or self.folded):
            options = self._with_block_options(main, tuple(found), options, peaks)
        if options:
            found.append(as_blocks(density, main, options, rng))
        return cast(tuple(found), density.dtype)

    def _flips(self, main: Basin, others: Rows, draws: Rows) -> list[Option]:
        """Guessed from other peaks' signs, from slots, and from the columns of matrices."""
        density, center = self._found.density, main.fit.transport.center
        relabellings = self._permutations or []
        masks = [*(others.x[:_MOST_MASKS] * center < 0), *_columns(density.layout)]
        for p in relabellings:
            masks += [(p.reals.slots[0] == j) & (p.reals.strides[0] > 0) for j in range(p.size)]
        options = sign_flips(density, main, np.array(masks), self._rng)
        signed = tuple(about_mode(relabellings, draws, np.zeros(density.dim, bool)))
        if not (options and signed):
            return options
        # A flip that only relabels the mode is one of its permutations.
        x = np.where([option.support for option in options], -center, center)
        images = canonical(density, signed, Rows(x, np.tile(main.fit.d, (len(x), 1))))
        gaps = np.sum(((images.x - center) / widths_of(main)) ** 2 - 1, axis=1)
        return list(compress(options, gaps > config.DISTINCT_COPIES))

    def _with_block_options(
        self, main: Basin, outer: tuple[Symmetry, ...], flips: list[Option], peaks: Peaks
    ) -> list[Option]:
        """With the known blocks undone, a peak that differs in many shows the remaining ones."""
        density, options, symmetries = self._found.density, flips, outer
        peaks = jax.tree.map(lambda a: a[np.argsort(-peaks.logdensities)[:_MOST_PEAKS]], peaks)
        for _ in range(_BLOCK_PASSES):
            rows, logdensities, *_ = self._canonical(peaks, symmetries)
            is_near = np.abs(logdensities - main.logdensity) < config.NEGLIGIBLE
            x = rows.x[is_near & np.all(rows.d == main.fit.d, axis=1)]
            known, options = options, block_options(density, main, x, options, self._rng)
            if len(options) == len(known):
                break
            symmetries = *outer, as_blocks(density, main, options, None)
        # A few modes are better listed, each with its own shape.
        supports = {option.support.tobytes() for option in options}
        return options if len(supports) >= config.FEWEST_BLOCKS else flips

    def _fold(self, symmetries: tuple[Symmetry, ...], modes: list[Basin]) -> None:
        self.folded, self.listed = symmetries, ()
        found = self._found
        centers = Rows(
            np.stack([m.fit.transport.center for m in modes]), np.stack([m.fit.d for m in modes])
        )
        found.start_over(modes, canonical(found.density, symmetries, centers))
        found.add_peaks(self._canonical(_joined(self._peaks), symmetries))

    def _canonical(self, peaks: Peaks, symmetries: tuple[Symmetry, ...]) -> Peaks:
        """A block's option is no exact symmetry, so an image needs a last ascent."""
        density = self._found.density
        rows = canonical(density, symmetries, peaks.rows)
        if not any(isinstance(one, Blocks) and not one.is_exact.all() for one in symmetries):
            return peaks._replace(rows=rows)
        x, logdensities = lbfgs(density, rows, widths_of(self._found.main))
        return peaks._replace(rows=Rows(x, rows.d), logdensities=logdensities)

    def _add_images(self, modes: list[Basin]) -> None:
        """List every copy of each mode."""
        rows = [(mode.peak.center, mode.fit.d) for mode in modes]
        for symmetry in self.listed:
            is_blocks, slots = isinstance(symmetry, Blocks), range(symmetry.size)
            frames = product((0, 1), repeat=symmetry.size) if is_blocks else permutations(slots)
            rows = [symmetry.apply(np.array(frame), *row) for frame in frames for row in rows]
        images = Rows(*map(np.stack, zip(*rows, strict=True)))
        none = np.zeros(images.size, int)
        self._found.add_peaks(Peaks(images, self._found.density(*images)[0], none, none > 0))


def _columns(layout: Layout) -> Iterator[np.ndarray]:
    """A mask for each slice along a short axis of a matrix."""
    for leaf in compress(range(len(layout.leaves)), layout.is_real):
        places = layout.places(leaf)
        for axis, length in enumerate(places.shape):
            for index in range(length * (places.ndim > 1 and length <= _SHORT_AXIS)):
                yield np.isin(np.arange(layout.dim), places.take(index, axis))


def _joined(stacks: list[Peaks]) -> Peaks:
    return jax.tree.map(lambda *columns: np.concatenate(columns), *stacks)


def log_orbit_size(symmetries: tuple[Symmetry, ...], exact: bool = False) -> float:
    """With ``exact``, only the blocks that are true symmetries count."""

    def log_size(symmetry: Symmetry) -> float:
        if isinstance(symmetry, Blocks):
            return np.log(np.isfinite(symmetry.log_weights).sum(1)) @ (
                symmetry.is_exact | (not exact)
            )
        return math.lgamma(symmetry.size + 1)

    return sum(map(log_size, symmetries))


def canonical(density: BatchedDensity, symmetries: tuple[Symmetry, ...], rows: Rows) -> Rows:
    """Each point's image in the canonical mode's frame."""
    if not symmetries or not rows.size:
        return rows
    x, d = density.in_batches(partial(_canonical, cast(symmetries, density.dtype)), *rows)
    return Rows(x.astype(float), d)


@jax.jit(compiler_options=UNOPTIMISED)
def _canonical(symmetries: tuple[Symmetry, ...], rows: tuple) -> tuple:
    return jax.vmap(lambda x, d: draw_frames(symmetries, x, d, None)[1:])(*rows)
