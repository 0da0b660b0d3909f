"""The files in a run's folder: its start, and then parts that each add draws."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import FileLock, Timeout
from jaxtyping import PyTree

from ddhmc_jax._jax.devices import from_each_host
from ddhmc_jax.io.archive import read_archive, sync_folder, write_archive
from ddhmc_jax.io.schema import to_record
from ddhmc_jax.io.sources import ReadError
from ddhmc_jax.mcmc.density import Layout, Point
from ddhmc_jax.sampling.driver import joined

MAX_LOADED_BYTES = 2**34
START = "start.ddhmc"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The first host holds the folder. The system frees the lock of a job that dies."""
    lock, is_taken = FileLock(folder / ".lock"), False
    if jax.process_index() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        sync_folder(folder.absolute().parent)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            is_taken = True
    if from_each_host(np.array([float(is_taken)]))[0, 0]:
        raise ValueError(f"Another job is running in {folder}. Stop it, or use a new `path`.")
    try:
        yield
    finally:
        lock.release()


def write(path: Path, content: dict[str, Any]) -> None:
    if jax.process_index() == 0:
        write_archive(path, "run", content)
    # No host goes on before the file is there.
    from_each_host(np.zeros(1))


def part_path(folder: Path, number: int) -> Path:
    return folder / f"part-{number:06}.ddhmc"


def count_parts(folder: Path) -> int:
    present = set(folder.glob("part-[0-9]*.ddhmc"))
    number = next(number for number in count(1) if part_path(folder, number) not in present)
    if len(present) >= number:
        raise ReadError(f"{part_path(folder, number)}: It is missing. {_remedy(number)}")
    return number - 1


def read_start(folder: Path) -> dict[str, Any]:
    start = read_archive(folder / START)[1]
    if launch := start.pop("launch", None):
        # Version 1. Its digest of the code was of another kind, so it is not compared.
        positions, logdensity = launch.points.position, launch.points.logdensity
        layout = Layout(jax.tree.map(lambda leaf: leaf[0], positions))
        gradient = layout.split(launch.points.logdensity_grad, np)[0]
        points = Point(*layout.split(positions, np), logdensity, gradient)
        start |= {"proposal": launch.proposal, "points": points, "positions": positions}
        start["versions"] = ()
    return start


def read_part(folder: Path, number: int) -> dict[str, Any]:
    """Its ``draws``, the ``chains`` after them, and how many steps each has ``drawn`` so far."""
    try:
        part = read_archive(part_path(folder, number))[1]
    except ReadError as error:
        raise ReadError(f"{error} {_remedy(number)}") from error
    if state := part.pop("state", None):
        # Version 1. Its chains adapted apart, so they warm up again together.
        drawn = int(state["i"][0] - state["adapt_state.num_warmup"][0])
        part |= {"chains": None, "drawn": max(drawn, 0)}
    return part


def read_draws(folder: Path, parts: int | None) -> PyTree:
    pieces, size = [], 0
    for number in range(1, (parts or count_parts(folder)) + 1):
        # Copies, so that each part's state is freed.
        if (draws := jax.tree.map(np.copy, read_part(folder, number)["draws"])) is not None:
            pieces.append(draws)
        if (size := size + sum(a.nbytes for a in jax.tree.leaves(draws))) > MAX_LOADED_BYTES:
            raise ValueError(f"The draws pass {MAX_LOADED_BYTES >> 30} GiB. Pass fewer `parts`.")
    if not pieces:
        raise ValueError(f"`path` holds no draws yet: the run in {folder} is still warming up.")
    return joined(pieces)


def stable_digest(value: Any) -> str | None:
    """Of the arrays and their stored names, so that it lasts across releases. None if none."""
    digest, parts = hashlib.sha256(), list(_named_arrays(value, ""))
    for name, array in parts:
        digest.update(name.encode() + np.asarray(array).tobytes())
    return digest.hexdigest()[:16] if parts else None


def _named_arrays(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if record := to_record(value):
        children = {f".{key}": item for key, item in record[1].items()}
    elif isinstance(value, Mapping):
        children = {f"[{key!r}]": value[key] for key in sorted(value)}
    elif isinstance(value, list | tuple):
        children = {f"[{index}]": item for index, item in enumerate(value)}
    else:
        yield from () if value is None else [(name, value)]
        return
    for step, child in children.items():
        yield from _named_arrays(child, name + step)


def _remedy(number: int) -> str:
    return (
        f"The saves before it open with `open_run(path, parts={number - 1})`. To resume from "
        "them, delete this part and the later ones."
    )
