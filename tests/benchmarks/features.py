"""The speed of the silhouette features, and how HES changes with the viewpoint.

python -m tests.benchmarks.features [speed | viewpoint]
"""

import sys
import time

import numpy as np
from scipy.spatial.transform import Rotation

import ddhmc_jax as dd
from tests.benchmarks.harness import best_time, print_header, print_row
from tests.problems import plain_features as plain
from tests.problems.galleries import hdm05, weizmann


def speed():
    stacks = [np.ascontiguousarray(clip.masks) for clip in weizmann()[0]]

    def by_numpy():
        for masks in stacks:
            outline = plain.plain_outline(masks)
            (
                plain.plain_kinetic(outline[0]),
                plain.plain_gai(outline),
                plain.plain_gei(masks, outline),
            )

    def ours():
        clips = (dd.Clip.from_silhouettes(masks, 25) for masks in stacks)
        return [(dd.hes(c.positions, 25, smoothing=1), dd.gai(c), dd.gei(c)) for c in clips]

    start = time.perf_counter()
    ours()
    first, later, theirs = (
        time.perf_counter() - start,
        best_time(ours, seconds=3),
        best_time(by_numpy, seconds=3),
    )
    print_header("NumPy and SciPy, s", "Ours, s", "Speed-up", "First call, s")
    print_row(theirs, later, theirs / later, first)


def viewpoint():
    """A camera 6 m from each clip's centre, turned from the actor's first heading."""
    clips, actions, actors = hdm05()

    def filmed(clip, azimuth, elevation):
        points = clip.positions - clip.positions.mean((0, 1))
        hips = np.subtract(*(points[0, clip.points.index(f"{side}hipjoint")] for side in "lr"))
        heading = np.degrees(np.arctan2(hips[2], hips[0]))
        turn = Rotation.from_euler("yx", [heading + azimuth, elevation], degrees=True)
        seen = points @ turn.as_matrix().T
        return dd.Clip.from_tracks(seen[..., :2] / (6 - seen[..., 2:]), clip.fps)

    gallery = dd.Gallery([filmed(clip, 0, 0) for clip in clips], pathways=["hes"])
    same, apart = actions[:, None] == actions, actors[:, None] != actors
    print_header(
        "Azimuth", "Elevation", "To itself", "To its action", "To others", "Nearest is right"
    )
    for view in ((0, 0), (15, 0), (30, 0), (45, 0), (90, 0), (180, 0), (0, 30), (45, 60)):
        found = gallery.pathway_distances([filmed(clip, *view) for clip in clips])[0]
        medians = np.median(np.diag(found)), *(np.median(found[apart & s]) for s in (same, ~same))
        right = actions[np.where(apart, found, np.inf).argmin(1)] == actions
        print_row(*view, *medians, f"{right.mean():.0%}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "viewpoint"):
        {"speed": speed, "viewpoint": viewpoint}[part]()
