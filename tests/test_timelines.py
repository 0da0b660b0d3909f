"""Long recordings: frames' labels, and the model of a sequence under the named kernels."""

from dataclasses import replace

import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist

import ddhmc_jax as dd
from ddhmc_jax.recognition import timeline
from ddhmc_jax.recognition.frames import BLOCK, FrameCosts
from tests.helpers import assert_mean, draws_of, sample
from tests.problems.clip_models import as_choice, sequence_posterior
from tests.problems.data import needs_data
from tests.problems.galleries import chained, gesture, gestures, hdm05

pytestmark = pytest.mark.filterwarnings("error::ddhmc_jax.SamplingWarning")


def routine(actions, tempo=1.0):
    clips = [gesture(action, 100 + seed, tempo=tempo) for seed, action in enumerate(actions)]
    return chained(clips, actions)


@pytest.fixture(scope="module")
def gallery():
    return gestures(14)


def test_the_recursion_against_dense_matrices(gallery, float64):
    recording = routine(["nod", "sway", "kick", "wave", "nod", "nod"])[0]
    costs = FrameCosts(recording, gallery, None)
    count, model = len(costs.times), timeline.transitions(costs.lengths, gallery.class_codes)
    odds = np.concatenate([costs.log_odds(start) for start in range(0, count, BLOCK)])[:count]
    likelihoods = np.pad(
        np.exp(odds.clip(timeline._WORST_STEP)), ((0, 0), (0, 1)), constant_values=1
    )
    steps = np.outer(model.exits, model.entries)
    steps += sum(np.diag(model.advances[k, k:], k) for k in range(3))
    forward, backward = [(model.exits > 0) * likelihoods[0]], [np.ones(len(steps))]
    for ahead, behind in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        forward.append(forward[-1] @ steps * ahead / forward[-1].sum())
        backward.insert(0, steps @ (behind * backward[0]) / backward[0].sum())
    exact = np.multiply(forward, backward)
    exact /= exact.sum(1, keepdims=True)
    by_class = exact[:, : len(costs.clips)] @ np.eye(3)[gallery.class_codes[costs.clips]]
    found = timeline.class_probabilities(costs, gallery.class_codes, np.zeros(count, bool), None)
    assert count > BLOCK
    np.testing.assert_allclose(found, np.c_[by_class, exact[:, -1]], atol=1e-9)


def test_known_unknown_and_missing_stretches(gallery):
    recording, truth = routine(["nod", "wave", "wave", "kick", "kick", "nod", "kick", "kick"])
    positions, truth = recording.positions.copy(), truth.astype(object)
    positions[46:138, 4, 1] += np.abs(np.sin(np.arange(92) / 2))
    positions[235:270], truth[46:138], truth[235:270] = np.nan, None, None
    with pytest.warns(dd.MissingDataWarning):
        recording = dd.Clip.from_tracks(positions, 30, points=recording.points, up="+y")
    found = dd.annotate(recording, gallery)
    assert np.mean(found.labels == truth) > 0.8 and set(found.labels[240:265]) == {None}
    assert [label for *_, label in found.segments[:3]] == ["nod", None, "kick"]
    assert found.classes == ("nod", "wave", "kick", None) and "None" in repr(found)
    np.testing.assert_allclose(found.probabilities.sum(1), 1)
    names = [tick.get_text() for tick in dd.plot_segments(found, truth).get_yticklabels()]
    assert {"unknown", "true unknown", "kick"} <= set(names)


def test_a_gallery_of_one_clip_and_a_recording_of_two_frames():
    recording, lone = routine(["wave", "kick", "kick", "kick"])[0], dd.Gallery([gesture("wave", 0)])
    assert dd.annotate(recording, lone).labels[[23, 115]].tolist() == [0, None]
    assert len(dd.annotate(recording[:2], lone).labels) == 2


def test_labels_that_say_nothing_still_give_probabilities(gallery):
    shuffled = dd.Gallery(gallery.clips[:6], list("aaabbb"))
    found = dd.annotate(routine(["wave"])[0], shuffled).probabilities
    np.testing.assert_allclose(found.sum(1), 1)


def test_a_segments_cost_is_its_best_warping_path(gallery):
    recording, plain = routine(["nod", "kick"])[0], dd.Gallery(gallery.clips[:6], pathways="hes")
    model, costs = dd.sequence_model(recording, plain, [46]), FrameCosts(recording, plain, None)
    [side], rule = costs._sides, {"cost": "euclidean", "ends": "free", "steps": "asymmetric"}
    own = side.recording[np.searchsorted(costs.times, model.places[1, 1]) :]
    known = np.split(side.gallery, np.cumsum(costs.lengths))[:-1]
    expected = -side.weight * np.asarray(dd.dtw_matrix([own], known, **rule))[0]
    found = model.log_matches[1, 1, 0]
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=0.02)


@pytest.mark.parametrize(
    ("kernel", "route"), [(dd.DDHMCShape, dd.sample), (dd.DDHMCMotion, sample)]
)
def test_the_named_kernels_against_the_exact_recursion(gallery, kernel, route):
    model = dd.sequence_model(routine(["nod", "kick", "wave"], tempo=1.1)[0], gallery)

    def extended():
        numpyro.sample("effort", dist.Normal(model()["tempo"], 0.1))

    run, problem = route(kernel(extended, model.queries, gallery)), as_choice(model, gallery)
    exact, events = problem.exact(), problem.events(run.get_samples(True))
    assert len(model.queries) == 3 and np.sum(exact > 0.05) > 6
    assert_mean(
        events[..., (exact > 0.05) & (exact < 0.95)], exact[(exact > 0.05) & (exact < 0.95)]
    )
    assert_mean(draws_of(run, "effort"), sequence_posterior(model)[2])
    np.testing.assert_allclose(np.median(draws_of(run, "boundary"), (0, 1)), [46, 92], atol=12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, g: dd.annotate(r.positions, g), "`recording` must be a Clip"),
        (lambda r, g: dd.annotate(replace(r, up=None), g), "up="),
        (lambda r, g: dd.annotate(r[:1], g), "2 frames"),
        (
            lambda r, g: dd.annotate(r, dd.Gallery(g.clips, g.labels, None, "statistics")),
            "needs one",
        ),
        (lambda r, g: dd.sequence_model(r, g, [50, 20]), "`boundaries` must rise"),
        (lambda r, g: dd.sequence_model(r, g, [500]), "inside the recording's 92"),
        (
            lambda r, g: dd.sample(dd.DDHMCMotion(dd.sequence_model(r, g, [46]), r, g)),
            "list 2 clips",
        ),
    ],
)
def test_errors(gallery, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(routine(["nod", "kick"])[0], gallery)


@needs_data
def test_a_real_recording():
    clips, labels, actors = hdm05()
    known = actors != actors[0]
    chosen = np.random.default_rng(7).choice(np.flatnonzero(~known), 30, replace=False)
    recording, truth = chained(clips[chosen], labels[chosen])
    found = dd.annotate(recording, dd.Gallery(clips[known], labels[known], actors[known]))
    assert np.mean(found.labels == truth) > 0.93
