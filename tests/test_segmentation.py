"""Labels for each frame, and classes from spike trains."""

import numpy as np
import numpyro
import pytest

import ddhmc_jax as dd
from ddhmc_jax.recognition.classifier import _GAP, _local_alignment
from tests.helpers import draws_of, sample
from tests.problems.data import needs_data
from tests.problems.galleries import cmu86, gesture, matched_share


def routine(actions=(0, 1, 2, 0, 1), seconds=8, fps=30):
    truth = np.repeat(actions, seconds * fps)
    t, rng = np.arange(len(truth))[:, None] / fps, np.random.default_rng(0)
    swings = np.array([[30, 3, 3], [3, 30, 3], [20, 3, 30]])[truth]
    return swings * np.sin(6 * t + np.arange(3)) + rng.normal(0, 0.1, swings.shape), truth


@pytest.mark.parametrize("method", ["partition", "lossy"])
def test_repeats_get_their_label_back(method):
    angles, truth = routine()
    found = dd.segment(angles, 30, method=method)
    assert matched_share(truth, found.labels) > (0.95 if method == "partition" else 0.8)
    assert found.labels[[120, 360]].tolist() == found.labels[[840, 1080]].tolist()


def test_units_rates_wraps_gaps_and_still_channels():
    angles, truth = routine()
    labels = dd.segment(angles, 30).labels
    np.testing.assert_array_equal(dd.segment(np.radians(angles), 30).labels, labels)
    np.testing.assert_array_equal(dd.segment(angles % 360, 30).labels, labels)
    assert np.mean(dd.segment(routine(fps=120)[0], 120).labels[::4] == truth) > 0.95
    angles = np.pad(angles, ((0, 0), (0, 1)))
    angles[100:103] = np.nan
    assert np.mean(dd.segment(angles, 30).labels == labels) > 0.99
    assert not dd.segment(angles[:5], 30).labels.any()


def test_one_action_stays_whole_and_a_gap_is_no_action():
    t = np.arange(1800)[:, None] / 30
    angles = (20 + 3 * np.sin(t / 5 + np.arange(3))) * np.sin(6 * t + np.arange(3))
    assert not dd.segment(angles, 30).labels.any()
    angles, truth = routine(seconds=14)
    angles[540:720] = np.nan
    assert np.mean(dd.segment(angles, 30).labels == truth) > 0.95


@needs_data
def test_real_trials():
    trials = [cmu86(trial) for trial in ("01", "09", "10")]
    assert np.mean([matched_share(t, dd.segment(clip).labels) for clip, t, _ in trials]) > 0.88


def test_local_alignment_against_the_recurrence():
    rng = np.random.default_rng(0)
    scores, a, b = rng.normal(size=(4, 4)), rng.integers(4, size=9), rng.integers(4, size=13)
    table = np.zeros((10, 14))
    for i, j in np.ndindex(9, 13):
        gapped = max(table[i, j + 1], table[i + 1, j]) - _GAP
        table[i + 1, j + 1] = max(0, table[i, j] + scores[a[i], b[j]], gapped)
    assert _local_alignment(scores, a[None], b[None, None])[0, 0] == pytest.approx(table.max())


def test_spike_trains_classify_and_drive_the_kernel():
    def wave(tempo, seed):
        return gesture("wave", seed, tempo=tempo)

    clips = [wave(tempo, seed) for seed in range(4) for tempo in (0.5, 2.5)]
    labels, queries = ["slow", "fast"] * 4, [wave(0.5, 8), wave(2.5, 9)]
    assert dd.SpikeClassifier(order=4).fit(clips, labels).predict(queries) == ["slow", "fast"]
    gallery = dd.Gallery(clips, labels, pathways=["spikes"])
    assert [found.label for found in dd.recognize(queries, gallery)] == ["slow", "fast"]

    def model():
        numpyro.sample(
            "clip", numpyro.distributions.Categorical(logits=-gallery.distances(queries[1]))
        )

    draws = draws_of(sample(dd.DDHMCMotion(model, queries[1], gallery), draws=20_000), "clip")
    exact = dd.recognize(queries[1], gallery).clip_probabilities
    assert np.abs(np.bincount(draws[0].astype(int), minlength=8) / 20_000 - exact).sum() < 0.04


def test_tracks_are_cut_by_speed_and_not_by_heading():
    rng, is_fast = np.random.default_rng(0), np.arange(1800) // 600 == 1
    heading = rng.normal(0, 0.05, 1800).cumsum()
    steps = (
        np.where(is_fast, 10, 1) * rng.lognormal(0, 0.2, 1800) * [np.cos(heading), np.sin(heading)]
    )
    labels = dd.segment(dd.Clip.from_tracks(steps.T.cumsum(0), fps=30)).labels
    assert np.mean(labels == is_fast) > 0.95
