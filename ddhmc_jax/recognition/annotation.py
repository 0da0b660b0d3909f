"""What happened when in a long recording, and how sure that is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax._checks import as_flag
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.frames import FrameCosts
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.timeline import class_probabilities
from ddhmc_jax.recognition.timing import in_gaps, interpolated, listed_spans, runs


@dataclass(frozen=True, repr=False, eq=False)
class Annotation:
    """The result of :func:`annotate`.

    Attributes:
        classes: The gallery's classes, followed by None for an unknown action.
        probabilities: Of each of those, in each frame.
        fps: The recording's frame rate.
    """

    classes: tuple[Any, ...]
    probabilities: Float[np.ndarray, "frames classes"]
    fps: float

    @property
    def labels(self) -> np.ndarray:
        """Each frame's likeliest class, as an array of objects."""
        return np.fromiter(self.classes, object)[self.probabilities.argmax(1)]

    @property
    def segments(self) -> list[tuple[int, int, Any]]:
        """The first frame, the frame after the last, and the label of each."""
        return [(a, b, self.classes[code]) for a, b, code in runs(self.probabilities.argmax(1))]

    def __repr__(self) -> str:
        return f"Annotation({listed_spans(self.segments, self.fps)})"


def annotate(recording: Clip, gallery: Gallery, *, progress_bar: bool | None = None) -> Annotation:
    """Label each frame of a recording with one of a gallery's classes, or as unknown.

    The recording is taken as any number of the gallery's clips, each warped in time, with unknown
    actions between them. The probabilities sum exactly over every such reading. A stretch is
    unknown if it matches clearly worse than the gallery's own held-out clips do, or is missing.

    Args:
        recording: A clip of any length, with the gallery's points or with masks.
        gallery: Examples of each action. Without labels, each clip is its own class.
        progress_bar: By default, slow work shows one in terminals and notebooks.
    """
    costs = FrameCosts(recording, gallery, as_flag("progress_bar", progress_bar, True))
    return annotated(costs, gallery, progress_bar)


def annotated(costs: FrameCosts, gallery: Gallery, progress_bar: bool | None) -> Annotation:
    recording = costs.recording
    is_missing = in_gaps(recording.missing, recording.fps)[costs.times.round().astype(int)]
    found = class_probabilities(costs, gallery.class_codes, is_missing, progress_bar)
    by_frame = interpolated(found, np.arange(len(recording)) * costs.rate / recording.fps)
    return Annotation((*gallery.classes, None), by_frame, recording.fps)
