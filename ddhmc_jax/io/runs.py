"""Long runs that go to disk as they proceed, and resume where they stopped."""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from tqdm.auto import tqdm

from ddhmc_jax._checks import as_count, as_flag, as_positive
from ddhmc_jax._jax.devices import from_each_host
from ddhmc_jax.infer.arviz_data import as_arviz
from ddhmc_jax.infer.stretches import Stretches
from ddhmc_jax.io.archive import read_archive, write_archive
from ddhmc_jax.io.sources import PathLike, ReadError, as_path, existing

MAX_LOADED_BYTES = 2**34
_PART_BYTES = 2**26
_STRETCH_SECONDS = 1.0
_START = "start.ddhmc"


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
    Another model, other data or other settings are refused.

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
    load_draws, run = as_flag("load_draws", load_draws), Stretches(mcmc, rng_key, args, kwargs)
    wanted = mcmc.num_samples // mcmc.thinning
    if load_draws and wanted * run.draw_bytes > MAX_LOADED_BYTES:
        raise ValueError(
            f"The draws would pass {MAX_LOADED_BYTES >> 30} GiB. Pass `load_draws=False`, or thin."
        )
    parts, end = _begin(run, folder), mcmc.num_warmup + wanted * mcmc.thinning
    if run.steps > end:
        raise ValueError(f"{folder} holds more draws than `mcmc` asks for. Call `open_run`.")
    hidden = not mcmc.progress_bar or jax.process_index() > 0
    with tqdm(total=end, initial=run.steps, desc="sample", disable=hidden) as bar:
        for number, draws in enumerate(_parts_until(run, end, save_every, bar), parts + 1):
            _write(_part(folder, number), {"draws": draws, "state": run.stored_state()})
    if load_draws:
        run.finish(_draws(folder, None))


def open_run(path: PathLike, *, parts: int | None = None) -> Any:
    """The draws that :func:`run_to_disk` has saved so far, as ArviZ data. It needs no model.

    Args:
        path: The run's folder.
        parts: Read only this many of its files, such as those before a damaged one.

    Example:
        >>> import tempfile, ddhmc_jax as dd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dd.open_run(folder)  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        ValueError: `path` holds no run
    """
    folder, parts = existing(path), None if parts is None else as_count("parts", parts)
    if not (folder / _START).exists():
        raise ValueError(f"`path` holds no run: {folder} has no {_START}.")
    model = read_archive(folder / _START)[1]["model"]
    return as_arviz(_draws(folder, parts), model["observed"], model["plates"])


def _begin(run: Stretches, folder: Path) -> int:
    """Bring the run to its last saved state, and count the saves."""
    has_begun, parts = (folder / _START).exists(), _count_parts(folder)
    if np.ptp(from_each_host(np.array([has_begun, parts], float)), axis=0).any():
        raise ValueError(f"The hosts see different files in {folder}. Use a shared `path`.")
    for draft in folder.glob(".*.ddhmc.*.tmp") if jax.process_index() == 0 else ():
        draft.unlink(missing_ok=True)
    if not has_begun:
        if parts:
            raise ReadError(f"{folder}: Its {_START} is missing. Restore it, or use a new `path`.")
        folder.mkdir(parents=True, exist_ok=True)
        launch = run.start(None)
        facts = {"settings": run.settings, "versions": run.versions, "code": run.code}
        _write(folder / _START, facts | {"launch": launch, "model": run.description(launch)})
        return 0
    start = read_archive(folder / _START)[1]
    _check_same(run, start, folder)
    run.start(start["launch"])
    if parts:
        run.restore(_read_part(folder, parts)["state"])
    return parts


def _check_same(run: Stretches, start: dict[str, Any], folder: Path) -> None:
    for name, then in start["settings"].items():
        if run.settings[name] != then:
            raise ValueError(
                f"The run in {folder} has {name} {then}, but this one {run.settings[name]}. "
                "Match it, or use a new `path`."
            )

    def is_close(now: Any, then: Any, tolerance: float) -> bool:
        are_alike = jax.tree.map(np.shape, now) == jax.tree.map(np.shape, then)
        pairs = zip(jax.tree.leaves(now), jax.tree.leaves(then), strict=False)
        return are_alike and all(np.allclose(a, b, tolerance, tolerance, True) for a, b in pairs)

    now, then = run.description(start["launch"]), start["model"]
    is_same = is_close(now.get("observed"), then["observed"], 0)
    is_same = is_same and is_close(now["densities"], then["densities"], 1e-4)
    if not is_same or (run.versions == start["versions"] and run.code != start["code"]):
        raise ValueError(
            f"The run in {folder} is of another model or other data. Use a new `path`."
        )


def _parts_until(run: Stretches, end: int, save_every: float, bar: Any) -> Iterator[PyTree]:
    """Stretches grow until they take about a second. All hosts follow the first one's clock."""
    pending, size, waited = [], 1, 0.0
    while (steps := run.steps) < end:
        begun, left = time.monotonic(), run.mcmc.num_warmup - steps
        if left > 0:
            run.warm_up(min(size, left))
        else:
            pending.append(run.draw(min(size, run.most_draws, (end - steps) // run.mcmc.thinning)))
        bar.update(run.steps - steps)
        took = float(from_each_host(np.array([time.monotonic() - begun]))[0, 0])
        waited += took
        size = int(
            np.clip(
                size * min(_STRETCH_SECONDS, save_every) / (took + 1e-6), 1, min(8 * size, 2**20)
            )
        )
        is_full = sum(leaf.nbytes for leaf in jax.tree.leaves(pending)) > _PART_BYTES
        if is_full or waited >= save_every or run.steps in (run.mcmc.num_warmup, end):
            yield _joined(pending) if pending else None
            pending, waited = [], 0.0


def _write(path: Path, content: dict[str, Any]) -> None:
    if jax.process_index() == 0:
        write_archive(path, "run", content)
    # No host goes on before the file is there.
    from_each_host(np.zeros(1))


def _part(folder: Path, number: int) -> Path:
    return folder / f"part-{number:06}.ddhmc"


def _count_parts(folder: Path) -> int:
    present = set(folder.glob("part-[0-9]*.ddhmc"))
    number = next(number for number in count(1) if _part(folder, number) not in present)
    if len(present) >= number:
        raise ReadError(f"{_part(folder, number)}: It is missing. {_remedy(number)}")
    return number - 1


def _read_part(folder: Path, number: int) -> dict[str, Any]:
    try:
        return read_archive(_part(folder, number))[1]
    except ReadError as error:
        raise ReadError(f"{error} {_remedy(number)}") from error


def _remedy(number: int) -> str:
    return (
        f"The saves before it open with `open_run(path, parts={number - 1})`. To resume from "
        "them, delete this part and the later ones."
    )


def _draws(folder: Path, parts: int | None) -> PyTree:
    pieces, size = [], 0
    for number in range(1, (parts or _count_parts(folder)) + 1):
        # Copies, so that each part's state is freed.
        if (draws := jax.tree.map(np.copy, _read_part(folder, number)["draws"])) is not None:
            pieces.append(draws)
        if (size := size + sum(a.nbytes for a in jax.tree.leaves(draws))) > MAX_LOADED_BYTES:
            raise ValueError(f"The draws pass {MAX_LOADED_BYTES >> 30} GiB. Pass fewer `parts`.")
    if not pieces:
        raise ValueError(f"`path` holds no draws yet: the run in {folder} is still warming up.")
    return _joined(pieces)


def _joined(pieces: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *pieces)
