"""What pose trackers write by default: DeepLabCut's and SLEAP's HDF5, and OpenPose's JSON."""

import io
import json
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ddhmc_jax.clips.columns import deeplabcut_columns
from ddhmc_jax.clips.tables import Table, from_columns
from ddhmc_jax.clips.tracks import Recording, Sightings, whole
from ddhmc_jax.io.sources import Source, decoding, extra, loaded, naming, read_lines

_OPENPOSE = re.compile(r"(.*?)(\d{1,15})_keypoints")
_LEVELS = {
    3: ("scorer", "bodyparts", "coords"),
    4: ("scorer", "individuals", "bodyparts", "coords"),
}


def _texts(dataset: Any) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in loaded(dataset)]


def is_sleap_analysis(source: Source) -> bool:
    with decoding("an HDF5 file"), extra("h5py").File(source.path, "r") as file:
        return "node_names" in file


def read_sleap_analysis(source: Source) -> Recording:
    """Its ``tracks`` are (tracks, xy, nodes, frames), unless their ``dims`` say otherwise."""
    with decoding("a SLEAP analysis file"), extra("h5py").File(source.path, "r") as file:

        def ordered(name: str, usual: list[str]) -> np.ndarray:
            dims = json.loads(file[name].attrs.get("dims", json.dumps(usual)))
            axes = [dims.index(axis) for axis in ("track", "frame", "node", "xy") if axis in dims]
            return loaded(file[name]).transpose(axes)

        tracks, scores = ordered("tracks", ["track", "xy", "node", "frame"]), None
        if "point_scores" in file:
            scores = ordered("point_scores", ["track", "node", "frame"])
        nodes, owners = _texts(file["node_names"]), _texts(file["track_names"])
        owners = owners or [str(k) if len(tracks) > 1 else "" for k in range(len(tracks))]
        if tracks.shape[::2] != (len(owners), len(nodes)):
            raise ValueError("Its names do not match its tracks.")
    sightings = [
        whole(tracks[k], nodes, owner)._replace(confidence=None if scores is None else scores[k])
        for k, owner in enumerate(owners)
    ]
    return Recording(sightings, None, "-y", "px")


def read_slp(source: Source) -> Recording:
    """An instance that a user labelled takes the place of the prediction for its track."""
    sleap_io, found = extra("sleap_io", "sleap"), {}
    with decoding("a SLEAP project"):
        with extra("h5py").File(source.path, "r") as file:
            for name in ("frames", "instances", "points", "pred_points"):
                loaded(file[name])
        labels = sleap_io.load_slp(str(source.path.absolute()), open_videos=False)
    if len({id(frame.video) for frame in labels.labeled_frames}) != 1 or len(labels.skeletons) != 1:
        raise ValueError(
            "It must hold one video and one skeleton. Export each as an analysis file."
        )
    for frame in labels.labeled_frames:
        for instances in (frame.predicted_instances, frame.user_instances):
            tracked = [one for one in instances if one.track or not labels.tracks]
            if not labels.tracks and len(tracked) > 1:
                raise ValueError("Its instances have no tracks. Run SLEAP's tracker first.")
            for one in tracked:
                has_scores = "score" in one.points.dtype.names
                scores = one.points["score"] if has_scores else np.ones(len(one.points))
                owner = one.track.name if one.track else ""
                found.setdefault(owner, {})[int(frame.frame_idx)] = np.c_[one.numpy(), scores]
    return _from_rows(found, labels.skeletons[0].node_names)


def read_deeplabcut(source: Source) -> Recording:
    """A data frame that pandas saved, in its fixed or its table form."""
    with decoding("DeepLabCut's or SLEAP's HDF5"), extra("h5py").File(source.path, "r") as file:
        [group] = (node for node in file.values() if "pandas_type" in node.attrs)
        if "table" in group:
            table, attributes = loaded(group["table"]), group["table"].attrs
            index, blocks = (
                table["index"],
                [name for name in table.dtype.names or () if name != "index"],
            )
            names = [name for block in blocks for name in _plain(attributes[f"{block}_kind"])]
            values = np.column_stack([table[block] for block in blocks])
        else:
            index, names, blocks = loaded(group["axis1"]), [], []
            for block in (f"block{k}" for k in range(group.attrs["nblocks"])):
                levels = (
                    np.array(_texts(group[f"{block}_items_level{k}"]))[
                        loaded(group[f"{block}_items_label{k}"])
                    ]
                    for k in range(group.attrs[f"{block}_items_nlevels"])
                )
                names += zip(*levels, strict=True)
                blocks.append(loaded(group[f"{block}_values"]))
            values = np.column_stack(blocks)
        rows = [list(map(str, row)) for row in zip(*names, strict=True)]
        levels = dict(zip(_LEVELS[len(rows)], rows, strict=True))
        cells = dict(enumerate(values.T.astype(float))) | {-1: index.astype(float)}
        if values.shape != (len(index), len(names)):
            raise ValueError("Its names do not match its values.")
    columns = deeplabcut_columns(dict(levels))._replace(frame=-1)
    return from_columns(Table(cells, "row", index), columns)


class _PlainData(pickle.Unpickler):
    """Builds lists, tuples and text. With no class or function to look up, it can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        raise ValueError(f"Its column names refer to the code {module}.{name}. Export it as CSV.")


def _plain(pickled: Any) -> Any:
    return _PlainData(io.BytesIO(bytes(pickled))).load()


def openpose_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.json") if _OPENPOSE.fullmatch(path.stem))


def is_openpose(source: Source) -> bool:
    return bool(openpose_files(source.path))


def read_openpose(source: Source) -> Recording:
    """OpenPose lists people in no fixed order, so each is matched to the nearest seen before."""
    files = {_OPENPOSE.findall(path.stem)[0]: path for path in openpose_files(source.path)}
    if len(videos := {video for video, _ in files}) > 1:
        raise ValueError(f"It holds frames of several videos, {sorted(videos)[:2]}. Part them.")
    found: dict[str, dict[int, np.ndarray]] = {}
    latest: list[np.ndarray] = []
    for frame, path in sorted((int(number), path) for (_, number), path in files.items()):
        with naming(path), decoding("OpenPose's JSON"):
            people = json.loads("".join(read_lines(path)))["people"]
            poses = [np.array(one["pose_keypoints_2d"], float).reshape(-1, 3) for one in people]
            poses = [np.where(pose[:, 2:] > 0, pose, np.nan) for pose in poses if pose[:, 2].any()]
            if len({len(pose) for pose in poses + latest}) > 1:
                raise ValueError("Its people differ in their number of points.")
            costs = np.reshape(
                [[_apart(a, b) for b in latest] for a in poses], (len(poses), len(latest))
            )
            matches = dict(zip(*linear_sum_assignment(costs), strict=True))
        for index, pose in enumerate(poses):
            if (person := matches.get(index, len(latest))) == len(latest):
                latest.append(pose)
            latest[person] = pose
            found.setdefault(str(person), {})[frame] = pose
    return _from_rows(found, [str(k) for k in range(len(latest[0]) if latest else 0)])


def _apart(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(np.nanmedian(first[:, :2], 0) - np.nanmedian(second[:, :2], 0)))


def _from_rows(found: dict[str, dict[int, np.ndarray]], points: list[str]) -> Recording:
    """From each object's (x, y, confidence) in each frame."""
    if not found:
        raise ValueError("It holds no poses.")
    sightings = []
    for owner, by_frame in found.items():
        rows = np.array(list(by_frame.values()), float)
        sightings.append(
            Sightings(owner, points, np.array(list(by_frame)), rows[..., :2], rows[..., 2])
        )
    return Recording(sightings, None, "-y", "px")
