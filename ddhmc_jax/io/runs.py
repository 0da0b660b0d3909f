"""Long runs that go to disk as they proceed, and resume where they stopped."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from tqdm.auto import tqdm

from ddhmc_jax._checks import as_count, as_flag, as_positive
from ddhmc_jax._jax.devices import from_each_host
from ddhmc_jax.infer.stored_run import StoredRun
from ddhmc_jax.io import checkpoints
from ddhmc_jax.io.checkpoints import MAX_LOADED_BYTES, START
from ddhmc_jax.io.sources import PathLike, ReadError, as_path, existing
from ddhmc_jax.sampling.arviz_data import as_arviz
from ddhmc_jax.sampling.chains import Chains, first_state
from ddhmc_jax.sampling.driver import Pace, draw_bytes, joined, kept
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.search.batched import Rows

_PART_BYTES = 2**26


def run_to_disk(
    mcmc: Any,
    path: PathLike,
    rng_key: PRNGKeyArray,
    *args: Any,
    save_every: float = 30.0,
    load_draws: bool = True,
    **kwargs: Any,
) -> None:
    """As ``mcmc.run(rng_key, *args, **kwargs)``, but saved to a folder as it goes.

    After a crash, make the same call again: it goes on from the last save, with no new search or
    warm-up, to the draws of an unbroken run. A larger ``num_samples`` extends a finished run.
    Another model, other data or other settings are refused, as is a second job in the folder.

    Args:
        mcmc: A NumPyro ``MCMC`` with one of the DDHMC kernels.
        path: A folder for this run alone. On several hosts, all must see it.
        rng_key: One key.
        *args: The model's.
        save_every: Seconds between saves.
        load_draws: Whether ``mcmc`` ends up holding the draws. If not, memory does not grow.
        **kwargs: The model's.

    Example:
        >>> import tempfile, jax, numpyro, ddhmc_jax as dd
        >>> def model():
        ...     numpyro.sample("x", numpyro.distributions.Normal())
        >>> mcmc = numpyro.infer.MCMC(dd.DDHMC(model), num_warmup=50, num_samples=200)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dd.run_to_disk(mcmc, folder, jax.random.key(0))
        ...     dd.open_run(folder).posterior["x"].shape
        (1, 200)
    """
    folder, save_every = as_path(path), as_positive("save_every", save_every, zero=True)
    load_draws, run = as_flag("load_draws", load_draws), StoredRun(mcmc, rng_key, args, kwargs)
    wanted = mcmc.num_samples // mcmc.thinning
    if load_draws and wanted * mcmc.num_chains * draw_bytes(run.reported) > MAX_LOADED_BYTES:
        raise ValueError(
            f"The draws would pass {MAX_LOADED_BYTES >> 30} GiB. Pass `load_draws=False`, or thin."
        )
    steps = wanted * mcmc.thinning
    with checkpoints.locked(folder):
        chains, parts, drawn = _begin(run, folder)
        if drawn > steps:
            raise ValueError(f"{folder} holds more draws than `mcmc` asks for. Call `open_run`.")
        for number, content in enumerate(_saves(run, chains, drawn, steps, save_every), parts + 1):
            checkpoints.write(checkpoints.part_path(folder, number), content)
        if load_draws:
            run.finish(chains, drawn_steps=steps, fields=checkpoints.read_draws(folder, None))


def open_run(path: PathLike, *, parts: int | None = None) -> Any:
    """The draws that :func:`run_to_disk` has saved so far, as ArviZ data. It needs no model.

    Args:
        path: The run's folder.
        parts: Read only this many of its files, such as those before a damaged one.

    Example:
        >>> import tempfile, jax, numpyro, ddhmc_jax as dd
        >>> def model():
        ...     numpyro.sample("x", numpyro.distributions.Normal())
        >>> mcmc = numpyro.infer.MCMC(dd.DDHMC(model), num_warmup=50, num_samples=200)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dd.run_to_disk(mcmc, folder, jax.random.key(0), load_draws=False)
        ...     int(dd.open_run(folder).sample_stats["diverging"].sum())
        0
    """
    folder, parts = existing(path), None if parts is None else as_count("parts", parts)
    if not (folder / START).exists():
        raise ValueError(f"`path` holds no run: {folder} has no {START}.")
    model, fields = checkpoints.read_start(folder)["model"], checkpoints.read_draws(folder, parts)
    return as_arviz(fields.pop("z"), fields, model["observed"], model["plates"])


def _begin(run: StoredRun, folder: Path) -> tuple[Chains, int, int]:
    """The chains as they were last saved, the number of saves, and the steps after warm-up."""
    has_begun, parts = (folder / START).exists(), checkpoints.count_parts(folder)
    if np.ptp(from_each_host(np.array([has_begun, parts], float)), axis=0).any():
        raise ValueError(f"The hosts see different files in {folder}. Use a shared `path`.")
    for draft in folder.glob(".*.ddhmc.*.tmp") if jax.process_index() == 0 else ():
        draft.unlink(missing_ok=True)
    if not has_begun:
        if parts:
            raise ReadError(f"{folder}: Its {START} is missing. Restore it, or use a new `path`.")
        proposal, points, *_ = run.launch()
        positions = run.model.outer_positions(Rows(points.x, points.d))
        start = {"settings": _settings(run), "versions": run.versions, "code": run.code}
        start |= {"proposal": proposal, "points": points, "positions": positions}
        start |= {"model": run.description(positions)}
        checkpoints.write(folder / START, start)
    else:
        _check_same(run, start := checkpoints.read_start(folder), folder)
    launch = run.launch(Launch(start["proposal"], start["points"]))
    last = checkpoints.read_part(folder, parts) if parts else {"chains": None, "drawn": 0}
    state = last["chains"] or first_state(launch, run.mcmc.num_chains)
    return Chains(run.model, state, run.seed, run.target_acceptance), parts, last["drawn"]


def _settings(run: StoredRun) -> dict[str, Any]:
    settings = run.kernel.settings
    given = checkpoints.stable_digest([list(settings.guesses), settings.options.proposal])
    weights = checkpoints.stable_digest(settings.weights)
    return run.settings | {"guesses or proposal": given, "pathway, screen or estimator": weights}


def _check_same(run: StoredRun, start: dict[str, Any], folder: Path) -> None:
    settings = _settings(run)
    for name, then in start["settings"].items():
        if settings[name] != then:
            raise ValueError(
                f"The run in {folder} has {name} {then}, but this one {settings[name]}. "
                "Match it, or use a new `path`."
            )

    def is_close(now: Any, then: Any, tolerance: float) -> bool:
        are_alike = jax.tree.map(np.shape, now) == jax.tree.map(np.shape, then)
        pairs = zip(jax.tree.leaves(now), jax.tree.leaves(then), strict=False)
        return are_alike and all(np.allclose(a, b, tolerance, tolerance, True) for a, b in pairs)

    now, then = run.description(start["positions"]), start["model"]
    is_same = is_close(now.get("observed"), then["observed"], 0)
    is_same = is_same and is_close(now["densities"], then["densities"], 1e-4)
    if not is_same or (run.versions == start["versions"] and run.code != start["code"]):
        raise ValueError(
            f"The run in {folder} is of another model or other data. Use a new `path`."
        )


def _saves(
    run: StoredRun, chains: Chains, drawn: int, end: int, save_every: float
) -> Iterator[dict[str, Any]]:
    """The content of each further part. All hosts follow the first one's clock."""
    num_warmup, thinning = run.mcmc.num_warmup, run.mcmc.thinning

    def batches() -> Iterator[tuple[int, PyTree]]:
        yield from ((0, None) for _ in (chains.warm_up(num_warmup) if drawn < end else ()))
        pace = Pace(chains, min(save_every, 1.0), size=1)
        done = drawn
        for size in pace.batches(end - drawn):
            draws, first = chains.advance(size), -(done + 1) % thinning
            done, fields = done + size, None
            if first < size:
                draws = jax.tree.map(lambda leaf, first=first: leaf[:, first::thinning], draws)
                batch = kept(run.reported, chains, draws)
                fields = batch.statistics | {"z": batch.samples}
            yield size, fields

    hidden = not run.mcmc.progress_bar or jax.process_index() > 0
    pending, saved_at, done = [], time.monotonic(), drawn
    with tqdm(total=num_warmup + end, desc="sample", disable=hidden) as bar:
        for size, fields in batches():
            pending, done = pending + [fields] * (fields is not None), done + size
            bar.update(min(chains.state.step, num_warmup) + done - bar.n)
            waited = from_each_host(np.array([time.monotonic() - saved_at]))[0, 0]
            is_full = sum(leaf.nbytes for leaf in jax.tree.leaves(pending)) > _PART_BYTES
            if is_full or waited >= save_every or chains.state.step == num_warmup or done == end:
                draws = joined(pending) if pending else None
                yield {"draws": draws, "chains": chains.state, "drawn": done}
                pending, saved_at = [], time.monotonic()
