"""NumPy and MATLAB files, which may hold many clips. Nothing in them is unpickled."""

import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.datasets import from_array
from ddhmc_jax.clips.tracks import Recording
from ddhmc_jax.io.amc import from_channels
from ddhmc_jax.io.asf import find_skeleton
from ddhmc_jax.io.images import MAX_PIXELS, check_pixels, from_pixels
from ddhmc_jax.io.sources import Source, decoding, extra, loaded, read_member

_Loaders = dict[str, Callable[[], np.ndarray]]

_RATE_NAMES = ("fps", "frame_rate", "framerate")
_ROTATIONS = re.compile(r"(.*/)?(poses|pose_body|body_pose|global_orient|root_orient|thetas?)")
_NAME_THE_AXES = 'Name its axes, as in `axes="frames points xyz"`, or `"xyc"` for a confidence.'
_DEEPEST = 32


def open_arrays(source: Source) -> dict[str, Callable[[], Clip | Recording]]:
    """A loader for each array that could be a clip. An entry such as ``fps`` gives their rate."""
    path, suffix = source.path, source.path.suffix.lower()
    loaders = _npy(path) if suffix == ".npy" else _npz(path) if suffix == ".npz" else _mat(source)
    rates = [loaders.pop(name)() for name in list(loaders) if name.casefold() in _RATE_NAMES]
    is_stated = len(rates) == 1 and rates[0].size == 1 and rates[0].dtype.kind in "fiu"
    fps = source.fps or (float(rates[0].item()) if is_stated else None)
    return {name: partial(_clip, source, name, load, fps) for name, load in loaders.items()}


def _clip(source: Source, key: str, load: Callable, fps: float | None) -> Clip | Recording:
    array, title = load(), f"'{key or source.path.stem}'"
    if source.axes is not None:
        return from_array(array, None, None, source.axes)._replace(fps=fps)
    if array.dtype.kind not in "fiub" or not 2 <= array.ndim <= 4 or not array.size:
        raise ValueError(
            f"{title} is {array.dtype} of shape {array.shape}, but a clip is (frames, points, "
            "2 or 3) or (frames, height, width). Choose one with `name=`."
        )
    is_real, is_matlab = array.dtype.kind == "f", source.path.suffix.lower() == ".mat"
    if _ROTATIONS.fullmatch(key) and is_real and np.nanmax(np.abs(array)) < 2 * np.pi:
        raise ValueError(
            f"{title} looks like SMPL's joint angles. If it holds positions: {_NAME_THE_AXES}"
        )
    if array.ndim == 2 and array.shape[1] > 3:
        try:
            skeleton = source.skeleton or find_skeleton(source.path)
        except ValueError as error:
            raise ValueError(
                f"Its shape, {array.shape}, fits only AMC channels. {error} Tracks have "
                "shape (frames, points, 2 or 3)."
            ) from None
        return from_channels(array, skeleton, fps)
    is_tracks = array.shape[-1] in (2, 3) and (
        is_real or array.dtype.itemsize > 1 or array.ndim < 4
    )
    if doubt := _doubt(array, is_tracks):
        raise ValueError(f"{title} has shape {array.shape}, and {doubt}. {_NAME_THE_AXES}")
    if is_tracks:
        return from_array(array, None, None)._replace(fps=fps)
    # MATLAB keeps a video's frames on the last axis.
    array = np.moveaxis(array, -1, 0) if is_matlab else array
    if array.ndim == 4 and (array.dtype != np.uint8 or array.shape[-1] not in (3, 4)):
        raise ValueError(f"{title} has shape {array.shape}, which fits no images. {_NAME_THE_AXES}")
    return from_pixels(array, fps)


def _doubt(array: np.ndarray, is_tracks: bool) -> str | None:
    """Why the usual reading of its axes is implausible."""
    if array.ndim > 2 and not is_tracks:
        has_dims = array.dtype.kind == "f" and {2, 3} & set(array.shape[:-1])
        return "an axis of 2 or 3 may be the coordinates" if has_dims else None
    if len(array) in (2, 3) and max(array.shape[1:]) > 10 * len(array):
        return "its first axis is too short for frames"
    if array.ndim == 4 and array.shape[2] in (2, 3) and array.shape[1] > 3:
        return "either of its last two axes may be the coordinates"
    if array.shape[-1] == 3 and np.isfinite(array).any():
        values = np.nan_to_num(array)
        third, others = values[..., 2], np.abs(values[..., :2]).max()
        if third.min() >= 0 and 0 < third.max() <= 1.1 and others > 20 * third.max():
            return "its third coordinate may be a confidence"
    return None


def _npy(path: Path) -> _Loaders:
    with decoding("a NumPy array"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        size = array.size
    check_pixels(size)
    return {"": partial(np.array, array)}


def _npz(path: Path) -> _Loaders:
    with decoding("a NumPy archive"):
        archive = zipfile.ZipFile(path)

    def load(member: zipfile.ZipInfo) -> np.ndarray:
        check_pixels(member.file_size)
        with decoding("a NumPy archive"):
            return read_member(archive, member)

    return {m.filename.removesuffix(".npy"): partial(load, m) for m in archive.infolist()}


def _mat(source: Source) -> _Loaders:
    path, first = str(source.path), (source.name or "").partition("/")[0]
    with decoding("a MATLAB file"):
        if scipy.io.matlab.matfile_version(path)[0] == 2:
            with extra("h5py").File(path, "r") as file:
                arrays = dict(_leaves(file, "", partial(_dereferenced, file)))
        else:
            names = [name for name, *_ in scipy.io.matlab.whosmat(path)]
            if first in names:
                names = [name for name in names if name == first or name.casefold() in _RATE_NAMES]
            found = scipy.io.matlab.loadmat(path, variable_names=names, simplify_cells=True)
            arrays = dict(_leaves(found, "", np.asarray))
    return {name: partial(np.asarray, array) for name, array in arrays.items()}


def _dereferenced(file: Any, dataset: Any) -> Any:
    """Version 7.3 stores arrays transposed, and a cell array as references."""
    array = loaded(dataset, MAX_PIXELS // 8)
    return [file[reference] for reference in array.ravel()] if array.dtype == object else array.T


def _leaves(node: Any, name: str, load: Callable) -> Iterator[tuple[str, np.ndarray]]:
    if name.count("/") > _DEEPEST:
        raise ValueError(f"'{name[:40]}' contains itself.")
    node = node if hasattr(node, "items") or isinstance(node, list) else load(node)
    if hasattr(node, "items"):
        children = [(key, child) for key, child in node.items() if not key.startswith(("#", "__"))]
    elif isinstance(node, list) or (node.dtype == object and node.ndim):
        children = list(enumerate(node if isinstance(node, list) else node.ravel(), 1))
    else:
        yield name, node
        return
    for key, child in children:
        yield from _leaves(child, f"{name}/{key}".lstrip("/"), load)
