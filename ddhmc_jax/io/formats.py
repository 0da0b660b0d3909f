"""The list of file formats, which users can add to."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ddhmc_jax._checks import check_type
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import Recording
from ddhmc_jax.io import exports, poses
from ddhmc_jax.io.amc import read_amc
from ddhmc_jax.io.arrays import open_arrays
from ddhmc_jax.io.bvh import read_bvh
from ddhmc_jax.io.c3d import read_c3d
from ddhmc_jax.io.images import IMAGE_SUFFIXES, image_files, read_images
from ddhmc_jax.io.sources import Source
from ddhmc_jax.io.table import read_table
from ddhmc_jax.io.video import read_video

Loaders = Mapping[str, Callable[[], Clip | Recording]]
FOLDER = "/"


class Format(NamedTuple):
    """``open`` gives one clip, a recording of several objects, or a loader for each of many."""

    suffixes: tuple[str, ...]
    sniff: Callable[[Source], bool] | None
    open: Callable[[Source], Clip | Recording | Loaders]


def _images(source: Source) -> Clip:
    path = source.path
    if not (files := image_files(path) if path.is_dir() else [path]):
        raise ValueError("The folder holds no images. For other files, call `read_all`.")
    return read_images(files, source.fps, path.name)


_TABLES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_VIDEOS = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".gif")
# The first that fits is taken.
_formats = [
    Format((".amc",), None, lambda s: read_amc(s.path, s.fps, s.skeleton)),
    Format((".bvh",), None, lambda s: read_bvh(s.path, s.fps)),
    Format((".c3d",), None, lambda s: read_c3d(s.path)),
    Format((".trc",), None, exports.read_trc),
    Format(_TABLES, exports.is_trc, exports.read_trc),
    Format(_TABLES, exports.is_vicon, exports.read_vicon),
    Format(_TABLES, exports.is_motive, exports.read_motive),
    Format(_TABLES, exports.is_qualisys, exports.read_qualisys),
    Format(_TABLES, None, read_table),
    Format((".h5", ".hdf5"), poses.is_sleap_analysis, poses.read_sleap_analysis),
    Format((".h5", ".hdf5"), None, poses.read_deeplabcut),
    Format((".slp",), None, poses.read_slp),
    Format((FOLDER,), poses.is_openpose, poses.read_openpose),
    Format((".npy", ".npz", ".mat"), None, open_arrays),
    Format(_VIDEOS, None, lambda s: read_video(s.path, s.fps, s.path.name)),
    Format((FOLDER, *IMAGE_SUFFIXES), None, _images),
]


def known_suffixes() -> list[str]:
    return sorted({suffix for one in _formats for suffix in one.suffixes} - {FOLDER})


def open_source(source: Source) -> Clip | Recording | Loaders:
    suffix = FOLDER if source.path.is_dir() else source.path.suffix.lower()
    for one in _formats:
        if suffix in one.suffixes and (one.sniff is None or one.sniff(source)):
            return one.open(source)
    raise ValueError(
        f"'{suffix}' is not among the known suffixes, {known_suffixes()}. For a skeleton, read its "
        "AMC file, and for OpenPose, its folder. `add_format` teaches `read` another kind."
    )


def add_format(
    suffixes: Sequence[str],
    sniff: Callable[[Path], bool] | None,
    open: Callable[[Path, float | None], Clip | Mapping[str, Clip]],
) -> None:
    """Teach :func:`read` and :func:`read_all` a kind of file. It comes before the built-in ones.

    Args:
        suffixes: Such as ``[".walk"]``.
        sniff: Given a path, says whether the file is of this kind. None takes every file.
        open: Given the path and the caller's ``fps`` or None, returns a clip or a dict of clips.

    Example:
        >>> import numpy as np, pathlib, tempfile, ddhmc_jax as dd
        >>> dd.add_format([".xy"], None, lambda path, fps: dd.Clip.from_tracks(np.loadtxt(path), 9))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savetxt(path := pathlib.Path(folder, "ant.xy"), [[0, 1], [2, 3]])
        ...     dd.read(path).positions.shape
        (2, 1, 2)
    """
    check_type("suffixes", suffixes, list, tuple)
    if not suffixes or not all(str(suffix).startswith(".") for suffix in suffixes):
        raise ValueError(f"`suffixes` must be a list such as ['.walk'], not {suffixes!r}.")
    if not callable(open) or not (sniff is None or callable(sniff)):
        raise TypeError("`open` must be a function, and `sniff` a function or None.")

    def loaders(source: Source) -> Clip | Loaders:
        found = open(source.path, source.fps)
        check_type("open(path, fps)", found, Clip, dict)
        if isinstance(found, Clip):
            return found
        return {name: partial(found.__getitem__, name) for name in found}

    lowered = tuple(suffix.lower() for suffix in suffixes)
    _formats.insert(0, Format(lowered, sniff and (lambda source: sniff(source.path)), loaders))
