"""The thesis's rules for joining a form and a motion pathway. Each ranks the clips, best first."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ddhmc_jax.recognition.weights import kde_log_weights

Distances = Float[np.ndarray, " clips"]
Ranking = Int[np.ndarray, " clips"]

_RESAMPLES = 200
_ALPHA = 0.05
_EVOLUTION_STEPS = 10
_LEAPFROG_STEP = 0.1
_DRAWS_A_CLIP = 10


def total_integration(form: Distances, motion: Distances, rng: np.random.Generator) -> Ranking:
    """Only clips in the top 5% of both pathways keep their product."""
    scores = _similarities(form, motion)
    survives = np.all(scores >= _thresholds(scores, [1 - _ALPHA], rng)[0], axis=0)
    return np.lexsort((form, -np.where(survives, scores.prod(0), 0)))


def partial_integration(form: Distances, motion: Distances, rng: np.random.Generator) -> Ranking:
    """The product, saturated where both pathways are in the same outer 2.5%."""
    scores = _similarities(form, motion)
    low, high = _thresholds(scores, [_ALPHA / 2, 1 - _ALPHA / 2], rng)
    joint = np.select([(scores > high).all(0), (scores < low).all(0)], [1, 0], scores.prod(0))
    return np.lexsort((form, -joint))


def weighted_integration(form: Distances, motion: Distances, rng: np.random.Generator) -> Ranking:
    """Form's score, raised where both pathways are nearest and zeroed where either is furthest."""
    scores = _similarities(form, motion)
    low, high = _thresholds(scores, [_ALPHA / 2, 1 - _ALPHA / 2], rng)
    joint = np.select([(scores > high).all(0), (scores < low).any(0)], [1, 0], scores[0])
    return np.lexsort((form, -joint))


def printed_shape(form: Distances, motion: Distances, rng: np.random.Generator) -> Ranking:
    """Algorithm 2, repaired so that it ends. It is no sampler: it only ever moves nearer."""
    accepted = rng.binomial(_EVOLUTION_STEPS, np.exp(-motion.clip(0)), (_DRAWS_A_CLIP, len(form)))
    draws = _proposed(form, rng)
    accepted = accepted[np.arange(len(draws)) % _DRAWS_A_CLIP, draws]
    passes = rng.random(len(draws)) * accepted > _EVOLUTION_STEPS - accepted
    return _descent(form, draws, np.where(passes, -np.inf, np.inf), np.zeros_like(form), rng)


def printed_motion(form: Distances, motion: Distances, rng: np.random.Generator) -> Ranking:
    """Algorithm 3, repaired: form is the position and motion the momentum, with U = q² / 2."""
    q, p = form, motion
    for _ in range(_EVOLUTION_STEPS):
        p = p - _LEAPFROG_STEP / 2 * q
        q = q + _LEAPFROG_STEP * p
        p = p - _LEAPFROG_STEP / 2 * q
    draws = _proposed(motion, rng)
    return _descent(motion, draws, np.log(rng.random(len(draws))), (q**2 + p**2) / 2, rng)


def _similarities(*distances: Distances) -> Float[np.ndarray, "2 clips"]:
    return np.array([(row.max() - row) / (np.ptp(row) or 1) for row in distances])


def _thresholds(scores: np.ndarray, levels: list[float], rng: np.random.Generator) -> np.ndarray:
    """Each pathway's quantiles, as means over bootstrap resamples."""
    picks = rng.integers(scores.shape[1], size=(_RESAMPLES, scores.shape[1]))
    return np.quantile(scores[:, picks], levels, axis=-1).mean(-1, keepdims=True)


def _proposed(distances: Distances, rng: np.random.Generator) -> Int[np.ndarray, " draws"]:
    shares = softmax(kde_log_weights(distances))
    return rng.choice(len(distances), _DRAWS_A_CLIP * len(distances), p=shares)


def _descent(
    distances: Distances,
    draws: Int[np.ndarray, " draws"],
    thresholds: Float[np.ndarray, " draws"],
    energies: Distances,
    rng: np.random.Generator,
) -> Ranking:
    """Clips rank by the steps that the chain spent on them, then by distance."""
    visits, here = np.zeros(len(distances)), distances.argmax()
    for clip, threshold, uniform in zip(draws, thresholds, rng.random(len(draws)), strict=True):
        is_nearer = uniform * distances[here] > distances[clip]
        if is_nearer and threshold < energies[here] - energies[clip]:
            here = clip
        visits[here] += 1
    visits[here] = np.inf
    return np.lexsort((distances, -visits))
