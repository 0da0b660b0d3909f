"""The search: rounds of ascents, until the mass of unseen basins looks small."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree
from scipy.special import softmax
from tqdm.auto import tqdm

from ddhmc_jax.mcmc.algorithm import DDHMCState, LogDensity
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.search.atlas import Atlas, Basin
from ddhmc_jax.mcmc.search.climb import climb
from ddhmc_jax.mcmc.search.fit import Fitter
from ddhmc_jax.mcmc.search.landscape import Landscape
from ddhmc_jax.mcmc.search.starts import Starts, StartSampler
from ddhmc_jax.mcmc.search.table import build_proposal, unseen_mass

ENOUGH_UNSEEN = 0.002
STARTS_PER_GUESS = 8
_TYPICAL_POINTS = 64
_LARGEST_ROUND = 2048
_FLOAT32_LIMIT = 1e6


class NoFiniteDensityError(ValueError):
    """No start had a finite density and gradient."""


def find_proposal(
    rng_key: PRNGKeyArray,
    logdensity_fn: LogDensity,
    position: PyTree,
    *,
    sample_start: StartSampler | None = None,
    guesses: Sequence[PyTree] = (),
    num_starts: int | None = None,
    progress_bar: bool | None = None,
) -> Proposal:
    """Search for the modes of a density, and return the table that :func:`ddhmc` jumps by.

    Starts are screened by density, optimised with L-BFGS and merged, and each basin gets a
    Gaussian chart and a weight. No search can promise to find every mode: ``proposal.search``
    holds the evidence. The search steers from Python, so call it outside ``jit`` and ``vmap``.

    Args:
        rng_key: Seeds the search.
        logdensity_fn: The log density of a position, up to a constant.
        position: Any position. It gives the shapes, and the centre of the default starts.
        sample_start: Draws one start from a key, usually from the prior. By default starts are
            normal about ``position``, with scales from 1 to 30.
        guesses: Positions near modes that you know of. A NaN entry is left to the search.
        num_starts: How many starts to optimise. By default the search goes on until it looks
            complete, within a budget that falls with the density's cost.
        progress_bar: By default it shows in terminals and notebooks.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(position):
        ...     return -((position["x"] ** 2 - 9) ** 2).sum()
        >>> dd.find_proposal(jax.random.key(0), logdensity, {"x": jnp.zeros(2)}).num_modes
        4
    """
    landscape = Landscape(logdensity_fn, position)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(rng_key)))
    starts = Starts(landscape, sample_start, rng)
    partial = np.array([_as_row(landscape, guess) for guess in guesses]).reshape(-1, landscape.dim)
    partial = np.repeat(partial, STARTS_PER_GUESS, axis=0)
    known = ~np.isnan(partial)
    guessed = np.where(known, partial, starts.draw(max(len(partial), 1))[: len(partial)])
    return search(starts, guessed, known, num_starts, progress_bar)


def search(
    starts: Starts,
    guesses: Float[np.ndarray, "rows dim"],
    known: np.ndarray,
    num_starts: int | None,
    progress_bar: bool | None,
) -> Proposal:
    """Run the search. ``known`` marks the entries of the guesses that the user gave."""
    check_num_starts(num_starts)
    landscape = starts.landscape
    hidden = None if progress_bar is None else not progress_bar
    bar = tqdm(desc="search", unit=" starts", disable=hidden, leave=False)
    # Far from the mass, overflow is ordinary; such points are dropped as not finite.
    with bar, np.errstate(all="ignore"):
        most_basins = int(np.clip(2e7 / landscape.cost, 8, 256))
        atlas = Atlas(Fitter(landscape, starts.rng), starts.scale, max(most_basins, len(guesses)))
        if len(guesses):
            # The rest settles first, so that it cannot drag the guess out of its basin.
            guesses, _ = climb(landscape, guesses, starts.scale, free=~known)
            atlas.add_peaks(*climb(landscape, guesses, 1e-3 * starts.scale))
            for basin in atlas.basins:
                basin.hits = 0

        done, size, modes = 0, min(landscape.width, num_starts or landscape.width), []
        while size > 0:
            points = starts.screened(size)
            if len(points):
                atlas.add_peaks(*climb(landscape, points, starts.scale, on_finish=bar.update))
            if done == 0 and atlas.basins:
                _look_for_mass(atlas, starts)
            done += size
            modes = atlas.modes()
            bar.set_postfix(modes=len(modes))
            more = num_starts - done if num_starts else done * _goes_on(landscape, modes, done)
            size = min(more, _LARGEST_ROUND)
        if not modes:
            raise NoFiniteDensityError(
                f"The log density or its gradient is not finite at any of {done} starts. Check "
                "the data for NaN, or give `guesses` where the density is positive."
            )
        _check_precision(landscape, modes[0])
        return build_proposal(modes, starts, done)


def typical_points(landscape: Landscape, proposal: Proposal, rng: np.random.Generator) -> DDHMCState:
    """A stack of valid draws from the table's modes, for chains to start from."""
    log_weights, charts = jax.device_get((proposal.log_weights, proposal.charts))
    weights = softmax(log_weights[1:].astype(float))
    rows = 1 + rng.choice(len(weights), _TYPICAL_POINTS, p=weights)
    for radius in (1.0, 0.1, 0.0):
        noise = radius * rng.normal(size=(len(rows), landscape.dim))
        x = np.stack([charts.row(row).place(z) for row, z in zip(rows, noise, strict=True)])
        values, gradients = landscape(x)
        # A draw far down a steep side would cost the chain its first warm-up windows.
        depth = np.array([values[rows == row].max() for row in rows]) - values
        if len(good := np.flatnonzero(np.nan_to_num(depth, nan=np.inf) < 10 + landscape.dim)):
            good = np.resize(good, len(rows))
            position, gradient = (landscape.unflatten(a[good]) for a in (x, gradients))
            return DDHMCState(position, values[good].astype(landscape.dtype), gradient)
    raise NoFiniteDensityError("The density is not finite at any of the proposal's modes.")


def check_num_starts(num_starts: int | None) -> None:
    if num_starts is not None and not (isinstance(num_starts, int | np.integer) and num_starts > 0):
        raise ValueError(f"`num_starts` must be a positive integer or None, not {num_starts!r}.")


def _look_for_mass(atlas: Atlas, starts: Starts) -> None:
    """Add the fits that begin away from the peaks, in case those lie far from the mass."""
    landscape = atlas.landscape
    points = starts.screened(min(8, landscape.width // 2))
    if len(points):
        fits = atlas.fitter.drift(points, 0.1 * np.minimum(starts.scale, 1))
        centers = np.stack([fit.chart.center for fit in fits])
        peaks, heights = climb(landscape, centers, 1e-2 * starts.scale)
        for index in np.argsort([-fit.bound for fit in fits]):
            if np.isfinite(heights[index]):
                atlas.add_fit(fits[index], peaks[index])
    atlas.consider_dense()


def _goes_on(landscape: Landscape, modes: list[Basin], done: int) -> bool:
    """Whether to double the starts. Each sign of missing modes raises the budget."""
    if not modes:
        most_starts, budget = 4096, 1e9
    elif unseen_mass(modes) > ENOUGH_UNSEEN:
        most_starts, budget = 16384, 2e10
    elif len(modes) > 1:
        most_starts, budget = 2048, 2e9
    else:
        most_starts, budget = 512, 4e8
    return done < most_starts and landscape.evaluations * landscape.cost < budget


def _check_precision(landscape: Landscape, mode: Basin) -> None:
    height = landscape(np.asarray(mode.fit.chart.center)[None])[0][0]
    if landscape.dtype != np.float64 and _FLOAT32_LIMIT < abs(height) < np.inf:
        raise ValueError(
            f"The log density is about {height:.3g} at the mode. Past {_FLOAT32_LIMIT:.0e}, "
            "float32 rounds it so coarsely that the draws would be biased. Call "
            "`numpyro.enable_x64()` or `jax.config.update('jax_enable_x64', True)` first."
        )


def _as_row(landscape: Landscape, guess: PyTree) -> Float[np.ndarray, " dim"]:
    def stacked(like: np.ndarray, leaf: PyTree) -> np.ndarray:
        return np.broadcast_to(leaf, like.shape)[None]

    try:
        return landscape.flatten(jax.tree.map(stacked, landscape.template, guess))[0]
    except ValueError as error:
        raise ValueError(f"Each of `guesses` must be shaped like `position`: {error}") from error
