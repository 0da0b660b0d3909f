"""Labelled clips: real sets from DDHMC_DATA, and a small made-up one."""

import itertools
import re
import tarfile
import tempfile
import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

import ddhmc_jax as dd
from tests.problems.data import data_folder


def _read(path, fps, **options):
    with warnings.catch_warnings(action="ignore", category=dd.MissingDataWarning):
        clips = dd.read_all(data_folder() / path, fps, **options)
    return list(clips), np.fromiter(clips.values(), object)


def weizmann():
    """Clips, actions and actors."""
    names, clips = _read("weizmann/classification_masks.mat", 25, name="original_masks")
    actors, actions = np.transpose([name.split("_") for name in names])
    return clips, np.array([re.sub(r"(run|skip|walk)\d", r"\1", a) for a in actions]), actors


def hdm05():
    names, clips = _read("hdm05", 120)
    return clips, *np.transpose([(name.split("/")[0], name.split("_")[1]) for name in names])


def kth():
    """Clips, people, scenarios and passes."""
    names, clips = _read("kth/walking_masks.npz", 25)
    return clips, *np.transpose([name.split("_") for name in names])


def bandai_namco():
    """The clips of the ten common contents, with their contents and styles."""
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(data_folder() / "bandai_namco/set_1.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        names, clips = _read(folder, None)
    contents, styles = np.transpose([name.split("_")[-3:-1] for name in names])
    is_common = np.sum(contents[:, None] == contents, axis=1) >= 15
    return clips[is_common], contents[is_common], styles[is_common]


def cuts(clips, count, seed):
    """Stretches of a half to all of a clip, and the clips that they came from."""
    rng = np.random.default_rng(seed)
    sources = rng.integers(len(clips), size=count)
    lengths = np.array([len(clips[source]) for source in sources])
    sizes = rng.integers(lengths // 2, lengths + 1)
    starts = rng.integers(lengths - sizes + 1)
    return [clips[i][a : a + n] for i, a, n in zip(sources, starts, sizes, strict=True)], sources


def chained(clips, labels):
    """The clips end to end, each moved to where the last one stopped, and each frame's label."""
    pieces = [clips[0].positions]
    for clip in clips[1:]:
        pieces.append(clip.positions + (pieces[-1][-1, 0] - clip.positions[0, 0]) * [1, 0, 1])
    options = {"points": clips[0].points, "up": clips[0].up}
    recording = dd.Clip.from_tracks(np.concatenate(pieces), clips[0].fps, **options)
    return recording, np.repeat(labels, [len(clip) for clip in clips])


POSE = np.array([[0, 1.7, 0], [0.3, 1.2, 0], [-0.3, 1.2, 0], [0.1, 0, 0.1], [-0.1, 0, -0.1]])
LIMBS = {"nod": [0], "wave": [1], "kick": [3]}


def gesture(action, seed, fps=30, tempo=1.0):
    rng = np.random.default_rng(seed)
    t = tempo * (np.arange(int(1.5 * fps) + 1) / fps - 0.75)
    positions = np.tile(POSE + rng.normal(0, 0.02, POSE.shape), (len(t), 1, 1))
    swing = np.exp(-4 * t**2) * np.sin(rng.uniform(5, 7) * t + rng.uniform(0, 1))
    positions[:, LIMBS.get(action, slice(None)), 2] += rng.uniform(0.3, 0.5) * swing[:, None]
    return dd.Clip.from_tracks(positions, fps, points=list("abcde"), up="+y")


def gestures(actors=4, **options):
    actions = [action for _ in range(actors) for action in LIMBS]
    clips = [gesture(action, seed) for seed, action in enumerate(actions)]
    return dd.Gallery(clips, actions, np.repeat(np.arange(actors), 3), **options)


def cmu86(trial):
    """A long recording, its actions by frame, and which frames lie in a transition."""
    folder = data_folder() / "cmu86"
    clip = dd.read(next(folder.glob(f"86_{trial}.*")), 120)
    rows = (folder / "labels.txt").read_text().split(f"86 {trial}")[1].split("\n86 ")[0]
    actions, passing = np.full(len(clip), "", object), np.zeros(len(clip), bool)
    for index, (action, *ends) in enumerate(filter(None, map(str.split, rows.splitlines()[::-1]))):
        low, middle, high = map(int, ends)
        actions[: middle if index else None], passing[low - 1 : high] = action, True
    return clip, actions, passing


def matched_share(truth, labels):
    """The share of frames that are right once labels and actions are paired one to one."""
    counts = contingency_matrix(truth, labels)
    return counts[linear_sum_assignment(-counts)].sum() / len(truth)


def walking_gallery(trial, actions=("walk",)):
    """The labelled stretches of the other two CMU trials, of some actions or, with None, of all."""
    pieces = []
    for other in sorted({"01", "09", "10"} - {trial}):
        clip, truth, _ = cmu86(other)
        edges = [0, *(1 + np.flatnonzero(truth[1:] != truth[:-1])).tolist(), len(truth)]
        pieces += [(clip[a:b], truth[a], other) for a, b in itertools.pairwise(edges)]
    return dd.Gallery(*zip(*(p for p in pieces if not actions or p[1] in actions), strict=True))
