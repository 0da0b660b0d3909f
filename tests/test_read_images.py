"""Silhouettes and grey frames from folders, videos and array files."""

import av
import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import ddhmc_jax as dd
from tests.problems.data import data_folder, needs_data

MASKS = np.zeros((12, 32, 48), bool)
for step, mask in enumerate(MASKS):
    mask[8:26, 5 + 2 * step : 12 + 2 * step] = True
GREY = (np.arange(12)[:, None, None] * 5 + np.arange(48) * 4 + 0 * MASKS).astype(np.uint8)


def save_folder(folder, stack, skip=(), suffix="png"):
    folder.mkdir(parents=True)
    for index, image in enumerate(stack):
        if index not in skip:
            Image.fromarray(image).save(folder / f"frame{index}.{suffix}")
    return folder


def save_video(path, stack, skip=()):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 20, width=48, height=32, bit_rate=10**6)
        for index, image in enumerate(stack):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts = index
            container.mux(stream.encode(frame) if index not in skip else [])
        container.mux(stream.encode())
    return path


def test_masks_from_every_source(tmp_path):
    bright = MASKS.astype(np.uint8) * 255
    np.save(tmp_path / "a.npy", MASKS)
    np.savez_compressed(tmp_path / "a.npz", masks=bright, fps=20)
    scipy.io.savemat(tmp_path / "a.mat", {"masks": np.moveaxis(MASKS, 0, -1).astype(float)})
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file["masks"] = bright.swapaxes(1, 2)
    with (tmp_path / "b.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    sources = [*tmp_path.iterdir(), save_video(tmp_path / "a.mp4", bright)]
    sources += [
        save_folder(tmp_path / "png", MASKS),
        save_folder(tmp_path / "jpg", ~bright, (), "jpg"),
    ]
    for source in sources:
        np.testing.assert_array_equal(dd.read(source, 20).masks, MASKS, source.name)
    assert dd.read(tmp_path / "a.npz").fps == dd.read(tmp_path / "a.mp4").fps == 20


@pytest.mark.parametrize("save", [save_folder, save_video])
def test_dropped_frames(tmp_path, save):
    with pytest.warns(dd.MissingDataWarning, match="2 of 12 frames"):
        clip = dd.read(save(tmp_path / "a.mp4", MASKS.astype(np.uint8) * 255, (4, 5)), 20)
    np.testing.assert_allclose(clip.positions, dd.landmarks(MASKS), atol=1e-4)
    assert np.flatnonzero(clip.missing[:, 0]).tolist() == [4, 5]
    with pytest.warns(dd.MissingDataWarning, match="1 of 12 frames"):
        clip = dd.read(save(tmp_path / "b.mp4", GREY, (4,)), 20)
    np.testing.assert_allclose(clip.frames, GREY, atol=3)
    assert clip.masks is None


def test_many_clips(tmp_path):
    cube = np.moveaxis(MASKS, 0, -1)
    scipy.io.savemat(
        path := tmp_path / "a.mat", {"raw": {"a": cube, "b": cube}, "cut": {"a": cube}}
    )
    save_folder(tmp_path / "more/walk", MASKS)
    assert list(dd.read_all(tmp_path, 25)) == ["a/raw/a", "a/raw/b", "a/cut/a", "more/walk"]
    assert list(dd.read_all(path, 25, name="raw")) == ["a", "b"]
    assert dd.read(path, 25, name="b").name == "a.mat: raw/b"
    with pytest.raises(dd.ReadError, match=r"several clips.*raw/a.*cut/a"):
        dd.read(path, 25, name="a")


def test_damaged_and_unsafe_files(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    np.savez(tmp_path / "pickle.npz", a=np.array([{}]))
    np.save(tmp_path / "cut.npy", MASKS)
    np.savez(tmp_path / "cut.npz", a=MASKS)
    scipy.io.savemat(tmp_path / "cut.mat", {"a": MASKS})
    Image.fromarray(GREY[0]).save(tmp_path / "cut.png")
    save_video(tmp_path / "cut.mp4", GREY)
    for path in tmp_path.glob("cut.*"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        path.with_stem("empty").touch()
    save_folder(tmp_path / "sizes", [GREY[0], GREY[1, 1:]])
    for path in tmp_path.iterdir():
        with pytest.raises(dd.ReadError, match=path.name):
            dd.read(path, 25)


@needs_data
def test_real_images(tmp_path):
    data = data_folder()
    path = data / "weizmann/classification_masks.mat"
    clips = dd.read_all(path, 25, name="original_masks")
    expected = scipy.io.loadmat(path, variable_names=["original_masks"])["original_masks"]
    np.testing.assert_array_equal(
        clips["eli_jack"].masks, np.moveaxis(expected["eli_jack"].item(), 2, 0)
    )
    assert len(clips) == 93
    walk = dd.read(data / "kth/walking_masks.npz", 25, name="person01_d1_pass1")
    assert walk.positions.shape == (46, 64, 2)
    for video in data.glob("*/*.avi"):
        clip = dd.read(video)
        assert (clip.fps, clip.masks, clip.frames.ndim) == (25, None, 3)
        (cut := tmp_path / "cut.avi").write_bytes(video.read_bytes()[:1_000_000])
        with pytest.raises(dd.ReadError, match="cut short"):
            dd.read(cut)
