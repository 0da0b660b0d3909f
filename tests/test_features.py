"""Energies against closed forms, and silhouette features against plain versions."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ddhmc_jax as dd
from tests.problems import plain_features as plain
from tests.problems.walkers import walker

BODY = np.random.default_rng(0).normal(size=(30, 6, 3)).cumsum(0)
TURN = Rotation.from_euler("xyz", [0.4, 1.0, -2.0]).as_matrix()
SHEAR = np.array([[2, 1, 0], [0, 1, 0.5], [0.3, 0, 3]])


@pytest.mark.parametrize(("up", "sign"), [("+y", 1), ("-y", -1)])
def test_projectile(precision, up, sign):
    t = np.arange(41) / 20
    path = np.stack([3e5 + 3 * t, sign * (2 + 8 * t - 4.9 * t**2)], 1)
    options = {"masses": 2.0, "gravity": 9.8, "up": up}
    energy = dd.energies(path, 20, **options)
    assert energy.hamiltonian.dtype == precision
    np.testing.assert_allclose(energy.hamiltonian, 9 + 64 + 4 * 9.8, rtol=1e-5)
    np.testing.assert_allclose(energy.momenta[:, 0, 1], 2 * sign * (8 - 9.8 * t), atol=1e-3)
    exact = 2 * (73 - 4 * 9.8) - 4 * 8 * 9.8 * 2 + 2 * 9.8**2 * 8 / 3
    assert dd.action(path, 20, **options) == pytest.approx(exact, abs=0.2)
    assert np.ptp(dd.hes(path, 20, **options | {"up": f"{'+-'[sign > 0]}y"})) > 10


def test_long_input_in_blocks_is_the_same():
    positions = np.random.default_rng(0).normal(size=(4500, 90, 3)).cumsum(0)
    for smoothing in (0, 3):
        whole = jax.jit(lambda x, s=smoothing: dd.hes(x, 30, smoothing=s))(positions)
        np.testing.assert_allclose(dd.hes(positions, 30, smoothing=smoothing), whole, 0.01, 0.1)
    positions[4000, 5, 1] = np.nan
    with pytest.raises(ValueError, match=r"\(4000, 5, 1\)"):
        dd.hes(positions, 30)


def test_spring():
    length = 3 + 0.5 * np.cos(np.sqrt(4 * (1 / 1 + 1 / 3)) * np.arange(600) / 100)
    pair = length[:, None, None] * np.array([[0.75], [-0.25]]) * [0.6, 0.8]
    own = lambda frame: 2 * (jax.numpy.linalg.norm(frame[0] - frame[1]) - 3) ** 2  # noqa: E731
    for potential in (dd.springs([(0, 1)], 4.0, 3.0), own):
        total = dd.hes(pair, 100, masses=[1, 3], potential=potential, per_point=False)
        np.testing.assert_allclose(total, 0.5, rtol=1e-3)


def test_action_adds(float64):
    whole = dd.action(BODY, 10)
    assert dd.action(BODY[:, :2], 10) + dd.action(BODY[:, 2:], 10) == pytest.approx(whole)
    pieces = dd.action(BODY, 10, window=8, per_point=True)
    assert (pieces.shape, pieces.sum()) == ((4, 6), pytest.approx(whole))
    assert pieces[1, 0] == pytest.approx(np.trapezoid(dd.hes(BODY, 10)[8:17, 0], dx=0.1))


@pytest.mark.parametrize(
    ("by", "options", "ignored"),
    [
        (None, {}, {"shift", "turn"}),
        (None, {"gravity": 9.8, "up": "+z"}, set()),
        ("size", {}, {"shift", "turn", "scale"}),
        ("affine", {}, {"shift", "turn", "scale", "shear"}),
    ],
)
def test_invariances(float64, by, options, ignored):
    def signature(body):
        return dd.hes(dd.normalize(body, by) if by else body, 10, **options)

    views = {"shift": BODY + 5, "turn": BODY @ TURN, "scale": 3 * BODY, "shear": BODY @ SHEAR}
    assert {k for k, v in views.items() if np.allclose(signature(v), signature(BODY))} == ignored


def test_shape_distance(float64):
    line = np.linspace(0, 1, 6)[:, None] * [1, 2, 3]
    others = np.array(
        [*BODY[1:], BODY[0] * [1, 1, -1], 2 * BODY[0] @ TURN + 1, line, line * [1, 1, 0]]
    )
    for dims, upright in ((3, False), (3, True), (2, False)):
        for shape in (BODY[0, :, :dims], line[:, :dims]):
            expected = [plain.plain_angle(shape, other[:, :dims], upright) for other in others]
            found = dd.shape_distance(shape, others[..., :dims], upright=upright)
            np.testing.assert_allclose(found, expected, atol=2e-6)


def test_silhouette_features(precision):
    masks = walker()
    masks[3, 60:, 100:] = True
    outline = plain.plain_outline(masks)
    np.testing.assert_allclose(dd.landmarks(masks), outline[0], atol=1e-3)
    np.testing.assert_allclose(
        dd.hes(outline[0], 1, smoothing=1), plain.plain_kinetic(outline[0]), atol=1e-3
    )
    for found, expected in (
        (dd.gai, plain.plain_gai(outline)),
        (dd.gei, plain.plain_gei(masks, outline)),
    ):
        assert dd.gai_distance(found(255 * masks.astype(np.uint8)), expected) < 0.01
        assert dd.gai_distance(found(masks[..., ::-1]), expected) < 0.02
        assert dd.gai_distance(found(masks[..., ::-1], mirror=False), expected) > 0.1


@pytest.mark.parametrize("shape", [(1, 3, 5), (4, 9, 7), (3, 16, 32), (3, 20, 45)])
def test_pixels_at_a_frames_edges_stay_in_their_rows(shape):
    masks = np.random.default_rng(0).random(shape) < 0.6
    masks[:, 0, 0] = masks[:, -1, -1] = True
    for landmarks in (dd.landmarks, jax.jit(dd.landmarks)):
        np.testing.assert_allclose(landmarks(masks), plain.plain_outline(masks)[0], atol=1e-3)


def test_gait_cycle():
    for period in (14.0, 20.0, 27.0):
        assert dd.gait_cycle(walker(50, period)) == pytest.approx(period, abs=0.7)
    assert np.isnan(dd.gait_cycle(walker(swing=0, speed=0)))
    masks = walker(50, 20.0, arms=0)
    np.testing.assert_allclose(dd.gei(masks, whole_cycles=True), dd.gei(masks[:40]), atol=1e-6)


def test_motion_history():
    masks, history = walker(), np.zeros((64, 112))
    for changed in masks[1:] != masks[:-1]:
        history = np.where(changed, 7, np.maximum(history - 1, 0))
    np.testing.assert_array_equal(dd.mhi(masks, 7), history)
    np.testing.assert_array_equal(dd.mei(masks, 7), history > 0)


def test_hog():
    y, x = np.mgrid[:32, :32]
    ramps = np.array([x * np.cos(a) + y * np.sin(a) for a in np.radians([0, 40, 100, 220])])
    assert dd.hog(ramps).reshape(4, -1, 9).sum(1).argmax(1).tolist() == [0, 2, 5, 2]
    np.testing.assert_allclose(dd.hog(9 + 5 * ramps), dd.hog(ramps), atol=1e-3)
    masks, boxes = walker(2), np.tile([24.0, 4, 56, 56], (2, 1))
    moved = dd.hog(np.roll(masks, 9, 2), boxes=boxes + np.array([9, 0, 0, 0]))
    np.testing.assert_allclose(moved, dd.hog(masks, boxes=boxes), atol=1e-3)
    flipped = dd.hog(masks[..., ::-1], boxes=[[masks.shape[2] - 80, 4, 56, 56]] * 2)
    np.testing.assert_allclose(flipped, dd.hog(masks, boxes=boxes, mirror=True), atol=1e-3)


def test_transformations():
    masks = walker(12).astype(np.float32)
    masks[4] = 0
    broken = masks.copy()
    broken[2, 0, 0] = np.nan

    def features(masks):
        return dd.landmarks(masks), dd.gai(masks), dd.gei(masks), dd.mei(masks), dd.hog(masks)[2]

    together = jax.jit(jax.vmap(features))(np.array([masks, broken]))
    for (good, bad), expected in zip(together, features(masks), strict=True):
        np.testing.assert_allclose(good, expected, atol=1e-4)
        assert np.isnan(bad).all()

    by_mass, by_rate = jax.jit(jax.grad(lambda m, f: dd.action(BODY, f, masses=m), (0, 1)))(
        2.0, 5.0
    )
    np.testing.assert_allclose(
        [by_mass, by_rate], np.array([1, 0.4]) * dd.action(BODY, 5), rtol=1e-5
    )
    body = BODY.copy()
    body[7, 1] = np.nan
    assert np.isnan(jax.jit(dd.hes)(body, 10)[6:9, 1]).all()
    assert np.isnan(jax.jit(dd.shape_distance)(body[7], body[0]))


def test_new_lengths_compile_nothing(compilations):
    def features(masks):
        clip = dd.Clip.from_silhouettes(masks, 25)
        return (
            dd.hes(clip.positions, 25),
            dd.action(clip.positions, 25),
            dd.gai(clip),
            dd.gei(masks),
            dd.hog(masks),
        )

    features(walker(40))
    compilations.clear()
    features(walker(23))
    assert not compilations
