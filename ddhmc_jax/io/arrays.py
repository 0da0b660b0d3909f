"""NumPy and MATLAB files, which may hold many clips. Nothing in them is unpickled."""

import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ddhmc_jax.io.images import check_pixels
from ddhmc_jax.io.sources import decoding, extra

Loaders = dict[str, Callable[[], np.ndarray]]

_RATE_NAMES = ("fps", "frame_rate", "framerate")


def open_arrays(path: Path, wanted: str | None) -> tuple[Loaders, float | None]:
    """A loader for each array that could be a clip, frames first, and a stated frame rate."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with decoding("a NumPy array"):
            array = np.load(path, mmap_mode="r", allow_pickle=False)
            size = array.size
        check_pixels(size)
        return {"": partial(np.array, array)}, None
    loaders = _npz(path) if suffix == ".npz" else _mat(path, wanted)
    rates = [loaders.pop(name)() for name in list(loaders) if name.casefold() in _RATE_NAMES]
    is_stated = len(rates) == 1 and rates[0].size == 1 and rates[0].dtype.kind in "fiu"
    return loaders, float(rates[0].item()) if is_stated else None


def _npz(path: Path) -> Loaders:
    with decoding("a NumPy archive"):
        archive = zipfile.ZipFile(path)

    def load(member: zipfile.ZipInfo) -> np.ndarray:
        check_pixels(member.file_size)
        with decoding("a NumPy archive"), archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return {m.filename.removesuffix(".npy"): partial(load, m) for m in archive.infolist()}


def _mat(path: Path, wanted: str | None) -> Loaders:
    with decoding("a MATLAB file"):
        if scipy.io.matlab.matfile_version(str(path))[0] == 2:
            with extra("h5py").File(path, "r") as file:
                arrays = dict(_leaves(file, "", lambda dataset: dataset[()].T))
        else:
            names = None
            if (first := (wanted or "").partition("/")[0]) and any(
                name == first for name, *_ in scipy.io.matlab.whosmat(str(path))
            ):
                names = [first, *_RATE_NAMES]
            found = scipy.io.matlab.loadmat(str(path), variable_names=names, simplify_cells=True)
            arrays = dict(_leaves(found, "", np.asarray))
    return {name: partial(_frames_first, array) for name, array in arrays.items()}


def _leaves(node: Any, name: str, load: Callable) -> Iterator[tuple[str, np.ndarray]]:
    if hasattr(node, "items"):
        children = [(key, child) for key, child in node.items() if not key.startswith(("#", "__"))]
    elif isinstance(node, list) or (isinstance(node, np.ndarray) and node.dtype == object):
        children = list(enumerate(node if isinstance(node, list) else node.ravel(), 1))
    else:
        yield name, load(node)
        return
    for key, child in children:
        yield from _leaves(child, f"{name}/{key}".lstrip("/"), load)


def _frames_first(array: np.ndarray) -> np.ndarray:
    """MATLAB keeps a video's frames on the last axis. Tracks are real, with 2 or 3 there."""
    is_tracks = array.dtype.kind == "f" and array.shape[-1:] in ((2,), (3,))
    return array if array.ndim < 3 or is_tracks else np.moveaxis(array, -1, 0)
