"""Track tables, data frames, data sets, and the rule for missing points."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ddhmc_jax as dd
from tests.problems.data import data_folder, needs_data

pytestmark = pytest.mark.filterwarnings("ignore::ddhmc_jax.MissingDataWarning")

POSITIONS = np.random.default_rng(0).uniform(0, 900, (5, 2, 2)).round(2)
NAMES = ("Ana", "Zoé")
LONG = pd.DataFrame(
    [(frame, NAMES[k], *POSITIONS[frame, k]) for frame in range(5) for k in range(2)],
    columns=["frame", "id", "x", "y"],
)
WIDE = pd.DataFrame(
    POSITIONS.reshape(5, 4), columns=[f"{name}_{axis}" for name in NAMES for axis in "xy"]
).reset_index(names="frame")


def text(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


SAVED_AS = {
    "plain": lambda t: text(t).encode(),
    "semicolons": lambda t: text(t, sep=";", decimal=",").encode(),
    "quoted commas": lambda t: text(t, decimal=",").encode(),
    "tabs": lambda t: text(t, sep="\t").encode(),
    "spaces": lambda t: text(t, sep=" ").replace(" ", "   ").encode(),
    "padded": lambda t: text(t).replace(",", ", ").encode(),
    "mark": lambda t: text(t).encode("utf-8-sig"),
    "windows": lambda t: text(t).replace("\n", "\r\n").encode("cp1252"),
    "excel unicode": lambda t: text(t, sep="\t").encode("utf-16"),
    "capitals": lambda t: text(t.rename(columns=str.upper)).encode(),
    "reordered": lambda t: text(t[t.columns[::-1]]).encode(),
    "extra": lambda t: text(t.assign(note="a, b", score=0, Ana_vx=1, Ana_vy=1)).encode(),
    "empty rows": lambda t: text(t).replace("\n", "\n\n,,,\n").encode(),
    "title": lambda t: ("Tracks, x, y\nSaved in 2024\n\n" + text(t)).encode(),
    "near title": lambda t: ("Tracks, x, y\n" + text(t)).encode(),
    "unsorted": lambda t: text(t.iloc[::-1]).encode(),
    "index": lambda t: t.to_csv().encode(),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, fps=25, **options):
        (tmp_path / "a.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return dd.read(tmp_path / "a.csv", fps, **options)

    return save_and_read


@pytest.mark.parametrize("table", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_however_it_is_saved(read, table, way):
    clip = read(SAVED_AS[way](table))
    np.testing.assert_allclose(clip.positions, POSITIONS)
    assert [name.title() for name in clip.points] == list(NAMES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: The file is empty"),
        ("frame,x,y\n", "line 1.*no rows"),
        ("1,2\n3,4\n", "line 1: No header"),
        ("frame,x,y\n0,1,2\n\n1,3", "line 4 has 2 cells"),
        ("frame,x,y\n0,1,2\n1,1,5,2,5\n", "line 3 has 5 cells"),
        ("frame,x,y\n0,1,2\n1,oops,2\n", "line 3 has 'oops'"),
        ("frame,x,y\n0,1,2\ninf,1,2\n", "line 3 has an infinite"),
        ("frame,nose_x,nose_y,tail_x,tial_y\n0,1,2,3,4\n", "'tail_x' has no partner"),
        ("frame,x,y\n0,1,2\n0,3,4\n", "line 3 repeats a frame"),
        ("frame,x,y\n0,1,2\n0.5,3,4\n", "line 3.*whole number"),
        ("frame,x,y\n0,1,2\n,3,4\n", "line 3.*no frame"),
        ("frame;x;y\n0;998;2\n1;1,002;2\n", "line 3 has '1,002'.*thousands"),
        ("frame,x,X,y\n0,1,2,3\n", "line 1: Columns 2 and 3"),
        ("frame,x,y\n0,1,2\n9000000000,3,4\n", "line 3 leaps to frame"),
        ("t,x,y\n0,1,1\n1,1,1\n2,1,1\n3,1,1\n4,1,1\n4.1,1,1\n", "not evenly spaced"),
        ("1,-1,5,5,9,9,0.9,-1,-1,-1\n", "line 1.*detections"),
    ],
)
def test_bad_tables(read, content, message):
    with pytest.raises(dd.ReadError, match=rf"a\.csv: .*{message}"):
        read(content)


def test_frame_rate_is_never_guessed(read):
    def timed(header, times):
        return f"{header},x,y\n" + "".join(f"{time},{time},0\n" for time in times)

    clip = read(timed("time", [0, 0.0333, 0.0667, 0.1333, 0.1667]), None)
    assert (clip.fps, clip.missing[:, 0].tolist()) == (30, [0, 0, 0, 1, 0, 0])
    assert read(timed("Time (ms)", [0, 40, 80]), None).fps == 25
    for header in ("t", "frame"):
        with pytest.raises(dd.ReadError, match="fps="):
            read(timed(header, [0, 40, 80]), None)


def test_the_rule_for_missing_points(read):
    content = (
        "frame,track,x,y,likelihood\n"
        "0,a,0,0,1\n1,a,,,1\n2,a,500,500,0.01\n4,a,4,8,1\n"
        "2,b,7,7,1\n3,b,8,7,1\n0,c,NaN,NaN,1\n3,,1,1,1\n"
    )
    with pytest.warns(dd.MissingDataWarning, match=r"6 of 10.*\['c'\]") as caught:
        clip = read(content)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(clip.positions[:, 0], np.arange(5)[:, None] * [1, 2])
    np.testing.assert_allclose(clip.positions[:, 1, 0], [7, 7, 7, 8, 8])
    assert (clip.objects, clip.unseen) == (("a", "b"), ("c",))
    for late in (clip.select("b"), read(content, name="b")):
        assert (late.start, len(late), late.missing.any()) == (2, 2, False)
    assert read(content, min_confidence=0).positions[2, 0, 0] == 500
    with pytest.raises(dd.ReadError, match=r"'z'.*\['a', 'b'\]"):
        read(content, name="z")


def test_animals_with_different_points(read):
    owners, parts = ("m1", "m1", "m2", "single"), ("nose", "tail", "nose", "corner")
    columns = pd.MultiIndex.from_tuples(
        [
            ("s", *pair, axis)
            for pair in zip(owners, parts, strict=True)
            for axis in ("x", "y", "likelihood")
        ],
        names=["scorer", "individuals", "bodyparts", "coords"],
    )
    table = pd.DataFrame(np.arange(1.0, 37).reshape(3, 12), columns=columns)
    expected = table.to_numpy(copy=True).reshape(3, 4, 3)[..., :2]
    table.iloc[1, :2] = np.nan
    for clip in (read(table.to_csv()), dd.Clip.from_tracks(table, 25)):
        np.testing.assert_allclose(clip.positions, expected)
        assert clip.points == ("m1/nose", "m1/tail", "m2/nose", "single/corner")
        assert (clip.select("m1").points, clip.missing.sum(), clip.up) == (parts[:2], 1, "-y")


def test_data_frames_arrays_and_data_sets():
    dataset = xr.Dataset(
        {"position": (("time", "space", "keypoints"), POSITIONS.swapaxes(1, 2))},
        {"time": np.arange(5) / 25, "keypoints": list(NAMES)},
        {"fps": 25, "time_unit": "seconds"},
    )
    assert dd.Clip.from_tracks(dataset).fps == 25
    for source in (LONG, WIDE, LONG.set_index(["frame", "id"]), POSITIONS, dataset):
        np.testing.assert_array_equal(dd.Clip.from_tracks(source, 25).positions, POSITIONS)
    assert dd.Clip.from_tracks(np.ones((5, 2, 4, 3)), 25).select("1").positions.shape == (5, 4, 3)
    assert dd.Clip.from_tracks(POSITIONS, 25)[::2].fps == 12.5


@needs_data
def test_real_tables():
    formats = data_folder() / "formats"
    for path in formats.glob("deeplabcut/*.csv"):
        table = pd.read_csv(path, header=list(range(3 + ("multi" in path.name))), index_col=0)
        expected = table.to_numpy().reshape(len(table), -1, 3)
        np.testing.assert_allclose(dd.read(path, 30, min_confidence=0).positions, expected[..., :2])
        np.testing.assert_array_equal(dd.read(path, 30).missing, expected[..., 2] < 0.5)

    boxes = np.loadtxt(path := formats / "mot/TUD-Stadtmitte/gt.txt", delimiter=",")
    clips = dd.read_all(path, 25)
    for frame, person, left, top, width, height in boxes[:, :6]:
        clip = clips[str(int(person))]
        center = clip.positions[int(frame) - clip.start, 0]
        assert center == pytest.approx([left + width / 2, top + height / 2])

    spots = pd.read_csv(path := formats / "trackmate/spots.csv", skiprows=[1, 2, 3])
    clip = dd.read(path, 1)
    found = clip.positions[spots.FRAME, [clip.points.index(str(n)) for n in spots.TRACK_ID]]
    np.testing.assert_allclose(found, spots[["POSITION_X", "POSITION_Y"]])
    assert (~clip.missing).sum() == len(spots)


@needs_data
def test_sleap_through_movement():
    movement = pytest.importorskip("movement.io")
    path = data_folder() / "formats/sleap/flies_predictions.analysis.h5"
    dataset = movement.load_dataset(path, source_software="SLEAP", fps=150)
    clip = dd.Clip.from_tracks(dataset)
    with pytest.importorskip("h5py").File(path) as file:
        expected = file["tracks"][()].transpose(3, 0, 2, 1).reshape(clip.positions.shape)
    np.testing.assert_array_equal(clip.missing, np.isnan(expected[..., 0]))
    np.testing.assert_allclose(clip.positions[~clip.missing], expected[~clip.missing], rtol=1e-6)
    assert (clip.fps, len(clip.objects)) == (150, 2)


@pytest.mark.parametrize(
    "text", ["time,x,y\n#DIV/0!,1,1\n0.1,2,2\n0.2,3,3", "1,1,5,5,about 9,9,1\n2,1,6,6,9,9,1"]
)
def test_a_bad_cell_in_the_first_row_is_no_title_or_comment(tmp_path, text):
    (path := tmp_path / "tracks.txt").write_text(text)
    with pytest.raises(dd.ReadError, match="where a number belongs"):
        dd.read(path, 30)


def test_ids_that_look_like_one_number_stay_apart(tmp_path):
    (path := tmp_path / "tracks.csv").write_text("frame,id,x,y\n0,1.1,1,1\n0,1.10,2,2\n0,01,3,3\n")
    assert sorted(dd.read(path, 30).objects) == ["01", "1.1", "1.10"]


def test_names_that_differ_only_in_case(tmp_path):
    (path := tmp_path / "tracks.csv").write_text("frame,id,x,y\n0,a,1,1\n1,A,2,2")
    with pytest.raises(dd.ReadError, match="only in letter case"):
        dd.read(path, 30)
    path.write_text("frame,id,x,y\n0,a,1,1\n1,a.,2,2")
    with pytest.raises(dd.ReadError, match="a full stop"):
        dd.read(path, 30)
    path.write_text("frame,id,x,y\n0,a,1,1\n0,A,2,2")
    assert dd.read(path, 30).objects == ("A", "a")


@pytest.mark.filterwarnings("ignore::ddhmc_jax.MissingDataWarning")
@pytest.mark.parametrize("trust", ["c", "visibility"])
def test_other_tools_columns(tmp_path, trust):
    rows = [[0, 1, 1, 1, 9, 9], [1, 0, 0, 0, 9, 9], [2, 3, 3, 1, 9, 9]]
    header = f"frame nose_x nose_y nose_{trust} velocity_x velocity_y"
    np.savetxt(path := tmp_path / "a.txt", rows, header=header)
    assert dd.read(path, 30).positions.tolist() == [[[1, 1]], [[2, 2]], [[3, 3]]]
    path.write_text("frame,x (mm),y (cm)\n0,1,1")
    with pytest.raises(dd.ReadError, match="one unit"):
        dd.read(path, 30)


def test_notes_in_a_folder(tmp_path):
    (tmp_path / "ant.csv").write_text("frame,x,y\n0,1,1")
    (tmp_path / "README.txt").write_text("Filmed in May.")
    with pytest.warns(dd.MissingDataWarning, match="README.txt"):
        assert list(dd.read_all(tmp_path, 30)) == ["ant"]
    (tmp_path / "bee.csv").write_text("0,1,1")
    with warnings.catch_warnings(action="ignore"), pytest.raises(dd.ReadError, match=r"bee\.csv"):
        dd.read_all(tmp_path, 30)
