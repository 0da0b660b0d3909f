"""ASF/AMC, BVH and C3D, against plain calculations and another reader."""

import itertools
import re
import sys

import c3d
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ddhmc_jax as dd
from tests.problems.data import data_folder, needs_data
from tests.problems.motion_files import amc_text, asf_text, bvh_text, plain_amc, plain_bvh

pytestmark = pytest.mark.filterwarnings("ignore::ddhmc_jax.MissingDataWarning")
ORDERS = ["".join(order) for order in itertools.permutations("XYZ")]


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def assert_bones(clip, expected):
    assert set(clip.points) == set(expected)
    np.testing.assert_allclose(
        clip.positions, np.stack([expected[name] for name in clip.points], 1), atol=1e-9
    )


@pytest.mark.parametrize("order", ORDERS)
def test_rotation_orders(saved, order):
    clip = dd.read(saved("a.bvh", bvh_text(order)))
    np.testing.assert_allclose(clip.positions[:, :3], plain_bvh(bvh_text(order)), atol=1e-9)
    assert (clip.fps, clip.points[1:]) == (120, ("Left Knee", "Head", "Left Knee_end"))
    assert not np.allclose(clip.positions[:, :3], plain_bvh(bvh_text(order[::-1])))

    saved("a.asf", asf_text(order))
    assert_bones(dd.read(saved("a.amc", amc_text()), 120), plain_amc(asf_text(order), amc_text()))


@needs_data
def test_real_skeletons():
    data = data_folder()
    for path in data.glob("formats/bvh/*"):
        expected = plain_bvh(path.read_text())
        np.testing.assert_allclose(
            dd.read(path).positions[:, : expected.shape[1]], expected, atol=1e-8
        )
    hdm = next(data.glob("hdm05/*/*.AMC"))
    for motion, skeleton in (
        (data / "formats/asf_amc/06_02.amc", data / "formats/asf_amc/06.asf"),
        (hdm, data / f"hdm05/{hdm.name[:6]}.asf"),
    ):
        clip = dd.read(motion, 120)
        assert_bones(clip, plain_amc(skeleton.read_text("latin-1"), motion.read_text("latin-1")))
        assert np.abs(np.diff(clip.angles, axis=0)).max() <= 180
        assert [len(clip.limbs[limb]) for limb in ("torso", "left arm", "right leg")] == [18, 12, 7]
    trial = dd.read(data / "cmu86/86_10.npy", 120)
    heights = {name: trial.select(name).positions[..., 1].mean() for name in ("head", "ltoes")}
    assert heights == pytest.approx({"head": 1.6, "ltoes": 0.05}, abs=0.15)


@needs_data
@pytest.mark.filterwarnings("ignore")
def test_real_c3d():
    for path in data_folder().glob("formats/c3d/*"):
        if path.stem == "rotations":
            with pytest.raises(dd.ReadError, match="rotations of segments"):
                dd.read(path)
            continue
        with path.open("rb") as file:
            points = np.array([frame[1] for frame in c3d.Reader(file).read_frames()])
        points = points[:, (points[..., 3] >= 0).any(0)]
        clip = dd.read(path)
        np.testing.assert_array_equal(clip.missing, points[..., 3] < 0)
        np.testing.assert_array_equal(clip.positions[~clip.missing], points[~clip.missing][:, :3])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scale", [-1.0, 0.1])
def test_c3d(tmp_path, scale):
    points = np.zeros((40, 2, 5), np.float32)
    points[..., :3] = np.arange(1, 41)[:, None, None] * [1, 2, 3]
    written = points.copy()
    written[5, 1] = 0, 0, 0, -1, -1
    writer = c3d.Writer(point_rate=60, point_scale=scale)
    writer.set_point_labels(["knee", "hip"])
    writer.add_frames([(frame, np.zeros((0, 0))) for frame in written])
    with (path := tmp_path / "a.c3d").open("wb") as file:
        writer.write(file)
    clip = dd.read(path)
    np.testing.assert_allclose(clip.positions, points[..., :3], atol=0.11)
    assert (clip.fps, clip.points, clip.missing.sum()) == (60, ("knee", "hip"), 1)
    for size in (0, 700, path.stat().st_size - 601):
        (cut := tmp_path / "cut.c3d").write_bytes(path.read_bytes()[:size])
        with pytest.raises(dd.ReadError, match=r"cut\.c3d.*cut short"):
            dd.read(cut)


def test_dropped_frames_and_wrapped_angles(saved):
    saved("a.asf", asf_text())
    frames = {1: 170, 2: 175, 5: -170}
    text = "".join(
        f"{n}\nroot {n} 0 0 0 0 0\nlfemur 0 0 0\nltibia {a}\n" for n, a in frames.items()
    )
    with pytest.warns(dd.MissingDataWarning, match="8 of 20"):
        clip = dd.read(saved("a.amc", text), 120)
    np.testing.assert_allclose(clip.angles[:, -1], [170, 175, 180, 185, 190])
    np.testing.assert_allclose(np.diff(clip.positions[:, 0, 0]), 0.0254 / 0.45)
    assert (clip.start, clip.angle_names[-1], clip.limbs["left leg"]) == (
        1,
        "ltibia.rx",
        (3, 4, 5, 6),
    )


def test_finding_the_skeleton(saved):
    motion = saved("06_02.amc", amc_text())
    other = saved("07.asf", asf_text("ZYX"))
    with pytest.raises(dd.ReadError, match=r"skeleton=.*07\.asf"):
        dd.read(motion, 120)
    assert_bones(dd.read(motion, 120, other), plain_amc(asf_text("ZYX"), amc_text()))
    saved("06.ASF", asf_text())
    assert_bones(dd.read(motion, 120), plain_amc(asf_text(), amc_text()))
    with pytest.raises(dd.ReadError, match="fps="):
        dd.read(motion)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.bvh", "", "line 1: The file is empty"),
        ("a.bvh", bvh_text()[:200], "line 10.*MOTION"),
        ("a.bvh", bvh_text()[:-30], "line 29: Expected 15"),
        ("a.bvh", bvh_text().replace("Frames: 6", "Frames: 7"), "line 29.*declares 7"),
        ("a.bvh", bvh_text().replace("CHANNELS 3", "CHANNELS 4"), "line 9"),
        ("a.amc", amc_text()[:-18], "line 23: Frame 6 has 0 rows for 'ltibia'"),
        ("a.amc", amc_text().replace("ltibia", "lwing"), "line 6: 'lwing'.*a.asf"),
        ("a.amc", amc_text().replace("ltibia", "ltibia 1"), "line 6: Expected 1"),
        ("a.amc", amc_text().replace("\n3\n", "\n1\n"), "line 11: Frame 1 is out of order"),
        ("a.asf", asf_text()[:300], "line 19.*inside"),
        ("a.asf", asf_text().replace("lfemur ltibia", ""), "line 22.*'ltibia'"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_damaged_files(saved, name, text, message):
    saved("a.asf", asf_text())
    paths = {"a.amc": saved("a.amc", amc_text()), name: saved(name, text)}
    with pytest.raises(dd.ReadError, match=f"{re.escape(name)}: {message}"):
        dd.read(paths[name.replace("asf", "amc")], 120)


def test_missing_extra(monkeypatch, saved):
    monkeypatch.setitem(sys.modules, "c3d.c3d", None)
    with pytest.raises(ImportError, match=r"pip install 'ddhmc-jax\[io\]'"):
        dd.read(saved("a.c3d", "x"))


LONG = "Run 4\nframe,id,x,y,confidence\n" + "".join(
    f"{n // 2},{n % 2},{n}.5,2,1\n" for n in range(8)
)
TIMED = 'time (s);"a_x";"a_y"\n' + "".join(f"0,{n};{n};1,25\n" for n in range(8))
ANIMALS = (
    "scorer,s,s,s\nindividuals,m,m,m\nbodyparts,a,a,a\ncoords,x,y,likelihood\n0,1,2,1\n1,2,3,1\n"
)
BOXES = "".join(f"{n},1,10,20,5,5,1,-1,-1,-1\n" for n in range(1, 6))
TEXTS = [("a.bvh", bvh_text(frames=2)), ("a.amc", amc_text(2)), ("a.asf", asf_text())]
TEXTS += [("a.csv", text) for text in (LONG, TIMED, ANIMALS, BOXES)]
SCRAPS = [*'{}\n ,;"#:-.\t\0é²', "nan", "1e999", "9" * 30, "0", "end", "begin", "JOINT x", "x", ""]


@pytest.mark.parametrize(("name", "text"), TEXTS, ids=range(len(TEXTS)))
@settings(derandomize=True, deadline=None, database=None)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 2000), st.integers(0, 40), st.sampled_from(SCRAPS)), max_size=3
    )
)
def test_any_damage_gives_a_clip_or_a_read_error(tmp_path_factory, name, text, edits):
    folder = tmp_path_factory.getbasetemp()
    for place, cut, scrap in edits:
        place %= len(text) + 1
        text = text[:place] + scrap + text[place + cut :]
    for file, content in {"a.asf": asf_text(), "a.amc": amc_text(2), name: text}.items():
        (folder / file).write_text(content, "utf-8")
    try:
        assert np.isfinite(dd.read(folder / name.replace("asf", "amc"), 30).positions).all()
    except dd.ReadError as error:
        assert re.search(r"a\.(bvh|amc|asf|csv): ", str(error))
