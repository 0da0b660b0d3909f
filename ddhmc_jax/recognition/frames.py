"""How well each frame of a long recording matches each frame of a gallery."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import check_type
from ddhmc_jax._jax.compat import eval_context, real_dtype
from ddhmc_jax._jax.devices import on_cpu
from ddhmc_jax._padding import bucket, padded
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.features.dtw.rules import Rules
from ddhmc_jax.features.dtw.tile import block_costs
from ddhmc_jax.recognition.bank import Bank, feature_of
from ddhmc_jax.recognition.conform import conformed
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.pathways import Pathway
from ddhmc_jax.recognition.timing import interpolated

BLOCK = 64
MAX_FRAMES, MAX_PAIRS = 2**19, 2**35
_RATE, _FEWEST_STEPS = 10.0, 12
"""Frames are compared about this often a second, or as leaves a typical clip this many."""
_NATS_A_SECOND = 42.0
"""The evidence that a perfect match gives against an unknown action."""
_LENIENCY = 1.4
"""An unknown action's cost, over that of the gallery's poorer held-out matches: HDM05, CMU 86."""


class _Side(NamedTuple):
    rules: Rules
    weight: float
    recording: np.ndarray
    gallery: np.ndarray


class FrameCosts:
    """The costs of the built-in pathways that warp, at a common low rate.

    Attributes:
        times: The recording's frame at each step.
        lengths: The steps in each of the gallery's clips, whose frames lie end to end.
        features: By pathway, the recording's at each step.
    """

    def __init__(self, recording: Clip, gallery: Gallery, progress_bar: bool | None) -> None:
        check_type("gallery", gallery, Gallery)
        self.recording = recording = conformed("recording", recording, gallery.example)
        names = {"hes", "travel", "hog", *["shape"] * (len(recording.points) > 2)}
        names = names.difference(gallery.own_pathways)
        if not (banks := [bank for bank in gallery.banks if bank.pathway.name in names]):
            raise ValueError(f"`gallery` needs one of the pathways {sorted(names)}.")
        steps = np.array([len(feature) for feature in banks[0].features])
        stride = max(int(min(gallery.rate / _RATE, np.median(steps) / _FEWEST_STEPS)), 1)
        # Clips start at different frames of a stride, so that held-out matches pay for it too.
        kept = [np.arange(index % min(stride, n), n, stride) for index, n in enumerate(steps)]
        self.rate, self.lengths = gallery.rate / stride, np.array(list(map(len, kept)))
        self.times = np.arange(0, len(recording) - 1 + 1e-6, recording.fps / self.rate)
        if (total := self.lengths.sum()) > MAX_FRAMES or total * len(self.times) > MAX_PAIRS:
            raise ValueError(
                f"`recording` and `gallery` have {len(self.times):,} and {total:,} frames to "
                "compare, which is past the limit. Cut the recording, or keep fewer clips."
            )
        banks = [Bank(b.pathway, list(map(interpolated, b.features, kept))) for b in banks]
        calibration = gallery.calibrated(banks)
        self._unknown = _NATS_A_SECOND / max(self.rate, _RATE)
        weights = calibration.weights * self._unknown / (_LENIENCY * calibration.furthest_match)

        span = max(float(np.median(steps)) / gallery.rate * recording.fps, 2)
        ways = [bank.pathway for bank in banks]
        self.features = _features(recording, ways, gallery.rate, self.times, span, progress_bar)
        self._sides = []
        for bank, weight in zip(banks, weights, strict=True):
            rules = Rules(bank.pathway.distance, banded=False, free=True, asymmetric=True)
            series = (
                self.features[bank.pathway.name],
                padded(np.concatenate(bank.features), bucket(total)),
            )
            own, known = (rules.prepared("recording", s).astype(real_dtype()) for s in series)
            self._sides += [_Side(rules, float(weight), own, known)] * bool(weight)

    @property
    def clips(self) -> Int[np.ndarray, " frames"]:
        """Which clip each of the gallery's frames is in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def log_odds(self, start: int) -> Float[Array, "block padded_frames"]:
        """Of a match against an unknown action, for a block of steps. The last step repeats."""
        rules, weights, own, known = zip(*self._sides, strict=True)
        blocks = [padded(series[start : start + BLOCK], BLOCK) for series in own]
        with eval_context():
            return _log_odds(rules, self._unknown, weights, blocks, known)


def _features(
    recording: Clip,
    pathways: list[Pathway],
    rate: float,
    times: Float[np.ndarray, " steps"],
    span: float,
    progress_bar: bool | None,
) -> dict[str, Float[np.ndarray, "steps *frame"]]:
    """In pieces of about ``span`` frames, so that each has its own size and direction of travel."""
    count = max(int(len(recording) / span), 1)
    edges = np.linspace(0, len(recording) - 1, count + 1).astype(int)
    shares = np.split(times, times.searchsorted(edges[1:-1]))
    parts: dict[str, list[np.ndarray]] = {way.name: [] for way in pathways}
    for index in progress(range(count), "features", progress_bar):
        piece = recording[edges[index] : edges[index + 1] + 1]
        places = (shares[index] - edges[index]) * rate / recording.fps
        for way in pathways:
            parts[way.name].append(interpolated(feature_of(way, "recording", piece), places))
    return {name: np.concatenate(pieces) for name, pieces in parts.items()}


@on_cpu
@partial(jax.jit, static_argnums=0)
def _log_odds(
    rules: tuple[Rules, ...], unknown: Array, weights: tuple, blocks: list, known: tuple
) -> Array:
    for own, weight, block, frames in zip(rules, weights, blocks, known, strict=True):
        unknown -= weight * block_costs(own, frames[None], block[0])(block)[:, 0]
    return unknown
