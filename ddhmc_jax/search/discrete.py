"""The discrete side of the search: ascents, a distribution for each basin, and neighbours."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Bool, Int

from ddhmc_jax._jax.compat import LIGHTLY_OPTIMISED
from ddhmc_jax._jax.control import cast
from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.config import MAX_ENUMERATED, RARE
from ddhmc_jax.mcmc.density import target_of
from ddhmc_jax.mcmc.discrete import Categorical, DiscreteLogistic, Distribution, Group
from ddhmc_jax.mcmc.gibbs import Swept, is_all_informed, num_sweep_uniforms, sweep
from ddhmc_jax.mcmc.informed import Weights
from ddhmc_jax.mcmc.transports import Affine
from ddhmc_jax.search import config
from ddhmc_jax.search.batched import Rows
from ddhmc_jax.search.starts import Starts

_ORDER_PROBES = 64


class DiscreteSearch:
    def __init__(
        self, starts: Starts, bases: Rows, rng: np.random.Generator, weights: Weights | None = None
    ) -> None:
        """``bases`` are a few points of finite density at which to probe the model's structure."""
        density = starts.density
        self.density, self.rng, self.weights = density, rng, weights
        self.sizes, self.groups = starts.domain.group_sizes, ()
        self.is_ordered, self.is_informed = np.zeros((2, density.layout.num_discrete), bool)
        if not self.sizes:
            self.defensive_distributions = ()
            return

        groups = starts.domain.plan(density.terms, bases, rng)
        seen = np.concatenate([starts.discrete_draws, bases.d])
        self.defensive_distributions = tuple(
            map(_defensive_distribution, (g.read(seen) for g in groups), self.sizes)
        )
        self.groups = tuple(
            group._replace(reach=10 * distribution.scale)
            if isinstance(distribution, DiscreteLogistic)
            else group
            for group, distribution in zip(groups, self.defensive_distributions, strict=True)
        )
        self.groups = tuple(map(weights.applied, self.groups)) if weights else self.groups
        for group, size in zip(self.groups, self.sizes, strict=True):
            if group.informed and (size or 0) > MAX_ENUMERATED:
                self.is_informed[group.members[group.informed.entries]] = True
            elif size is not None and size > MAX_ENUMERATED:
                self.is_ordered[group.members] = self._changes_smoothly(group, size, bases)
        self._uniforms = num_sweep_uniforms(self.groups)
        self._sweep = partial(_sweep, density.program, cast(self.groups, density.dtype), self.sizes)
        few_values = all(
            is_all_informed(group) or (size and size <= MAX_ENUMERATED)
            for group, size in zip(self.groups, self.sizes, strict=True)
        )
        self._repeats = 1 if few_values else config.METROPOLIS_SWEEPS
        self._evaluations = sum(
            g.members.size if g.owners is None else len(g.owners) * min(size or 5, MAX_ENUMERATED)
            for g, size in zip(self.groups, self.sizes, strict=True)
        )

    @property
    def is_fine(self) -> Bool[np.ndarray, " discrete"]:
        """The entries with so many like values that those whose peaks lie close share a mode."""
        return self.is_ordered | self.is_informed

    def _changes_smoothly(self, group: Group, size: int, bases: Rows) -> bool:
        """Whether neighbouring values have nearly the same density, as a change point's have."""
        rows = bases.take(np.arange(_ORDER_PROBES) % bases.size)
        entries, values = self.rng.integers([[group.members.size], [size - 1]], size=(2, rows.size))
        heights = []
        for offset in (0, 1):
            rows.d[np.arange(rows.size), group.members[entries]] = (
                group.low[entries] + values + offset
            )
            heights.append(self.density(*rows)[0])
        near, far = heights[1] - heights[0], heights[0] - np.roll(heights[0], bases.size)
        near, far = (np.abs(change[np.isfinite(change)]) for change in (near, far))
        return bool(near.size and far.size and near.mean() < config.SMOOTH_ORDER * far.mean())

    def sweeps(self, rows: Rows, greedy: bool, repeats: int = 1) -> Swept:
        swept = Swept(rows.d, self.density(*rows)[0], ())
        for _ in range(repeats * self._repeats):
            uniforms = self.rng.uniform(1e-7, 1 - 1e-7, (rows.size, self._uniforms))
            columns = rows.x, swept.d, swept.logdensity, uniforms, np.full(rows.size, greedy)
            swept = self.density.in_batches(self._sweep, *columns)
            self.density.work += rows.size * self._evaluations * self.density.cost / 4
        return swept

    def distributions_near(
        self, transport: Affine, d: Int[np.ndarray, " discrete"]
    ) -> tuple[Distribution, ...]:
        """How the discrete values vary about ``d`` while x ranges over the transport."""
        if not self.groups:
            return ()
        count = min(config.DISTRIBUTION_DRAWS, 4 * self.density.width)
        noise = self.rng.normal(size=(count // 2, self.density.dim))
        x = transport.forward(np.concatenate([noise, -noise]))
        swept = self.sweeps(Rows(x, np.tile(d, (count, 1))), greedy=False, repeats=2)
        return tuple(
            _fitted_distribution(
                group, size, swept.d, conditionals, d, bool(self.is_ordered[group.members[0]])
            )
            for group, size, conditionals in zip(
                self.groups, self.sizes, swept.conditionals, strict=True
            )
        )

    def draws_near(
        self, transport: Affine, distributions: tuple[Distribution, ...], count: int
    ) -> Rows:
        """Draws from a component, less its rare strays."""
        x = transport.forward(self.rng.normal(size=(count, self.density.dim)))
        d = np.zeros((count, self.density.layout.num_discrete), np.int32)
        for group, own in zip(self.groups, distributions, strict=True):
            uniforms = self.rng.uniform(RARE, 1 - RARE, (count, group.members.size))
            if isinstance(own, Categorical):
                values = np.sum(np.exp(own.log_probs).cumsum(-1) < uniforms[..., None], axis=-1)
            else:
                values = np.round(own.center + own.scale * np.log(uniforms / (1 - uniforms)))
            d[:, group.members] = group.low + values
        return Rows(x, d)

    @property
    def has_labels(self) -> bool:
        return any(map(_are_labels, self.groups))

    def neighbours(
        self, d: Int[np.ndarray, " discrete"], distributions: tuple[Distribution, ...], most: int
    ) -> tuple[Int[np.ndarray, "rows discrete"], bool]:
        """Changes of one entry to a value that is ruled out so far, and whether those are all."""
        changes = [np.zeros((0, 2), int)]
        for group, distribution in zip(self.groups, distributions, strict=True):
            if _are_labels(group):
                continue
            if isinstance(distribution, Categorical):
                best = distribution.log_probs.max(1, keepdims=True)
                stride = len(distribution.log_probs[0]) // config.ORDERED_NEIGHBOURS
                stride = max(stride, 1) if self.is_ordered[group.members[0]] else 1
                is_unlikely = distribution.log_probs < best + np.log(config.PLAUSIBLE)
                entries, values = np.nonzero(is_unlikely[:, ::stride])
                values *= stride
            else:
                entries = np.tile(np.arange(group.members.size), 2)
                steps = np.ceil(np.concatenate([-6 * distribution.scale, 6 * distribution.scale]))
                values = group.read(d)[entries] + steps.astype(int)
            changes.append(np.stack([group.members[entries], group.low[entries] + values], 1))
        changes = self.rng.permutation(np.concatenate(changes))
        if self.weights:
            # The likeliest by the data-driven weights come first, in case not all can be tried.
            entries, log_weights, log_screen = self.weights
            scores = np.asarray(log_weights if log_screen is None else log_screen)
            own, gaps = np.isin(changes[:, 0], entries), np.zeros(len(changes))
            rows = entries.searchsorted(changes[own, 0])
            gaps[own] = scores.max(1)[rows] - scores[rows, changes[own, 1]]
            changes = changes[np.argsort(gaps, kind="stable")]
        neighbours = np.tile(d, (len(changes[:most]), 1))
        neighbours[np.arange(len(neighbours)), changes[:most, 0]] = changes[:most, 1]
        return neighbours, len(changes) <= most


@jax.jit(static_argnums=2, compiler_options=LIGHTLY_OPTIMISED)
def _sweep(density: Program, groups: tuple[Group, ...], sizes: tuple, rows: tuple) -> Swept:
    one = partial(sweep, target_of(density), groups, sizes)
    return jax.lax.map(lambda row: one(*row), rows)


def _are_labels(group: Group) -> bool:
    """Many entries that update together. One of them alone hardly moves the continuous values."""
    return group.owners is not None and group.members.size > config.MANY_LABELS


def _defensive_distribution(
    values: Int[np.ndarray, "rows entries"], size: int | None
) -> Distribution:
    if size is not None:
        return Categorical(np.full((values.shape[1], size), -np.log(size)))
    low, center, high = np.quantile(values, [0.01, 0.5, 1.0], axis=0)
    return DiscreteLogistic(center, 1 + (high - low) / 4)


def _fitted_distribution(
    group: Group,
    size: int | None,
    draws: np.ndarray,
    conditionals: np.ndarray | None,
    d: np.ndarray,
    is_ordered: bool,
) -> Distribution:
    values, entries = group.read(draws), np.arange(group.members.size)
    if size is None:
        return DiscreteLogistic(values.mean(0), 0.1 + 0.6 * values.std(0))
    if is_ordered:
        # A kernel density estimate, since a few draws leave gaps among so many values.
        bandwidth = 0.5 + np.ptp(np.quantile(values, [0.25, 0.75], axis=0), axis=0) / 4
        gaps = (np.arange(size) - values[..., None]) / bandwidth[:, None]
        shares = np.exp(-np.abs(gaps)).mean(0)
    elif conditionals is None:
        shares = np.zeros((entries.size, size))
        np.add.at(shares, (entries, values), 1 / len(values))
    else:
        shares = conditionals.mean(0, dtype=float)
    cut = config.PLAUSIBLE * shares.max(1) / (10 if is_ordered else 1)
    shares[entries, group.read(d)] = np.maximum(shares[entries, group.read(d)], cut)
    if not _are_labels(group):
        # A seldom seen value may need another transport, so it is left to other components.
        shares[shares < cut[:, None]] = 0
    shares /= shares.sum(1, keepdims=True)
    if group.informed and size > MAX_ENUMERATED:
        # Where an entry roams, a few draws see few of its values, and its weights know the rest.
        own, weights = group.informed.entries, np.diff(group.informed.cumulative)
        roams = np.any(values != group.read(d), axis=0)[own, None]
        shares[own] += roams * config.UNSEEN_VALUES * (weights - shares[own])
    rare = RARE / d.size
    return Categorical(np.log((1 - rare) * shares + rare / size))
