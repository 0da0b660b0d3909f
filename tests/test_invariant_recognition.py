"""What must not change a match, what must, and what is no match at all."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import ddhmc_jax as dd
from ddhmc_jax.recognition.discriminant import Discriminant
from tests.problems.data import data_folder, needs_data
from tests.problems.galleries import POSE, bandai_namco, gesture, gestures, weizmann
from tests.problems.walkers import walker


def skeleton(tmp_path, place, heading, beat):
    """A root that is a fixed reference, and hips that carry the body."""
    moves, turns = "Xposition Yposition Zposition", "Zrotation Xrotation Yrotation"
    limbs = "".join(
        f"JOINT {name}\n{{\nOFFSET {offset}\nCHANNELS 3 {turns}\n"
        f"End Site\n{{\nOFFSET 0 -70 5\n}}\n}}\n"
        for name, offset in (("Arm", "20 50 0"), ("LeftLeg", "10 0 0"), ("RightLeg", "-10 0 0"))
    )
    joint = f"{{\nOFFSET 0 0 0\nCHANNELS 6 {moves} {turns}\n"
    rows = np.zeros((40, 21))
    rows[:, 6:12], rows[:, 12] = [place, 90, 0, 0, 0, heading], 40 * np.sin(beat * np.arange(40))
    text = f"HIERARCHY\nROOT Floor\n{joint}JOINT Hips\n{joint}{limbs}}}\n}}\n"
    text += "MOTION\nFrames: 40\nFrame Time: 0.04\n" + "\n".join(
        " ".join(map(str, r)) for r in rows
    )
    (tmp_path / "a.bvh").write_text(text)
    return dd.read(tmp_path / "a.bvh")


def assert_same_distances(gallery, first, second):
    for way in gallery.pathways:
        pair = (gallery.distances(query, way.name) for query in (first, second))
        np.testing.assert_allclose(*pair, rtol=0.005, atol=1e-4)


def test_a_skeletons_reference_is_no_part_of_its_shape(tmp_path):
    clips = [skeleton(tmp_path, 0, 0, beat) for beat in (0.2, 0.22, 0.5, 0.55)]
    here, there = skeleton(tmp_path, 0, 0, 0.3), skeleton(tmp_path, 300, 70, 0.3)
    assert_same_distances(dd.Gallery(clips, list("aabb")), here, there)
    np.testing.assert_allclose(dd.segment(here).labels, dd.segment(there).labels)


@pytest.mark.parametrize("up", ["+y", None])
@pytest.mark.parametrize("marker", [[0, 0, 0], [9, 1, 4]])
def test_place_and_heading_change_nothing_beside_a_fixed_marker(marker, up):
    def placed(clip, offset, turn=(0, 0, 0)):
        body = clip.positions @ Rotation.from_rotvec(turn).as_matrix() + offset
        return dd.Clip.from_tracks(np.insert(body, 2, marker, axis=1), 30, up=up)

    source, query = gestures(3), gesture("kick", 50)
    clips = [placed(clip, [index * any(marker), 0, 0]) for index, clip in enumerate(source.clips)]
    there = placed(query, [3, 0, -3], [0, 2, 0] if up else [1, 2, -1])
    assert_same_distances(dd.Gallery(clips, source.labels), placed(query, 0), there)


def test_left_and_right_turns_are_told_apart():
    def circling(sense, seed):
        rng, t = np.random.default_rng(seed), np.arange(60) / 30
        turns = Rotation.from_rotvec(np.outer(sense * t + rng.uniform(0, 6), [0, 1, 0])).as_matrix()
        body = (POSE + rng.normal(0, 0.02, POSE.shape)) @ turns
        return dd.Clip.from_tracks(body + turns[:, 2:].cumsum(0) / 30, 30, up="+y")

    gallery = dd.Gallery([circling(sense, seed) for seed, sense in enumerate((1, -1))])
    assert [dd.recognize(circling(s, 9 + k), gallery).label for k, s in enumerate((1, -1))] == [
        0,
        1,
    ]
    assert np.ptp(gallery.distances(circling(1, 9), "travel")) > 1


@pytest.mark.quick
def test_the_discriminant_against_its_formula():
    rng, classes = np.random.default_rng(0), np.arange(12) % 3 * 2
    x, queries = rng.normal(size=(12, 20)), rng.normal(size=(4, 20))
    x, queries = ((rows - x.mean(0)) / x.std(0) for rows in (x, queries))
    means = np.array([x[classes == k].mean(0) for k in classes])
    within = (x - means).T @ (x - means)
    ridge, gaps = 0.1 * np.trace(within) / 20, queries[:, None] - means
    exact = np.einsum("qci,ij,qcj->qc", gaps, np.linalg.inv(within / ridge + np.eye(20)), gaps)
    found = Discriminant(x, classes).distances(queries, classes)
    np.testing.assert_allclose(found, exact / 20 / 1.02**2, rtol=1e-6)


def test_a_learned_pathway_earns_no_trust_from_random_labels():
    rng = np.random.default_rng(0)
    noise = dd.Pathway("noise", lambda _: rng.normal(size=200), "learned")
    gallery = gestures(8, pathways=[noise])
    assert dd.evaluate(gallery).log_loss > 0.9
    with pytest.raises(ValueError, match="needs `labels`"):
        dd.Gallery(gallery.clips, pathways=[noise])


def test_unknown_actions_are_turned_away():
    known = gestures(6)
    kept = np.array(known.labels) != "kick"
    two = dd.Gallery(np.fromiter(known.clips, object)[kept], np.array(known.labels)[kept])
    for gallery in (two, dd.Gallery([gesture("wave", 0)])):
        found = dd.recognize([gesture(a, s) for a in ("wave", "kick") for s in (70, 71)], gallery)
        assert [one.is_match for one in found] == [True, True, False, False]


def filmed(masks):
    rng = np.random.default_rng(0)
    scene = 150 + 40 * np.sin(np.arange(masks.shape[2]) / 9) + np.zeros(masks.shape[1:])
    flicker = rng.normal(0, 2, (len(masks), 1, 1)) + rng.normal(0, 1.5, masks.shape)
    return dd.Clip(25, up="-y", frames=np.uint8(np.where(masks, 30, scene) + flicker)), scene


def test_silhouettes_and_their_refusals():
    for speed in (2.0, 0.0):
        video, scene = filmed(masks := walker(speed=speed))
        found = video.silhouettes(None if speed else scene).masks
        assert np.sum(found & masks) / np.sum(found | masks) > 0.9
    with pytest.raises(ValueError, match=r"stays in one place.*`background=`"):
        video.silhouettes()
    with pytest.raises(ValueError, match="Nothing stands out"):
        filmed(0 * masks)[0].silhouettes()
    with pytest.raises(ValueError, match="camera must be fixed"):
        video.silhouettes(np.roll(scene, 25, 1))
    with pytest.raises(ValueError, match=r"shape \(64, 112\)"):
        video.silhouettes(scene.T)


@needs_data
def test_a_video_is_recognised_from_its_pixels():
    clips, labels, actors = weizmann()
    gallery = dd.Gallery(
        *(column[np.isin(actors, ["daria", "eli"])] for column in (clips, labels, actors))
    )
    video = dd.read(data_folder() / "weizmann/ido_walk.avi")
    assert dd.recognize(video.silhouettes(), gallery).label == "walk"


@needs_data
def test_styles_of_bandai_namco():
    clips, contents, styles = bandai_namco()
    assert np.trace(dd.evaluate(dd.Gallery(clips, styles, contents)).confusion) >= 112
