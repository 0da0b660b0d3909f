"""Each picture shows the numbers that it claims to, and users' text stays text."""

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import ddhmc_jax as dd
from tests.problems import stored
from tests.problems.galleries import gesture
from tests.problems.walkers import walker
from tests.test_saving import VERSION_1

ODD = ["_é/è", r"$\nothing$", "$5 or $6", "<b>", "a^b"]


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


def plain_text(ax):
    """Drawing would fail on the broken formula, were it read as one."""
    ax.figure.canvas.draw()
    return {text.get_text() for text in ax.figure.findobj(Text) if not text.get_parse_math()}


def test_modes():
    (mcmc := stored.mcmc(400, chain_method=dd.spread)).run(jax.random.key(0), stored.Y)
    masses, switches = dd.plot_modes(mcmc)
    heights = [bar.get_height() for bar in masses.patches]
    np.testing.assert_allclose(heights[:-1], dd.mode_summary(mcmc).table["mass"])
    assert sum(heights) == pytest.approx(1) and switches.images[0].get_array().shape[0] == 2


def test_clips():
    clip = dd.Clip.from_tracks(gesture("wave", 0).positions, 30, points=ODD, up="+y")
    energy, phase = dd.plot_hes(clip), dd.plot_phase(clip)
    np.testing.assert_allclose(energy.lines[1].get_ydata(), dd.hes(clip.positions, 30)[:, 1])
    np.testing.assert_allclose(phase.lines[1].get_xdata(), clip.positions[:, 1, 2], atol=1e-6)
    assert set(ODD) <= plain_text(energy) & plain_text(phase)
    np.testing.assert_allclose(dd.plot_poses(clip).lines[0].get_ydata(), clip.positions[0, :, 1])
    masks, given = walker(), pyplot.subplots(3)[1]
    assert list(dd.plot_templates(masks, ax=given)) == list(given)
    np.testing.assert_array_equal(given[1].images[0].get_array(), dd.gei(masks))


def test_an_alignment():
    a, b = np.arange(10.0).reshape(5, 2), np.arange(14.0).reshape(7, 2)
    ties = [line.get_xdata() for line in dd.plot_alignment(a, b).lines[:-2]]
    np.testing.assert_array_equal(ties, dd.dtw_path(a, b).path)


def test_a_saved_gallerys_labels():
    gallery = dd.load(VERSION_1 / "gallery.ddhmc")
    scores = dd.evaluate(gallery)
    distances, confusion = dd.plot_distances(gallery), dd.plot_confusion(scores)
    assert set(stored.LABELS) <= plain_text(distances) & plain_text(confusion)
    assert distances.images[0].get_array()[0, 1] == gallery.distance_matrix()[0, 3]
    curves = dd.plot_match_curves(dict.fromkeys(ODD, scores))
    np.testing.assert_array_equal(curves.lines[0].get_ydata(), scores.match_curve)
    assert set(ODD) <= plain_text(curves)


def test_spikes_and_segments():
    fit = dd.load(VERSION_1 / "fit.ddhmc")
    stems = dd.plot_spikes(fit, fit.reconstruction, fps=10)[1].collections[0].get_segments()
    np.testing.assert_allclose(
        [stem[1] for stem in stems], [(t / 10, u) for t, u in enumerate(fit.u) if u]
    )
    timeline = dd.plot_segments(dd.Segmentation(np.array([0, 1, 1, 0, 0]), 2.0), ODD)
    tops, edges, base = timeline.patches[0].get_data()
    assert (edges.tolist(), (tops < base).tolist()) == ([0, 0.5, 1.5, 2.5], [True, False, True])
    assert {f"true {name}" for name in ODD} <= plain_text(timeline)
