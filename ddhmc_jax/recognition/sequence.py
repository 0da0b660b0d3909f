"""A ready NumPyro model: a recording as a sequence of a gallery's clips, at one tempo."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float, Int
from numpyro import distributions as dist

from ddhmc_jax._checks import as_numbers, as_positive
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.annotation import annotated
from ddhmc_jax.recognition.frames import BLOCK, FrameCosts
from ddhmc_jax.recognition.gallery import Gallery

MAX_TABLE = 2**26
TEMPO_SPREAD, SPEED_NOISE = 0.25, 0.25
_SHORTEST_STEPS = 3
_STILL = 0.02
_RULED_OUT = -1e4
"""NumPyro refuses a logit of minus infinity."""


@dataclass(frozen=True, repr=False, eq=False)
class SequenceModel:
    """The result of :func:`sequence_model`. Calling it samples its sites, and returns them by name.

    Attributes:
        queries: The recording, cut at the first guesses of the boundaries, for the named kernels.
        places: The frames at which each boundary may lie. The first and last rows are the ends.
        log_priors: Of those places.
        log_matches: By segment, start, end and clip, the log odds of the best warping path.
        log_speeds: By segment, start and end, the log of the recording's mean speed.
        clip_log_speeds: The same for each of the gallery's clips.
    """

    queries: tuple[Clip, ...]
    places: Int[np.ndarray, "segments+1 places"]
    log_priors: Float[np.ndarray, "segments+1 places"]
    log_matches: Float[np.ndarray, "segments places places clips"]
    log_speeds: Float[np.ndarray, "segments places places"]
    clip_log_speeds: Float[np.ndarray, " clips"]

    def __call__(self) -> dict[str, Any]:
        count, width, _, clips = self.log_matches.shape
        tempo: Any = numpyro.sample("tempo", dist.LogNormal(0.0, TEMPO_SPREAD))
        places, segments = jnp.full(count + 1, width // 2), np.arange(count)
        if count > 1:
            with numpyro.plate("gap", count - 1):
                place = numpyro.sample(
                    "place", dist.CategoricalLogits(jnp.asarray(self.log_priors[1:-1]))
                )
            places = places.at[1:-1].set(place)
        boundary = jnp.asarray(self.places)[segments[1:], places[1:-1]]
        ends = segments, places[:-1], places[1:]
        with numpyro.plate("segment", count):
            clip = numpyro.sample("clip", dist.CategoricalLogits(jnp.zeros(clips)))
            numpyro.factor("match", jnp.asarray(self.log_matches)[*ends, clip])
            speed = dist.Normal(
                jnp.log(tempo) + jnp.asarray(self.clip_log_speeds)[clip], SPEED_NOISE
            )
            numpyro.factor("speed", speed.log_prob(jnp.asarray(self.log_speeds)[ends]))
        return {
            "clip": clip,
            "boundary": numpyro.deterministic("boundary", boundary),
            "tempo": tempo,
        }

    def __repr__(self) -> str:
        return f"SequenceModel({len(self.queries)} segments, {len(self.clip_log_speeds)} clips)"


def sequence_model(
    recording: Clip, gallery: Gallery, boundaries: Sequence[int] | None = None, reach: float = 0.4
) -> SequenceModel:
    """A NumPyro model, with no arguments, of which clip each segment of a recording repeats.

    Its sites are ``clip``, an index for each segment; ``boundary``, the frame at which each later
    segment starts; and ``tempo``, how many times faster than the clips all the segments move:

        log speed(segment) ~ Normal(log tempo + log speed(clip), 0.25)

    Each segment also pays the cost of its best warping path through its clip. To extend the
    model, call it inside your own. Pass its ``queries`` to :class:`DDHMCMotion` or
    :class:`DDHMCShape`.

    Args:
        recording: A clip with the gallery's points, or with masks.
        gallery: The clips to choose from. It needs the ``"hes"`` pathway.
        boundaries: First guesses, as frames. By default they are those that :func:`annotate` finds.
        reach: How many seconds each boundary may lie from its guess.
    """
    reach, costs = as_positive("reach", reach, zero=True), FrameCosts(recording, gallery, None)
    if "hes" not in costs.features:
        raise ValueError("`gallery` needs the 'hes' pathway, for the tempo.")
    edges = _edges(costs, gallery, boundaries)
    reach = min(round(reach * costs.rate), np.diff(edges).max())
    offsets = np.arange(-reach, reach + 1)
    if (len(edges) - 1) * len(offsets) ** 2 * len(gallery) > MAX_TABLE:
        raise ValueError("The model would be too large. Cut `recording`, or lower `reach`.")
    # Neighbouring boundaries cannot meet, and the recording's ends stay.
    room = (np.diff(edges) - 1) // 2
    lowest, highest = -np.r_[0, room[:-1], 0][:, None], np.r_[0, room[1:], 0][:, None]
    steps = edges[:, None] + offsets.clip(lowest, highest)
    frames = np.append(costs.times.round().astype(int), len(recording))
    totals = np.append(0, np.cumsum(costs.features["hes"].mean(1)))
    starts, ends = steps[:-1, :, None], steps[1:, None]
    speeds = np.array(
        [feature.mean() for feature in gallery.banks[gallery.index_of("hes")].features]
    )
    return SequenceModel(
        queries=tuple(
            recording[min(a, len(recording) - 2) : b + 1]
            for a, b in pairwise(frames[edges].tolist())
        ),
        places=frames[steps],
        log_priors=np.where(steps == edges[:, None] + offsets, 0.0, _RULED_OUT),
        log_matches=np.array([_best_paths(costs, *pair) for pair in pairwise(steps)]),
        log_speeds=np.log((totals[ends] - totals[starts]) / (ends - starts) + _STILL),
        clip_log_speeds=np.log(speeds + _STILL),
    )


def _edges(costs: FrameCosts, gallery: Gallery, boundaries: Any) -> Int[np.ndarray, " segments+1"]:
    """In steps, with both ends."""
    count, step = len(costs.times), costs.recording.fps / costs.rate
    if boundaries is None:
        edges = [0]
        for start, *_ in annotated(costs, gallery, None).segments:
            if edges[-1] + _SHORTEST_STEPS <= round(start / step) <= count - _SHORTEST_STEPS:
                edges.append(round(start / step))
        return np.array([*edges, count])
    frames = np.ravel(as_numbers("boundaries", boundaries))
    edges = np.r_[0, np.round(frames / step), count]
    if not np.all(np.diff(edges) > 0):
        raise ValueError(
            f"`boundaries` must rise inside the recording's {len(costs.recording)} frames, "
            f"at least {step:.0f} from each other and from its ends."
        )
    return edges.astype(int)


def _best_paths(
    costs: FrameCosts, starts: Int[np.ndarray, " places"], ends: Int[np.ndarray, " places"]
) -> Float[np.ndarray, "places places clips"]:
    """Subsequence DTW from each start at once, read off at each end."""
    clips, firsts = costs.clips, np.cumsum(costs.lengths) - costs.lengths
    barriers = [np.where(clips[k:] == clips[:-k], 0, -np.inf) for k in (1, 2)]
    totals, found = (
        np.zeros((len(starts), len(clips))),
        np.zeros((len(starts), len(ends), len(firsts))),
    )
    for first in range(starts[0], ends[-1], BLOCK):
        block = np.asarray(costs.log_odds(first))[: ends[-1] - first, : len(clips)]
        for step, odds in enumerate(block, first):
            best = totals.copy()
            for k, barrier in enumerate(barriers, 1):
                np.maximum(best[:, k:], totals[:, :-k] + barrier, out=best[:, k:])
            totals = (best + odds) * (starts <= step)[:, None]
            if step + 1 >= ends[0]:
                found[:, ends == step + 1] = np.maximum.reduceat(totals, firsts, axis=1)[:, None]
    return found - found.max()
