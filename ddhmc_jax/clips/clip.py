"""One recording of motion, whatever its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Real

from ddhmc_jax._checks import as_finite, as_positive, check_choice, check_type
from ddhmc_jax._jax.compat import eval_context
from ddhmc_jax.clips.background import subtract_background
from ddhmc_jax.clips.datasets import from_array, from_dataset
from ddhmc_jax.clips.outline import Outline, as_masks, outline_of
from ddhmc_jax.clips.tables import from_data_frame
from ddhmc_jax.clips.tracks import (
    MIN_CONFIDENCE,
    UP_AXES,
    Recording,
    Tracks,
    assemble,
    listed,
    report_missing,
)


@dataclass(frozen=True, eq=False, repr=False)
class Clip:
    """Points that move, at a known frame rate. Make one with :func:`read` or a ``from_`` method.

    Positions are always finite. A point is missing where it is NaN, empty, below
    ``min_confidence`` or in a dropped frame. Between two sightings it moves in a straight line;
    before its first and after its last it stands still; one that is never seen is left out.
    ``missing`` and ``unseen`` record that, and a :class:`MissingDataWarning` reports it.

    ``clip[a:b]`` cuts frames, and :meth:`select` takes objects or points.

    Attributes:
        fps: Frames a second.
        up: The axis that points up, such as ``"+y"``, or ``"-y"`` in images. None if unknown.
        unit: The unit of the positions, if the source states it.
        angles: Unwrapped joint angles in degrees, of shape (frames, channels), or None.
        angle_names: Each channel's joint and axis.
        limbs: The channels of each limb.
        bones: Pairs of points that a skeleton joins.
        masks: Silhouettes, or None. Their ``positions`` are :func:`landmarks`.
        frames: Grey images, or None.
        name: Where the clip came from.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> clip = dd.Clip.from_tracks(np.zeros((50, 2, 3)), fps=25, points=["head", "tail"])
        >>> clip.select("head")[:10].positions.shape
        (10, 1, 3)
    """

    fps: float
    given_tracks: Tracks | None = None
    up: str | None = None
    unit: str | None = None
    angles: Float[np.ndarray, "frames channels"] | None = None
    angle_names: tuple[str, ...] = ()
    limbs: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    bones: tuple[tuple[str, str], ...] = ()
    masks: Bool[np.ndarray, "frames height width"] | None = None
    frames: Real[np.ndarray, "frames height width"] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if self.fps is None:
            raise ValueError("The source does not state its frame rate. Pass `fps=`.")
        object.__setattr__(self, "fps", as_positive("fps", self.fps))
        check_choice("up", self.up, (*UP_AXES, None))

    @classmethod
    def from_tracks(
        cls,
        positions: Any,
        fps: float | None = None,
        *,
        points: Sequence[str] | None = None,
        confidence: Any = None,
        axes: str | None = None,
        min_confidence: float = MIN_CONFIDENCE,
        up: str | None = None,
        unit: str | None = None,
    ) -> Self:
        """A clip from an array, a long or wide data frame, or a data set of ``movement``.

        Args:
            positions: An array has shape (frames, points, dims), (frames, dims) or
                (frames, objects, points, dims), with 2 or 3 dims and NaN where a point is missing.
            fps: Needed unless the source has times in seconds.
            points: Names for an array's points.
            confidence: An array's confidences, shaped like it but for the last axis.
            axes: Another order for an array, from ``frames``, ``objects``, ``points`` and one of
                ``xy``, ``xyz``, ``xyc`` and ``xyzc``, where c is a confidence.
            min_confidence: Points below it count as missing.
            up: The axis that points up.
            unit: The unit of length, such as ``"mm"``.
        """
        check_choice("up", up, (*UP_AXES, None))
        check_type("unit", "" if unit is None else unit, str)
        if hasattr(positions, "columns") or hasattr(positions, "coords"):
            if points is not None or confidence is not None or axes is not None:
                raise ValueError("`points`, `confidence` and `axes` are for arrays, not tables.")
            convert = from_dataset if hasattr(positions, "coords") else from_data_frame
            recording = convert(positions)
        else:
            recording = from_array(positions, points, confidence, axes)
        recording = recording._replace(up=up or recording.up, unit=unit or recording.unit)
        return cls.from_recording(recording, fps, min_confidence).reported()

    @classmethod
    def from_silhouettes(cls, masks: Any, fps: float | None = None, *, frames: Any = None) -> Self:
        """A clip from masks of shape (frames, height, width), and perhaps their grey images."""
        masks = np.array(as_masks(masks))
        if frames is not None:
            frames = np.array(as_finite("frames", frames, keep_type=True))
            if frames.shape != masks.shape:
                raise ValueError(f"`frames` must have shape {masks.shape}, not {frames.shape}.")
        return cls(fps, up="-y", unit="px", masks=masks, frames=frames).reported()  # pyright: ignore[reportArgumentType]

    @classmethod
    def from_recording(cls, recording: Recording, fps: Any, min_confidence: float) -> Self:
        least = as_positive("min_confidence", min_confidence, zero=True)
        rate: Any = recording.fps if fps is None else fps
        return cls(rate, assemble(recording.sightings, least), recording.up, recording.unit)

    @property
    def positions(self) -> Float[np.ndarray, "frames points dims"]:
        """Always float64. Grey frames alone have no points."""
        return self.tracks.positions

    @property
    def missing(self) -> Bool[np.ndarray, "frames points"]:
        """Which positions were filled in."""
        return self.tracks.missing

    @property
    def points(self) -> tuple[str, ...]:
        """Their names, as ``object/point`` where there are several objects."""
        return self.tracks.points

    @property
    def objects(self) -> tuple[str, ...]:
        return tuple(filter(None, dict.fromkeys(self.tracks.owners)))

    @property
    def unseen(self) -> tuple[str, ...]:
        """The points that the source names but never shows."""
        return self.tracks.unseen

    @property
    def start(self) -> int:
        """The source's number for the first frame."""
        return self.tracks.start

    @cached_property
    def outline(self) -> Outline:
        if self.masks is None:
            raise ValueError(f"{self} has no silhouettes. Make it with `Clip.from_silhouettes`.")
        with eval_context():
            return outline_of(self.masks)

    @cached_property
    def tracks(self) -> Tracks:
        if self.given_tracks is not None:
            return self.given_tracks
        if self.masks is None:
            return Tracks(np.zeros((len(self), 0, 2)), np.zeros((len(self), 0), bool), (), ())
        positions = np.asarray(self.outline.landmarks, float)[: len(self)]
        count, seen = positions.shape[1], np.asarray(self.outline.seen)[: len(self), None]
        names = tuple(map(str, range(count)))
        return Tracks(positions, np.repeat(~seen, count, axis=1), names, ("",) * count)

    def select(self, *names: str) -> Self:
        """The named objects or points, over the frames from their first sighting to their last."""
        tracks, columns = self.tracks, []
        for name in map(str, names):
            pairs = enumerate(zip(tracks.points, tracks.owners, strict=True))
            found = [index for index, pair in pairs if name in pair]
            if not found:
                raise ValueError(
                    f"`names` has '{name}', but the objects are {listed(self.objects)} and the "
                    f"points are {listed(self.points)}."
                )
            columns += found
        if not columns:
            raise ValueError("`names` is empty. Name at least one object or point.")
        owners = tuple(tracks.owners[index] for index in columns)
        prefix = f"{owners[0]}/" if len(set(owners)) == 1 else ""
        points = tuple(tracks.points[index].removeprefix(prefix) for index in columns)
        missing = tracks.missing[:, columns]
        chosen = Tracks(tracks.positions[:, columns], missing, points, owners, (), tracks.start)
        bones = tuple(bone for bone in self.bones if set(bone) <= set(points))
        seen = np.flatnonzero(~missing.all(1))
        span = slice(seen[0], seen[-1] + 1) if len(seen) else slice(None)
        return replace(self, given_tracks=chosen, bones=bones)[span]

    def silhouettes(self, background: Any = None) -> Self:
        """A clip of masks, from a fixed camera's video of one actor.

        Args:
            background: The scene without the actor, as a grey picture, a stack of them or a clip.
                By default it is the frames' median, which needs an actor who crosses the scene.

        Raises:
            ValueError: If the actor cannot be told from the background.
        """
        if self.masks is not None and background is None:
            return self
        if self.frames is None:
            raise ValueError(f"{self} has no grey frames. Read a video or a folder of images.")
        masks = subtract_background(self.frames, getattr(background, "frames", background))
        return type(self)(self.fps, up="-y", unit="px", masks=masks, name=self.name).reported()

    def reported(self) -> Self:
        """Warn of whatever was missing."""
        if self.given_tracks is not None:
            report_missing(self.name, self.missing, self.unseen)
        elif self.masks is not None:
            report_missing(self.name, np.logical_not(self.masks.any((1, 2))), ())
        return self

    def __getitem__(self, span: slice) -> Self:
        if not isinstance(span, slice):
            raise TypeError(f"A clip is cut by a slice of frames, such as [10:50], not {span!r}.")
        kept = range(len(self))[span]
        if not kept or kept.step < 0:
            raise ValueError(f"The slice must keep some of the {len(self)} frames, in order.")
        tracks = self.given_tracks
        if tracks is not None:
            cut = {"positions": tracks.positions[span], "missing": tracks.missing[span]}
            tracks = tracks._replace(**cut, start=tracks.start + kept.start)
        arrays = {name: getattr(self, name) for name in ("angles", "masks", "frames")}
        arrays = {name: array[span] for name, array in arrays.items() if array is not None}
        return replace(self, fps=self.fps / kept.step, given_tracks=tracks, **arrays)

    def __len__(self) -> int:
        images = self.frames if self.masks is None else self.masks
        return len(self.positions if images is None else images)

    def __repr__(self) -> str:
        facts = [f"{len(self)} frames at {self.fps:g} fps"]
        if self.given_tracks is not None:
            facts.append("{} points in {}-D".format(*self.positions.shape[1:]))
            facts += [f"{len(self.objects)} objects"] * (len(self.objects) > 1)
            facts += [f"{self.missing.mean():.1%} missing"] * bool(self.missing.any())
        facts += [name for name in ("angles", "masks") if getattr(self, name) is not None]
        facts += ["grey images"] * (self.frames is not None)
        return f"Clip({f'{self.name!r}: ' if self.name else ''}{', '.join(facts)})"
