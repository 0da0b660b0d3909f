"""The search's entry point for a plain log density, and first positions from its result."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from scipy.special import softmax

from ddhmc_jax._checks import as_flag, as_numbers, check_function
from ddhmc_jax.mcmc.density import LogDensity, Point
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search.batched import BatchedDensity
from ddhmc_jax.search.driver import (
    STARTS_PER_GUESS,
    NoFiniteDensityError,
    check_effort,
    search,
)
from ddhmc_jax.search.starts import Starts, StartSampler

_TYPICAL_POINTS = 32


def find_proposal(
    rng_key: PRNGKeyArray,
    logdensity_fn: LogDensity,
    position: PyTree,
    *,
    sample_start: StartSampler | None = None,
    ranges: PyTree = None,
    guesses: Sequence[PyTree] = (),
    num_starts: int | None = None,
    spread: bool = False,
    progress_bar: bool | None = None,
) -> Proposal:
    """Search for the modes of a density, and return the table that :func:`ddhmc` jumps by.

    Starts are screened by density, optimised with L-BFGS and merged, and each basin gets a
    Gaussian transport and a weight. No search can promise to find every mode: ``proposal.search``
    holds the evidence. The search steers from Python, so call it outside ``jit`` and ``vmap``.

    Args:
        rng_key: Seeds the search.
        logdensity_fn: The log density of a position, up to a constant. It may return a pytree of
            terms, which are summed; discrete entries that share no term then update together.
        position: Any position. It gives the shapes, and the centre of the default starts.
        sample_start: Noise one start from a key, usually from the prior. By default starts are
            normal about ``position``, with scales from 1 to 30.
        ranges: A pytree like ``position``, with the ``range`` of values of each integer leaf, and
            None elsewhere. An integer leaf without one may be any integer.
        guesses: Positions near modes that you know of. A real entry of NaN is left to the search.
        num_starts: How many starts to optimise. By default the search goes on until it looks
            complete, within a budget that falls with the density's cost.
        spread: Whether the starts are shared among all of JAX's devices.
        progress_bar: By default it shows in terminals and notebooks.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(position):
        ...     return -((position["x"] ** 2 - 9) ** 2).sum()
        >>> dd.find_proposal(jax.random.key(0), logdensity, {"x": jnp.zeros(2)}).num_modes
        4
    """
    check_function("logdensity_fn", logdensity_fn)
    check_effort(num_starts, guesses)
    if sample_start is not None:
        check_function("sample_start", sample_start)
    if not str(getattr(rng_key, "dtype", "")).startswith(("key", "uint32")):
        raise TypeError("`rng_key` must be a key, such as `jax.random.key(0)`.")
    for leaf in jax.tree.leaves(position):
        if not np.isfinite(leaf if not np.size(leaf) else as_numbers("position", leaf)).all():
            raise ValueError("`position` must be finite.")
    density = BatchedDensity(logdensity_fn, position, as_flag("spread", spread))
    rng = np.random.default_rng(np.asarray(jax.random.key_data(rng_key)))
    starts = Starts(density, sample_start, ranges, rng)
    try:
        given = [
            jax.tree.map(lambda a, b: np.broadcast_to(b, np.shape(a)), position, g) for g in guesses
        ]
    except ValueError as error:
        raise ValueError(f"Each of `guesses` must be shaped like `position`: {error}") from error
    rows = density.rows(jax.tree.map(lambda *leaves: np.stack(leaves), position, *given))
    rows = rows.take(np.repeat(np.arange(1, rows.size), STARTS_PER_GUESS))
    known = ~np.isnan(rows.x)
    rows = rows._replace(x=np.where(known, rows.x, starts.draw(rows.size + 1).x[1:]))
    return search(starts, rows, known, num_starts, progress_bar)


def typical_points(density: BatchedDensity, proposal: Proposal, rng: np.random.Generator) -> Point:
    """A stack of valid draws from the table's modes, for chains to start from."""
    proposal = jax.device_get(proposal)
    weights = softmax(proposal.log_weights[1:].astype(float))
    rows = 1 + rng.choice(len(weights), _TYPICAL_POINTS, p=weights)
    d = np.asarray(proposal.anchors)[rows]
    for radius in (1.0, 0.1, 0.0):
        noise = radius * rng.normal(size=(len(rows), density.dim))
        x = np.stack(
            [proposal.transports.row(row).forward(z) for row, z in zip(rows, noise, strict=True)]
        )
        values, gradients = density(x, d)
        # A draw far down a steep side would cost the chain its first warm-up windows.
        lowest = np.array([values[rows == row].max() for row in rows]) - 10 - density.dim
        if len(good := np.flatnonzero(values > lowest)):
            good = np.resize(good, len(rows))
            return Point(x[good], d[good], values[good].astype(density.dtype), gradients[good])
    raise NoFiniteDensityError("The density is not finite at any of the proposal's modes.")
