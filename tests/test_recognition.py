"""Galleries, the methods of recognition, and their scores."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import softmax

import ddhmc_jax as dd
from tests.problems.data import needs_data
from tests.problems.galleries import LIMBS, gesture, gestures, hdm05, weizmann
from tests.problems.walkers import walker

QUERY = gesture("wave", 99)


@pytest.fixture(scope="module")
def gallery():
    return gestures()


def test_the_posterior_is_the_product(gallery):
    energy = sum(gallery.distances(QUERY, name) / t for name, t in gallery.temperatures.items())
    np.testing.assert_allclose(jax.jit(lambda: gallery.distances(QUERY))(), energy, rtol=1e-5)
    result, shares = dd.recognize(QUERY, gallery), softmax(-np.asarray(energy, float))
    np.testing.assert_allclose(result.clip_probabilities, shares, atol=1e-5)
    assert result.probabilities["wave"] == pytest.approx(shares[1::3].sum())
    assert (result.label, result.is_match, result.ranking[0]) == ("wave", True, shares.argmax())
    assert not dd.recognize(gesture("sway", 99, tempo=3), gallery).is_match
    assert pickle.loads(pickle.dumps(gallery)).temperatures == gallery.temperatures


@pytest.mark.parametrize("method", ["ti", "pi", "wi", "algorithm2", "algorithm3"])
def test_ranking_methods(gallery, method):
    results = dd.recognize({action: gesture(action, 50) for action in LIMBS}, gallery, method)
    for action, result in results.items():
        assert (result.label, result.probabilities) == (action, None)
        assert sorted(result.ranking) == list(range(12))


@pytest.mark.parametrize("method", ["ddhmc_shape", "ddhmc_motion"])
def test_sampled_methods(gallery, method):
    exact, sampled = (
        dd.recognize(QUERY, gallery, m).clip_probabilities for m in ("posterior", method)
    )
    assert exact.max() < 0.9
    assert np.abs(sampled - exact).sum() / 2 < 0.02


def test_shortlist(gallery):
    whole, short = dd.recognize(QUERY, gallery), dd.recognize(QUERY, gallery, shortlist=5)
    kept = short.clip_probabilities > 0
    assert (kept.sum(), short.label, len(short.ranking)) == (5, "wave", 12)
    expected = whole.clip_probabilities[kept]
    np.testing.assert_allclose(short.clip_probabilities[kept], expected / expected.sum(), atol=1e-3)


def test_a_useless_pathway_does_no_harm():
    noise = dd.Pathway(
        "noise", lambda clip: np.sin(1e6 * clip.positions[0, 0, 0]), lambda a, b: abs(a - b)
    )
    plain, noisy = gestures(8), gestures(8, pathways=["shape", "hes", noise])
    assert noisy.calibration.trust[2] < 0.1 * noisy.calibration.trust.sum()
    assert dd.evaluate(noisy).log_loss < dd.evaluate(plain).log_loss + 0.01


def test_kde_weights_fall_with_distance(gallery):
    order = np.argsort(gallery.distances(QUERY, "hes"))
    assert np.all(np.diff(gallery.log_weights(QUERY, "hes", "kde")[order]) < 0)


def test_units_rates_axes_and_order_do_not_matter(gallery):
    expected = dd.recognize(QUERY, gallery).clip_probabilities
    turned = QUERY.positions[:, ::-1] @ [[0, -1, 0], [0, 0, 1], [-1, 0, 0]]
    other = dd.Clip.from_tracks(1000 * turned + 5e4, 30, points=list("EDCBA"), up="+z")
    np.testing.assert_allclose(dd.recognize(other, gallery).clip_probabilities, expected, atol=1e-3)
    faster = dd.recognize(gesture("wave", 99, fps=100), gallery)
    np.testing.assert_allclose(faster.clip_probabilities, expected, atol=0.03)


def test_small_and_repetitive_galleries(gallery):
    assert dd.recognize(QUERY, dd.Gallery([QUERY])).probabilities == {0: 1.0}
    one_class = dd.Gallery(gallery.clips[1::3], ["wave"] * 4)
    assert [dd.recognize(q, one_class).is_match for q in (QUERY, gesture("kick", 9))] == [
        True,
        False,
    ]
    doubled = dd.Gallery(gallery.clips, gallery.labels).extended(gallery.clips, gallery.labels)
    result = dd.recognize(QUERY, doubled)
    np.testing.assert_allclose(*result.clip_probabilities.reshape(2, 12), atol=1e-4)
    assert (result.label, result.is_match) == ("wave", True)
    twins = dd.recognize(QUERY, dd.Gallery([gallery.clips[0]] * 2, ["a", "b"]))
    assert twins.probabilities == pytest.approx({"a": 0.5, "b": 0.5})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: dd.Gallery([]), "`clips` is empty"),
        (lambda g: dd.Gallery([QUERY.positions]), "must be a Clip"),
        (lambda g: dd.Gallery([QUERY], ["a", "b"]), "`labels` must list 1 "),
        (lambda g: dd.Gallery([QUERY], [np.nan]), r"`labels\[0\]`"),
        (lambda g: dd.Gallery([QUERY], pathways=["gei"]), "'gei'.*no silhouettes"),
        (lambda g: dd.evaluate(dd.Gallery(g.clips, g.labels, g.labels)), "nothing to match"),
        (lambda g: dd.DDHMCMotion(print, QUERY, g, dense_mass=True), "NUTS's, drop them"),
        (lambda g: g.extended([QUERY]), "`labels` must be given for all"),
        (lambda g: dd.recognize(QUERY.select("a", "b", "c"), g), r"3 points.*\['d', 'e'\]"),
        (lambda g: dd.recognize(dd.Clip.from_tracks(QUERY.positions[..., :2], 30), g), "2-D"),
        (lambda g: dd.recognize(replace(QUERY, up=None), g), "up="),
        (lambda g: dd.recognize(QUERY[:1], g), "2 frames"),
        (lambda g: dd.recognize(dd.Clip.from_silhouettes(walker(4), 25), g), "masks"),
        (lambda g: dd.recognize(QUERY, g, "vote"), "`method`"),
        (lambda g: dd.recognize(QUERY, dd.Gallery(g.clips, pathways="hes"), "ti"), "form pathway"),
    ],
)
def test_errors(gallery, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(gallery)


def test_evaluation_leaves_groups_out(gallery):
    left_out = dd.evaluate(gallery).results[:3]
    rest = dd.Gallery(gallery.clips[3:], gallery.labels[3:], gallery.groups[3:])
    score = dd.evaluate(rest, gallery.clips[:3], ["nod", "wave", "nod"])
    for one, other in zip(left_out, score.results, strict=True):
        assert one.probabilities == pytest.approx(other.probabilities, rel=0.1)
    assert score.confusion.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert (score.match_curve[0], score.match_curve[-1]) == (pytest.approx(2 / 3), 1)


@needs_data
def test_weizmann():
    score = dd.evaluate(dd.Gallery(*weizmann()))
    assert (np.trace(score.confusion) >= 92, score.log_loss < 0.15) == (True, True)


@needs_data
def test_hdm05():
    assert dd.evaluate(dd.Gallery(*(column[::2] for column in hdm05()))).accuracy > 0.95
