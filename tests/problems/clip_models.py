"""Models that pick clips, with their exact posteriors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import stats
from scipy.special import logsumexp, softmax

import ddhmc_jax as dd
from ddhmc_jax.recognition.sequence import SPEED_NOISE, TEMPO_SPREAD
from ddhmc_jax.recognition.timing import spaced
from tests.problems.galleries import chained, cuts, hdm05


class Choice(NamedTuple):
    """`events` gives a row for each draw, and `exact()` the probability of each column."""

    model: Callable
    query: Any
    gallery: dd.Gallery
    events: Callable
    exact: Callable


def sequence_posterior(model):
    """Each segment's clip, each boundary's place and the mean tempo, by a recursion."""
    log_tempos, parts = np.linspace(-1, 1, 81), []
    for log_tempo in log_tempos:
        speed = stats.norm(log_tempo + model.clip_log_speeds, SPEED_NOISE)
        terms = model.log_matches + speed.logpdf(model.log_speeds[..., None])
        terms += model.log_priors[1:, None, :, None]
        forward, backward = [model.log_priors[0]], [np.zeros(terms.shape[1])]
        for ahead, behind in zip(logsumexp(terms, 3), logsumexp(terms, 3)[::-1], strict=True):
            forward.append(logsumexp(forward[-1][:, None] + ahead, 0))
            backward.insert(0, logsumexp(behind + backward[0], 1))
        ends = np.array(forward)[:-1, :, None, None] + np.array(backward)[1:, None, :, None]
        parts.append(terms + ends + stats.norm(0, TEMPO_SPREAD).logpdf(log_tempo))
        parts[-1] = logsumexp(parts[-1], (1, 2)), logsumexp(parts[-1], (1, 3))[:-1]
    clips, places = map(np.array, zip(*parts, strict=True))
    tempo = softmax(logsumexp(clips[:, 0], 1)) @ np.exp(log_tempos)
    return softmax(logsumexp(clips, 0), 1), softmax(logsumexp(places, 0), 1), tempo


def as_choice(model, gallery):
    def events(draws):
        clips = np.asarray(draws["clip"])[..., None] == np.arange(len(gallery))
        places = np.asarray(draws["place"])[..., None] == np.arange(model.places.shape[1])
        return np.concatenate([a.reshape(*a.shape[:-2], -1) for a in (clips, places)], -1)

    def exact():
        return np.concatenate(sequence_posterior(model)[:2], axis=None)

    return Choice(model, model.queries, gallery, events, exact)


def ten_segments(size=2000):
    """Ten clips of one HDM05 actor, end to end, against stretches of the other actors' clips."""
    clips, labels, actors = hdm05()
    known, rng = actors != actors[0], np.random.default_rng(0)
    pieces, sources = cuts(clips[known], size, seed=0)
    gallery = dd.Gallery(pieces, labels[known][sources], actors[known][sources])
    chosen = rng.choice(np.flatnonzero(~known), 10, replace=False)
    guesses = np.cumsum([len(clip) for clip in clips[chosen]])[:-1] + rng.integers(-20, 20, 9)
    recording = chained(clips[chosen], labels[chosen])[0]
    return as_choice(dd.sequence_model(recording, gallery, guesses), gallery)


class CostlyModel(NamedTuple):
    """It warps the query onto the chosen stretch at each evaluation, at a finer step."""

    query: tuple
    frames: tuple
    places: np.ndarray
    weights: np.ndarray

    def energy(self, clip):
        places, costs = jnp.asarray(self.places)[clip], ("kendall_upright", "euclidean")
        distances = [
            dd.dtw(own, jnp.asarray(frames)[places], cost=cost, ends="free", steps="asymmetric")
            for own, frames, cost in zip(self.query, self.frames, costs, strict=True)
        ]
        return self.weights @ jnp.array(distances) / len(places)

    def __call__(self):
        clip = numpyro.sample("clip", dist.Categorical(logits=jnp.zeros(len(self.places))))
        precision = numpyro.sample("precision", dist.Gamma(400.0, 400.0))
        numpyro.factor("match", -precision * self.energy(clip))


def costly(size=20_000, steps=64):
    """The events are the recordings that the stretches were cut from."""
    clips, labels, actors = hdm05()
    known = actors != actors[0]
    pieces, sources = cuts(clips[known], size, seed=0)
    gallery = dd.Gallery(pieces, labels[known][sources], actors[known][sources], ["shape", "hes"])
    offsets = np.cumsum([0, *map(len, clips[known])]) - [*(c.start for c in clips[known]), 0]
    places = [
        offsets[source] + np.linspace(piece.start, piece.start + len(piece) - 1, steps).astype(int)
        for piece, source in zip(pieces, sources, strict=True)
    ]

    def described(clip):
        return clip.positions, np.sqrt(dd.hes(dd.normalize(clip.positions), clip.fps, smoothing=4))

    query = clips[~known][0]
    own = tuple(spaced(series, steps) for series in described(query))
    frames = tuple(map(np.concatenate, zip(*map(described, clips[known]), strict=True)))
    model = CostlyModel(own, frames, np.array(places), gallery.calibration.weights)

    def events(draws):
        return sources[np.asarray(draws["clip"])][..., None] == np.arange(known.sum())

    def exact():
        energies = np.asarray(jax.lax.map(model.energy, jnp.arange(size)), float)
        return np.bincount(sources, softmax(-400 * np.log1p(energies / 400)), known.sum())

    return Choice(model, query, gallery, events, exact)
