"""A plain log density as a ``Model``."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from ddhmc_jax._checks import as_flag, as_numbers, check_function
from ddhmc_jax._jax.compat import is_traced
from ddhmc_jax.mcmc.density import Layout, LogDensity, trace_density
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.sampling.launch import Launch, Options, TracedDataError, launch
from ddhmc_jax.sampling.model import Model, trace_prior
from ddhmc_jax.sampling.verdict import search_doubts, warn
from ddhmc_jax.search.batched import as_rows
from ddhmc_jax.search.config import STARTS_PER_GUESS
from ddhmc_jax.search.driver import Guessed, Plan, check_effort
from ddhmc_jax.search.starts import Starts

StartSampler = Callable[[PRNGKeyArray], PyTree]


def find_proposal(
    rng_key: PRNGKeyArray,
    logdensity_fn: LogDensity,
    position: PyTree,
    *,
    sample_start: StartSampler | None = None,
    ranges: PyTree = None,
    guesses: Sequence[PyTree] = (),
    search_effort: float = 1.0,
    num_starts: int | None = None,
    spread: bool = False,
    progress_bar: bool | None = None,
) -> Proposal:
    """Search for the modes of a density, and return the mixture that :func:`ddhmc` jumps by.

    Starts are screened by density, optimised with L-BFGS and merged, and each basin gets a
    Gaussian and a weight. No search can promise to find every mode: ``proposal.search`` holds the
    evidence. The search steers from Python, so call it outside ``jit`` and ``vmap``.

    Args:
        rng_key: Seeds the search.
        logdensity_fn: The log density of a position, up to a constant. It may return a pytree of
            terms, which are summed; discrete entries that share no term then update together.
        position: Any position. It gives the shapes, and the centre of the default starts.
        sample_start: Draws one start from a key, usually from the prior. By default starts are
            normal about ``position``, with scales from 1 to 30.
        ranges: A pytree like ``position``, with the ``range`` of values of each integer leaf, and
            None elsewhere. An integer leaf without one may be any integer.
        guesses: Positions near modes that you know of. A real entry of NaN is left to the search.
        search_effort: The factor on all the search's budgets. Ten is a much deeper search.
        num_starts: How many starts to optimise. By default their number grows with the signs of
            further modes, within a budget that falls with the density's cost.
        spread: Whether the starts are shared among all of JAX's devices.
        progress_bar: By default it shows in terminals and notebooks.

    Example:
        >>> import jax, jax.numpy as jnp, ddhmc_jax as dd
        >>> def logdensity(position):
        ...     return -((position["x"] ** 2 - 9) ** 2).sum()
        >>> dd.find_proposal(jax.random.key(0), logdensity, {"x": jnp.zeros(2)}).num_modes
        4
    """
    if not str(getattr(rng_key, "dtype", "")).startswith(("key", "uint32")):
        raise TypeError("`rng_key` must be a key, such as `jax.random.key(0)`.")
    _, options, search = prepare(
        logdensity_fn,
        position,
        np.asarray(jax.random.key_data(rng_key)),
        sample_start=sample_start,
        ranges=ranges,
        guesses=guesses,
        search_effort=search_effort,
        num_starts=num_starts,
        spread=spread,
        progress_bar=progress_bar,
    )
    proposal = search(options)[1].proposal
    for doubt in search_doubts(proposal):
        warn(doubt)
    return jax.device_put(proposal)


def prepare(
    logdensity_fn: LogDensity,
    position: PyTree,
    seed: int | np.ndarray,
    *,
    sample_start: StartSampler | None = None,
    ranges: PyTree = None,
    guesses: Sequence[PyTree] = (),
    search_effort: float = 1.0,
    num_starts: int | None = None,
    proposal: Proposal | None = None,
    spread: bool = False,
    progress_bar: bool | None = None,
) -> tuple[Model, Options, Callable[[Options], tuple[Model, Launch]]]:
    check_function("logdensity_fn", logdensity_fn)
    check_effort(num_starts, guesses, search_effort)
    if sample_start is not None:
        check_function("sample_start", sample_start)
    for leaf in jax.tree.leaves(position):
        if not np.isfinite(leaf if not np.size(leaf) else as_numbers("position", leaf)).all():
            raise ValueError("`position` must be finite.")
    # Its reals take the working precision, which `sample` may have raised.
    position = jax.tree.map(_in_working_precision, position)
    layout = Layout(position)
    density = trace_density(layout, lambda at: {"terms": logdensity_fn(at), "values": at})
    if is_traced(density):
        raise TracedDataError
    model = Model(
        layout,
        position,
        ranges,
        density,
        sample_start and trace_prior(layout, ranges, sample_start),
    )
    plan = Plan(
        seed=seed,
        effort=search_effort,
        num_starts=num_starts,
        guessed=partial(_guessed, model, guesses) if guesses else None,
        spread=as_flag("spread", spread),
        progress_bar=as_flag("progress_bar", progress_bar, True),
    )
    options = Options(plan, proposal)
    return model, options, partial(launch, model)


def _in_working_precision(leaf: PyTree) -> np.ndarray:
    leaf = np.array(leaf)
    return leaf.astype(float) if leaf.dtype.kind == "f" else leaf


def _guessed(model: Model, guesses: Sequence[PyTree], starts: Starts) -> Guessed:
    def shaped(guess: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: np.broadcast_to(b, np.shape(a)), model.position, guess)

    try:
        given = jax.tree.map(lambda *leaves: np.stack(leaves), *map(shaped, guesses))
    except ValueError as error:
        raise ValueError(f"Each of `guesses` must be shaped like `position`: {error}") from error
    rows = as_rows(model.layout, given).take(np.repeat(np.arange(len(guesses)), STARTS_PER_GUESS))
    known = ~np.isnan(rows.x)
    rows = rows._replace(x=np.where(known, rows.x, starts.draw_outer(rows.size).x))
    return Guessed(starts.inward(rows), known)
