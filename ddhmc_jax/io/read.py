"""One call for every kind of motion file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ddhmc_jax._checks import as_positive, check_choice
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import (
    MIN_CONFIDENCE,
    UP_AXES,
    Recording,
    listed,
    natural_order,
    warn_missing,
)
from ddhmc_jax.io.formats import known_suffixes, open_source
from ddhmc_jax.io.images import IMAGE_SUFFIXES, image_files
from ddhmc_jax.io.poses import openpose_files
from ddhmc_jax.io.sources import PathLike, ReadError, Source, existing, naming
from ddhmc_jax.io.table import NoTracksError


def read(
    path: PathLike,
    fps: float | None = None,
    skeleton: PathLike | None = None,
    *,
    name: str | None = None,
    axes: str | None = None,
    up: str | None = None,
    min_confidence: float = MIN_CONFIDENCE,
) -> Clip:
    """Read motion capture, a track table, silhouettes or a video as a :class:`Clip`.

    The kinds are ASF/AMC, BVH, C3D and TRC; the exports of Vicon, OptiTrack and Qualisys; the
    files of DeepLabCut, SLEAP and OpenPose; long and wide tables, MOTChallenge and TrackMate among
    them; a folder of images; a video; and ``.npy``, ``.npz`` and ``.mat``.

    Args:
        path: The file, or a folder of images.
        fps: The frame rate. It is needed where the file states none, and overrides the file's.
        skeleton: The ASF file of an AMC file, if it does not lie beside it under a matching name.
        name: The object or clip to take from a file of several. Without it, several objects come
            as one clip in which each keeps its own points.
        axes: The axes of an array of tracks, as for :meth:`Clip.from_tracks`.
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
    reader = _Reader(existing(path), fps, skeleton, axes, up, min_confidence)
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
    axes: str | None = None,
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
        raise ValueError(f"`path` holds no motion files: {top}. It may hold {known_suffixes()}.")
    for source in progress(sources, "files", progress_bar):
        reader = _Reader(source, fps, skeleton, axes, up, min_confidence)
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
    axes: str | None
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
        found = open_source(Source(self.path, self.fps, self._skeleton(), wanted, self.axes))
        if isinstance(found, Recording):
            return self._objects(found)
        if isinstance(found, Clip):
            return {"": lambda: found}, lambda: found
        return {key: partial(self._loaded, load) for key, load in found.items()}, None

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

    def _loaded(self, load: Callable[[], Clip | Recording]) -> Clip:
        return self._tracked(found) if isinstance(found := load(), Recording) else found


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
    if not path.is_dir() or openpose_files(path):
        return [path]
    children = sorted(path.iterdir(), key=lambda child: natural_order(child.name))
    children = [child for child in children if not child.name.startswith(".")]
    known = set(known_suffixes()) - set(IMAGE_SUFFIXES) | {".tif", ".tiff"}
    files = [child for child in children if child.is_file() and child.suffix.lower() in known]
    folders = [child for child in children if child.is_dir() and not child.is_symlink()]
    below = [source for folder in folders for source in _sources(folder)]
    images = image_files(path)
    return [path] if len(images) > 1 and not below and set(files) <= set(images) else files + below
