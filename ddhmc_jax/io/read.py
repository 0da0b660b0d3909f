"""One call for every kind of motion file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ddhmc_jax._checks import as_positive, check_choice
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.datasets import from_array
from ddhmc_jax.clips.tracks import (
    MIN_CONFIDENCE,
    UP_AXES,
    Recording,
    listed,
    natural_order,
    warn_missing,
)
from ddhmc_jax.io.amc import from_channels, read_amc
from ddhmc_jax.io.arrays import open_arrays
from ddhmc_jax.io.asf import find_skeleton
from ddhmc_jax.io.bvh import read_bvh
from ddhmc_jax.io.c3d import read_c3d
from ddhmc_jax.io.images import IMAGE_SUFFIXES, from_pixels, image_files, read_images, read_video
from ddhmc_jax.io.sources import PathLike, ReadError, existing, naming
from ddhmc_jax.io.table import NoTracksError, read_table

_TABLES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_ARRAYS = (".npy", ".npz", ".mat")
_VIDEOS = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".gif")
_KNOWN = (".amc", ".bvh", ".c3d", *_TABLES, *_ARRAYS, *_VIDEOS, ".tif", ".tiff")


def read(
    path: PathLike,
    fps: float | None = None,
    skeleton: PathLike | None = None,
    *,
    name: str | None = None,
    up: str | None = None,
    min_confidence: float = MIN_CONFIDENCE,
) -> Clip:
    """Read motion capture, a track table, silhouettes or a video as a :class:`Clip`.

    The kinds are ASF/AMC, BVH, C3D, long and wide tables (DeepLabCut, MOTChallenge and TrackMate
    among them), a folder of images, a video, ``.npy``, ``.npz`` and ``.mat``.

    Args:
        path: The file, or a folder of images.
        fps: The frame rate. It is needed where the file states none, and overrides the file's.
        skeleton: The ASF file of an AMC file, if it does not lie beside it under a matching name.
        name: The object or clip to take from a file of several. Without it, several objects come
            as one clip in which each keeps its own points.
        up: The axis that points up, such as ``"+z"``, in place of the file's.
        min_confidence: Tracked points below it count as missing.

    Raises:
        ReadError: If the file is damaged or ambiguous.

    Example:
        >>> import pathlib, tempfile, ddhmc_jax as dd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "ants.csv")
        ...     _ = path.write_text("frame;id;x;y\\n0;a;0,5;1\\n1;a;1,5;1\\n0;b;7;7\\n1;b;8;7")
        ...     clip = dd.read(path, fps=30, name="a")
        >>> clip.positions[:, 0, 0].tolist()
        [0.5, 1.5]
    """
    reader = _Reader(existing(path), fps, skeleton, up, min_confidence)
    with naming(reader.path):
        parts, together = reader.open(name)
        if name is None and together is not None:
            return reader.finish(together(), "")
        parts = _chosen(parts, name)
        if len(parts) > 1:
            raise ValueError(
                f"It holds several clips: {listed(parts)}. Choose one with `name=`, or call "
                "`read_all`."
            )
        ((key, load),) = parts.items()
        return reader.finish(load(), key)


def read_all(
    path: PathLike,
    fps: float | None = None,
    skeleton: PathLike | None = None,
    *,
    name: str | None = None,
    up: str | None = None,
    min_confidence: float = MIN_CONFIDENCE,
    progress_bar: bool | None = None,
) -> dict[str, Clip]:
    """Every clip or object in a file, or in the files below a folder, by name.

    The arguments are those of :func:`read`. ``name`` keeps one branch of a MATLAB struct. For a
    folder, names are paths within it, without the suffix. A text file with no tracks, such as a
    README, is left out with a warning, unless files of its suffix hold clips.

    Example:
        >>> import numpy as np, pathlib, tempfile, ddhmc_jax as dd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for action in ("walk", "run"):
        ...         np.save(pathlib.Path(folder, action), np.zeros((9, 4, 3)))
        ...     list(dd.read_all(folder, fps=30))
        ['run', 'walk']
    """
    top, clips, strays = existing(path), {}, {}
    sources = _sources(top)
    if not sources:
        raise ValueError(f"`path` holds no motion files: {top}. The suffixes are {_KNOWN}.")
    for source in progress(sources, "files", progress_bar):
        reader = _Reader(source, fps, skeleton, up, min_confidence)
        with naming(source):
            try:
                parts = _chosen(reader.open(name)[0], name)
            except NoTracksError as error:
                strays[source] = error
                continue
            for key, load in parts.items():
                place = source.relative_to(top).as_posix() if source != top else ""
                place = place.removesuffix(source.suffix if source.is_file() else "")
                within = key.removeprefix(f"{name}/") if len(parts) > 1 or not place else ""
                label = "/".join(filter(None, (place, within))) or source.stem
                if label in clips:
                    raise ValueError(f"Another file is also named '{label}'. Rename or move one.")
                clips[label] = reader.finish(load(), key)
    kinds = {source.suffix.lower() for source in sources if source not in strays}
    for source, error in strays.items():
        if not kinds or source.suffix.lower() in kinds:
            raise ReadError(f"{source}: {error}")
        warn_missing(f"{source} holds no tracks, and is left out.")
    return clips


_Parts = dict[str, Callable[[], Clip]]


@dataclass(frozen=True)
class _Reader:
    path: Path
    fps: float | None
    skeleton: PathLike | None
    up: str | None
    min_confidence: float

    def __post_init__(self) -> None:
        check_choice("up", self.up, (*UP_AXES, None))
        as_positive("min_confidence", self.min_confidence, zero=True)
        self._skeleton()
        if self.fps is not None:
            as_positive("fps", self.fps)

    def open(self, wanted: str | None) -> tuple[_Parts, Callable[[], Clip] | None]:
        """A loader for each clip or object, and one for all together where they share a clock."""
        path, fps, suffix = self.path, self.fps, self.path.suffix.lower()
        if path.is_dir() or suffix in IMAGE_SUFFIXES:
            files = image_files(path) if path.is_dir() else [path]
            if not files:
                raise ValueError("The folder holds no images. For other files, call `read_all`.")
            load = partial(read_images, files, fps, path.name)
        elif suffix in _TABLES or suffix == ".c3d":
            return self._objects(read_c3d(path) if suffix == ".c3d" else read_table(path))
        elif suffix in _ARRAYS:
            loaders, stated = open_arrays(path, wanted)
            rate = fps or stated
            return {k: partial(self._array, load, k, rate) for k, load in loaders.items()}, None
        elif suffix in _VIDEOS:
            load = partial(read_video, path, fps, path.name)
        elif suffix == ".amc":
            load = partial(read_amc, path, fps, self._skeleton())
        elif suffix == ".bvh":
            load = partial(read_bvh, path, fps)
        else:
            raise ValueError(
                f"'{suffix}' is not among the known suffixes, {_KNOWN}. For a skeleton, read its "
                "AMC file. Open SLEAP, NWB and other pose files with the `movement` package, and "
                "pass the data set to `Clip.from_tracks`."
            )
        return {"": load}, load

    def finish(self, clip: Clip, key: str) -> Clip:
        name = f"{self.path.name}: {key}" if key else self.path.name
        return replace(clip, name=name, up=self.up or clip.up).reported()

    def _skeleton(self) -> Path | None:
        return None if self.skeleton is None else existing(self.skeleton, "skeleton")

    def _tracked(self, recording: Recording) -> Clip:
        return Clip.from_recording(recording, self.fps, self.min_confidence)

    def _objects(self, recording: Recording) -> tuple[_Parts, Callable[[], Clip]]:
        owned: dict[str, list] = {}
        for part in recording.sightings:
            if not np.isnan(part.positions).all():
                owned.setdefault(part.owner, []).append(part)
        parts = {
            owner: partial(self._tracked, recording._replace(sightings=sightings))
            for owner, sightings in owned.items()
        }
        return dict(parts), partial(self._tracked, recording)

    def _array(self, load: Callable[[], np.ndarray], key: str, fps: float | None) -> Clip:
        array = load()
        if array.dtype.kind not in "fiub" or not 2 <= array.ndim <= 4 or not array.size:
            raise ValueError(
                f"'{key or self.path.stem}' is {array.dtype} of shape {array.shape}, but a clip is "
                "(frames, points, 2 or 3) or (frames, height, width). Choose one with `name=`."
            )
        if array.ndim == 2 and array.shape[1] > 3:
            try:
                skeleton = self._skeleton() or find_skeleton(self.path)
            except ValueError as error:
                raise ValueError(
                    f"Its shape, {array.shape}, fits only AMC channels. {error} Tracks have "
                    "shape (frames, points, 2 or 3)."
                ) from None
            return from_channels(array, skeleton, fps)
        is_colour = array.ndim == 4 and array.dtype == np.uint8 and array.shape[-1] in (3, 4)
        if is_colour or (array.ndim == 3 and array.shape[-1] > 3):
            return from_pixels(array, fps)
        return self._tracked(from_array(array, None, None)._replace(fps=fps))


def _chosen(parts: _Parts, name: str | None) -> _Parts:
    """The part of that name, or else those whose path starts or ends with it."""
    if not parts:
        raise ValueError("It holds no clips.")
    if name is None:
        return parts
    name = str(name)
    found = [name] if name in parts else [key for key in parts if f"/{name}/" in f"/{key}/"]
    if not found:
        raise ValueError(f"`name` is '{name}', but it holds {listed(filter(None, parts))}.")
    return {key: parts[key] for key in found}


def _sources(path: Path) -> list[Path]:
    """A folder with images and no other motion file is one clip."""
    if not path.is_dir():
        return [path]
    children = sorted(path.iterdir(), key=lambda child: natural_order(child.name))
    children = [child for child in children if not child.name.startswith(".")]
    files = [child for child in children if child.is_file() and child.suffix.lower() in _KNOWN]
    folders = [child for child in children if child.is_dir() and not child.is_symlink()]
    below = [source for folder in folders for source in _sources(folder)]
    images = image_files(path)
    return [path] if len(images) > 1 and not below and set(files) <= set(images) else files + below
