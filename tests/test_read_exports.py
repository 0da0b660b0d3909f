"""Files as trackers, phones and capture systems write them."""

import json
import pickle
import struct
import zipfile
from contextlib import suppress
from pathlib import Path

import c3d
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ddhmc_jax as dd
from tests.problems.data import data_folder, needs_data

pytestmark = [
    pytest.mark.quick,
    pytest.mark.filterwarnings("error::DeprecationWarning:ddhmc_jax"),
    pytest.mark.filterwarnings("ignore::ddhmc_jax.MissingDataWarning"),
]
FILES = Path(__file__).parent / "files"
EXPORTS = {"markers.trc": "mm", "vicon.csv": "mm", "motive.csv": "m", "qualisys.tsv": "mm"}
TRACKS = np.random.default_rng(0).uniform(10, 500, (40, 2, 5, 3))


@pytest.mark.parametrize(
    "name", ["zeros_for_unseen", "prob_column", "numbered_visibility", "anipose_gap", "trex_inf"]
)
def test_every_way_to_say_unseen(name):
    clip = dd.read(FILES / f"{name}.csv", 30)
    assert clip.positions[:, 0, 0].tolist() == [10, 11, 12, 13, 14]
    assert np.argwhere(clip.missing).tolist() == [[2, 0]]


@pytest.mark.parametrize("x", [[-2, -1, 0, 1, 2], [2, 1, 0, 0, 0], [0, 0, 1, 2, 3], [0, 0, 0]])
def test_a_point_may_really_be_at_the_origin(x):
    clip = dd.Clip.from_tracks(pd.DataFrame({"x": x, "y": x}), 30)
    assert clip.positions[:, 0, 0].tolist() == x and not clip.missing.any()


@pytest.mark.parametrize("way", ["as written", "spreadsheet", "utf-16", "titled", "commented"])
@pytest.mark.parametrize("name", EXPORTS)
def test_exports_of_capture_systems(name, way, tmp_path):
    text = (FILES / name).read_text("utf-8")
    if way == "spreadsheet":
        rows = [line.replace("\t", ",").split(",") for line in text.splitlines()]
        rows = [";".join(row + [""] * (9 - len(row))).replace(".", ",") for row in rows]
        text = "\r\n".join(rows)
    text = f"sep=,\nTrial 3, left foot\n\n{text}" if way == "titled" else text
    text = text.replace("\nFrame", "\n# Checked\nFrame") if way == "commented" else text
    (path := tmp_path / name).write_bytes(text.encode("utf-16" if way == "utf-16" else "utf-8"))
    clip = dd.read(path)
    assert (clip.fps, clip.unit, clip.points[0]) == (100, EXPORTS[name], "a")
    assert clip.positions[:, 0].tolist() == [[x, 5, 1] for x in range(10, 15)]


def test_a_plain_table_may_be_titled_like_an_export(tmp_path):
    (path := tmp_path / "a.csv").write_text("Trajectories\nframe,x,y\n-,-,-\n0,1,2\n1,3,4\n")
    clip = dd.read(path, 30)
    assert (clip.positions[:, 0].tolist(), clip.unit) == ([[1, 2], [3, 4]], None)


def test_other_sections_and_no_titles(tmp_path):
    devices = "Devices\n1000\n,,Plate\nFrame,Sub Frame,Fx\n,,N\n1,0,7\n\n"
    text = (FILES / "vicon.csv").read_text("utf-8")
    (path := tmp_path / "a.csv").write_text(devices + text + "\nJoints\n100\n")
    assert dd.read(path).positions.shape == (5, 2, 3)
    lines = (FILES / "qualisys.tsv").read_text("utf-8").splitlines()
    path.write_text("\n".join(lines[:5] + [line.split("\t", 2)[2] for line in lines[6:]]))
    np.testing.assert_array_equal(
        dd.read(path).positions, dd.read(FILES / "qualisys.tsv").positions
    )


@pytest.mark.parametrize(
    ("name", "missing"), [("confidence", 1), ("untracked", 0), ("zero_box", 1)]
)
def test_boxes(name, missing):
    clip = dd.read(FILES / f"mot_{name}.txt", 30)
    assert clip.positions[..., 0].tolist() == [[12], [22], [32]] and clip.missing.sum() == missing


@pytest.mark.parametrize("name", ["cropped", "first_frame_0", "ntsc", "no_analog", "model_outputs"])
def test_c3d_as_systems_write_it(name):
    clip = dd.read(FILES / f"{name}.c3d")
    assert len(clip) == 50 and not clip.missing.any()
    assert len(clip.points) == (2 if name == "model_outputs" else 4)
    np.testing.assert_allclose(clip.positions[:2, 0, 0], [573.6, 771.8], atol=0.05)


@pytest.mark.filterwarnings("ignore")
def test_a_c3d_count_past_sixteen_bits(tmp_path):
    writer = c3d.Writer(point_rate=100)
    writer.set_point_labels(["a"])
    writer.set_start_frame(1001)
    writer.add_frames([(np.array([[1, 2, 3, 0, 0]], np.float32), np.zeros((0, 0)))] * 70_000)
    with (path := tmp_path / "a.c3d").open("wb") as file:
        writer.write(file)
    assert (len(clip := dd.read(path)), clip.start) == (70_000, 1001)


@pytest.mark.parametrize(
    ("name", "frames", "width"),
    [
        *((name, 12, 10) for name in ("exif_turned", "camera_jpeg", "palette_void", "transparent")),
        ("portrait.mp4", 12, 10),
        ("wide_pixels.mp4", 12, 20),
        ("variable_rate.mp4", 15, 10),
        ("pause.gif", 14, 10),
    ],
)
def test_pictures_as_they_are_shown(name, frames, width):
    masks = dd.read(FILES / name, 25).masks
    assert masks.any(2).sum(1).tolist() == [40] * frames and set(masks.any(1).sum(1)) == {width}


def test_matlab_files_and_windows_names():
    expected = dd.read(FILES / "rate.mat", name="a")
    assert (expected.fps, expected.positions.shape) == (25, (50, 6, 2))
    for clip in (
        dd.read(FILES / "whole_pixels.mat", 25),
        dd.read(FILES / "cell73.mat", 25, name="1"),
    ):
        np.testing.assert_array_equal(clip.positions, expected.positions)
    assert dd.read(FILES / "windows_names.csv", 30).objects == ("côté_é", "zz")


@pytest.mark.parametrize(
    ("array", "axes"),
    [
        (TRACKS.transpose(3, 0, 2, 1), "xyz frames points objects"),
        (TRACKS.transpose(0, 2, 3, 1), "frames, points, xyz, objects"),
        (TRACKS.reshape(40, 10, 3).T, "xyz points frames"),
    ],
)
def test_axes_are_named_or_asked_for(array, axes, tmp_path):
    np.save(path := tmp_path / "a.npy", array)
    with pytest.raises(dd.ReadError, match="Name its axes"):
        dd.read(path, 30)
    for clip in (dd.read(path, 30, axes=axes), dd.Clip.from_tracks(array, 30, axes=axes)):
        np.testing.assert_array_equal(clip.positions, TRACKS.reshape(40, 10, 3))
    with pytest.raises(ValueError, match="`axes` must name"):
        dd.Clip.from_tracks(array, 30, axes="frames xyz")


def test_confidences_and_joint_angles_are_no_coordinates(tmp_path):
    np.savez(tmp_path / "smpl.npz", poses=TRACKS[:, 0] / 200)
    for path in (FILES / "x_y_confidence.npy", tmp_path / "smpl.npz"):
        with pytest.raises(dd.ReadError, match="Name its axes"):
            dd.read(path, 30)
    clip = dd.read(FILES / "x_y_confidence.npy", 30, axes="frames points xyc")
    assert clip.positions[:, 0].tolist() == [[x, 5] for x in range(10, 15)]


def test_a_data_set_keeps_its_unit_and_first_frame():
    facts = {"fps": 25, "time_unit": "seconds", "space_unit": "mm"}
    variables = {"position": (("time", "keypoints", "space"), TRACKS[:, 0, :, :2])}
    dataset = xr.Dataset(variables, {"time": np.arange(40) / 25}, facts)
    clip = dd.Clip.from_tracks(dataset.isel(time=slice(7, None)))
    assert (clip.unit, clip.up, clip.start) == ("mm", None, 7)


def test_openpose_people_keep_their_identity(tmp_path):
    people = np.arange(6.0)[:, None, None, None] + TRACKS[0] + [[[0]], [[900]]]
    people[..., 2], people[3, 0, 1] = 0.9, 0
    (folder := tmp_path / "walk").mkdir()
    for frame, poses in enumerate(people):
        listed = [{"pose_keypoints_2d": p.ravel().tolist()} for p in poses[:: (-1) ** frame]]
        (folder / f"v_{frame:012}_keypoints.json").write_text(json.dumps({"people": listed}))
    clip, expected = dd.read(folder, 30), people[..., :2].copy()
    expected[3, 0, 1] = expected[2, 0, 1] + 1
    np.testing.assert_allclose(clip.positions, expected.reshape(6, 10, 2))
    assert clip.missing.sum() == 1 and list(dd.read_all(tmp_path, 30)) == ["walk/0", "walk/1"]


def test_deeplabcuts_table_form_runs_no_code(tmp_path):
    def save(names):
        table = np.zeros(4, [("index", int), ("values_block_0", float, 3)])
        table["index"], table["values_block_0"] = range(4), TRACKS[:4, 0, 0]
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            file.create_group("df").attrs["pandas_type"] = b"frame_table"
            dataset = file.create_dataset("df/table", data=table)
            dataset.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(names, 0))
        return path

    clip = dd.read(save([("net", "nose", axis) for axis in ("x", "y", "likelihood")]), 30)
    np.testing.assert_array_equal(clip.positions[:, 0], TRACKS[:4, 0, 0, :2])
    with pytest.raises(dd.ReadError, match=r"refer to the code.*print"):
        dd.read(save([print]), 30)


@needs_data
def test_real_files_against_plain_readings():
    formats = data_folder() / "formats"
    for path in formats.glob("trc/*"):
        table = pd.read_csv(path, sep="\t", skiprows=5, header=None).dropna(axis=1, how="all")
        np.testing.assert_allclose(
            dd.read(path).positions.reshape(len(table), -1), table.iloc[:, 2:]
        )
    with h5py.File(path := formats / "deeplabcut/two_mice.h5") as file:
        sources = {path: file["tracks/block0_values"][()].reshape(100, -1, 3)[..., :2]}
    with h5py.File(path := formats / "sleap/flies_predictions.analysis.h5") as file:
        sources[path] = file["tracks"][()].transpose(3, 0, 2, 1).reshape(3000, -1, 2)
    with h5py.File(path := formats / "sleap/mouse.slp") as file:
        sources[path] = np.stack([file["pred_points"][axis] for axis in "xy"], -1).reshape(
            101, -1, 2
        )
    for path, expected in sources.items():
        clip = dd.read(path, 30, min_confidence=0)
        assert (
            clip.missing[np.isnan(expected[..., 0])].all()
            and not clip.missing[expected[..., 0] > 0].any()
        )
        np.testing.assert_allclose(clip.positions[~clip.missing], expected[~clip.missing])


def test_small_files_that_declare_huge_sizes(tmp_path):
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (9000000000, 3)}\n"
    for name in ("a.npz", "a.ddhmc"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("a.npy", b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header)
            if name == "a.ddhmc":
                archive.writestr("manifest.json", '{"format": "ddhmc_jax", "version": 1}')
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("vast", (3, 1000, 300_000), float, chunks=True)
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    cases = {tmp_path / "a.npz": "'a.npy' declares", tmp_path / "a.mat": "'/vast' declares"}
    cases |= {FILES / "frame_typo.csv": "line 4 leaps", FILES / "two_channels.tif": "hyperstack"}
    for path, message in cases.items():
        with pytest.raises(dd.ReadError, match=message):
            dd.read(path, 30)
    with pytest.raises(dd.ReadError, match="declares shape"):
        dd.load(tmp_path / "a.ddhmc")


@pytest.mark.parametrize("name", [*EXPORTS, "mot_untracked.txt", "zeros_for_unseen.csv"])
def test_any_damage_gives_a_clip_or_a_read_error(name, tmp_path):
    rng, text, clips = np.random.default_rng(0), (FILES / name).read_text("utf-8"), []
    insertions = ["", "", "\n", ",", "\t", ";", '"', "-1", "1e999", "x", "nan", "#", "\0", " "]
    for _ in range(250):
        start, length = rng.integers(len(text)), rng.choice([0, 1, 5, 40, 999])
        damaged = text[:start] + insertions[rng.integers(len(insertions))] + text[start + length :]
        (tmp_path / name).write_text(damaged)
        with suppress(dd.ReadError):
            clips.append(dd.read(tmp_path / name, 30))
    assert clips and all(np.isfinite(clip.positions).all() for clip in clips)


def test_a_users_format(tmp_path, monkeypatch):
    from ddhmc_jax.io import formats

    def open_ants(path, fps):
        return {name: dd.Clip.from_tracks(TRACKS[:, 0], fps) for name in path.read_text().split()}

    monkeypatch.setattr(formats, "_formats", list(formats._formats))
    dd.add_format([".TXT"], lambda path: path.read_text().startswith("ant"), open_ants)
    (tmp_path / "a.txt").write_text("ant bee")
    (tmp_path / "b.txt").write_text("frame,x,y\n0,1,1")
    assert list(dd.read_all(tmp_path, 30)) == ["a/ant", "a/bee", "b"]


def test_a_clip_owns_its_data():
    masks, frames, tracks = np.ones((3, 8, 8), bool), np.ones((3, 8, 8)), TRACKS.copy()
    images, points = (
        dd.Clip.from_silhouettes(masks, 25, frames=frames),
        dd.Clip.from_tracks(tracks, 25),
    )
    masks[:], frames[:], tracks[:] = 0, 0, 0
    assert images.masks.all() and images.frames.all() and points.positions.all()
