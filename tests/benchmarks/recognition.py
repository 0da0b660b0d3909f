"""Recognition's accuracy on real clips, and the speed of a search among 10,000.

python -m tests.benchmarks.recognition [actions | styles | unknown | timelines | gait | search]
"""

import itertools
import sys
import time
from functools import partial

import numpy as np
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw_ndim
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ddhmc_jax as dd
from ddhmc_jax.recognition.heading import body_motion
from ddhmc_jax.recognition.recognize import METHODS
from tests.benchmarks.harness import best_time, megabytes, print_header, print_row
from tests.problems.galleries import (
    bandai_namco,
    chained,
    cmu86,
    cuts,
    hdm05,
    kth,
    walking_gallery,
    weizmann,
)

NO_PHYSICS = dd.Pathway("gai without physics", partial(dd.gai, power=0.0), dd.gai_distance)


def actions():
    """One actor left out. The default is also run on galleries that never held that actor."""
    for load, controls in ((weizmann, [NO_PHYSICS]), (hdm05, [])):
        clips, labels, actors = load()
        gallery = dd.Gallery(clips, labels, actors)
        scores = {method: [dd.evaluate(gallery, method=method)] for method in METHODS}
        scores["posterior, separate galleries"] = [
            dd.evaluate(
                dd.Gallery(clips[~out], labels[~out], actors[~out]), clips[out], labels[out]
            )
            for out in (actors == actor for actor in set(actors))
        ]
        for way in (*gallery.pathways, *controls):
            scores[way.name] = [dd.evaluate(dd.Gallery(clips, labels, actors, [way]))]
        print_header(f"{load.__name__}, of {len(clips)}", "Right", "Log loss")
        for name, parts in scores.items():
            loss = sum(part.log_loss * len(part.results) for part in parts) / len(clips)
            print_row(name, sum(np.trace(part.confusion) for part in parts), loss)


def styles():
    """The control is a logistic regression on means and deviations in the body's frame."""
    clips, contents, moods = bandai_namco()
    print_header("Of 165", "Right", "Log loss", "Over 0.9", "Right of those", "Control")
    for name, labels, groups in (("Content", contents, moods), ("Style", moods, contents)):
        score, rows = dd.evaluate(gallery := dd.Gallery(clips, labels, groups)), []
        is_right = np.array([found.label for found in score.results]) == labels
        is_sure = np.array([max(found.probabilities.values()) > 0.9 for found in score.results])
        for poses, travel in (body_motion(clip, gallery.mean_pose, 30) for clip in clips):
            spreads = poses.std(0), np.log(np.diff(poses, axis=0).std(0) + 1e-3), travel.std(0)
            rows.append(np.concatenate([poses.mean(0), travel.mean(0), *spreads], axis=None))
        control = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
        guesses = cross_val_predict(control, rows, labels, groups=groups, cv=LeaveOneGroupOut())
        counts = is_sure.sum(), is_right[is_sure].sum(), np.sum(guesses == labels)
        print_row(name, is_right.sum(), score.log_loss, *counts)
    changes = []
    for clip, source in zip(*cuts(clips, 20, seed=0), strict=True):
        moved = clip.positions @ Rotation.from_rotvec([0, 2, 0]).as_matrix() + [300, 0, 0]
        moved[:, 0] = clip.positions[:, 0]
        pair = clip, dd.Clip.from_tracks(moved, clip.fps, points=clip.points, up=clip.up)
        here, there = (gallery.pathway_distances([query]) for query in pair)
        changes.append(np.delete(np.abs(there / here - 1), source, axis=2).max())
    print_header("Twenty queries", "The largest relative change of a distance")
    print_row("Moved 3 m and turned", f"{max(changes):.0e}")


def unknown():
    """The query's actor is left out, and for an unknown action, its class too."""
    print_header("Set", "True matches kept", "Unknown actions turned away")
    for load in (hdm05, weizmann, bandai_namco):
        clips, labels, actors = load()
        gallery, kept, away = dd.Gallery(clips, labels, actors), [], []
        for actor, label in itertools.product(sorted(set(actors))[:5], [None, *set(labels)]):
            known = np.flatnonzero((actors != actor) & (labels != label))
            asked = np.flatnonzero((actors == actor) & ((labels == label) | (label is None)))
            fit = gallery.calibrated(gallery.banks, known)
            distances = [bank.between(asked, known, False) for bank in gallery.banks]
            energies = np.tensordot(fit.weights, distances, 1)
            matches = [fit.is_match(row, gallery.class_codes[known]) for row in energies]
            (kept if label is None else away).extend(matches)
        print_row(load.__name__, np.mean(kept), 1 - np.mean(away))


def timelines():
    clips, labels, actors = hdm05()
    rng, shares, sure = np.random.default_rng(1), [], []
    for known in (actors != actor for actor in sorted(set(actors))):
        gallery = dd.Gallery(clips[known], labels[known], actors[known])
        for _ in range(10):
            chosen = rng.choice(np.flatnonzero(~known), 10, replace=False)
            recording, truth = chained(clips[chosen], labels[chosen])
            found = dd.annotate(recording, gallery)
            shares.append(np.mean(found.labels == truth))
            sure.extend((found.labels == truth)[found.probabilities.max(1) > 0.9])
    print_header("Chains", "Frames right", "In the worst", "Right of those over 0.9")
    print_row(len(shares), np.mean(shares), min(shares), np.mean(sure))
    print_header("Trial", "Gallery", "Walking found", "Other frames unknown")
    for trial, actions in itertools.product(("01", "09", "10"), (("walk",), None)):
        recording, truth, _ = cmu86(trial)
        found, walks = (
            dd.annotate(recording, walking_gallery(trial, actions)).labels,
            truth == "walk",
        )
        unknown_share = np.mean([label is None for label in found[~walks]])
        print_row(
            trial,
            "walking" if actions else "all actions",
            np.mean(found[walks] == "walk"),
            unknown_share,
        )
    known, chosen = np.arange(200) % len(clips), rng.integers(len(clips), size=2400)
    hour = chained(clips[chosen], labels[chosen])[0][: 3600 * 120]
    start = time.perf_counter()
    dd.annotate(hour, dd.Gallery(clips[known], labels[known], actors[known]))
    print_header("Minutes", "Seconds", "Peak MB")
    print_row(len(hour) / 7200, time.perf_counter() - start, megabytes())


def gait():
    clips, people, scenarios, passes = kth()
    early, names = np.isin(passes, ["pass1", "pass2"]), ("d1", "d3", "d4")
    splits = {
        "within": [((scenarios == s) & early, (scenarios == s) & ~early) for s in names],
        "across": [(scenarios == a, scenarios == b) for a in names for b in names if a != b],
    }
    print_header("Split", "Pathways", "Queries", "Rank 1", "2", "3", "5", "10", "Rank 1 by split")
    for split, pairs in splits.items():
        for pathways in (None, "shape", "hes", "gei", "gai", "hog"):
            curves, total = [], 0
            for known, asked in pairs:
                asked = asked & np.isin(people, people[known])
                gallery = dd.Gallery(clips[known], people[known], pathways=pathways)
                curve = dd.evaluate(gallery, clips[asked], people[asked]).match_curve
                curves.append(np.rint(asked.sum() * curve[[0, 1, 2, 4, 9]]).astype(int))
                total += asked.sum()
            by_split = " ".join(str(curve[0]) for curve in curves)
            print_row(split, pathways or "default", total, *np.sum(curves, axis=0), by_split)


def peer_searches(gallery, query):
    """The same features through each peer's plain DTW, which is cheaper than Kendall's cost."""
    by_dtaidistance, by_aeon = [], []
    for bank, (own,) in zip(gallery.banks, gallery.features_of([query]), strict=True):
        rows = [np.array(f, float).reshape(len(f), -1) for f in (own, *bank.features)]
        if bank.pathway.distance == "learned":
            continue
        if not bank.warps:
            flat = np.reshape(rows, (len(rows), -1))
            calls = [partial(cdist, flat[:1], flat[1:], "cityblock")] * 2
        else:
            block, turned = ((0, 1), (1, len(rows))), [row.T.copy() for row in rows]
            calls = (
                partial(
                    dtw_ndim.distance_matrix_fast, rows, block=block, compact=True, parallel=True
                ),
                partial(dtw_pairwise_distance, turned[:1], turned[1:], n_jobs=2),
            )
        by_dtaidistance.append(calls[0])
        by_aeon.append(calls[1])
    return [min(best_time(a), best_time(b)) for a, b in zip(by_dtaidistance, by_aeon, strict=True)]


def afresh(query, gallery, shortlist):
    """A gallery remembers a query's distances, but not those of a copy."""
    return dd.recognize(query[:], gallery, shortlist=shortlist)


def search():
    print_header(
        "Clips",
        "Build, s",
        "Peer, s",
        "Exhaustive, s",
        "Speed-up",
        "Shortlist, s",
        "Gain",
        "Same label",
    )
    for load in (hdm05, weizmann):
        clips, labels, actors = load()
        known, start = actors != actors[0], time.perf_counter()
        pieces, sources = cuts(clips[known], 10_000, seed=0)
        gallery = dd.Gallery(pieces, labels[known][sources], actors[known][sources])
        queries = cuts(clips[~known], 40, seed=1)[0]
        dd.recognize(queries[0], gallery)
        build = time.perf_counter() - start
        typical = sorted(queries, key=len)[20]
        peer = sum(peer_searches(gallery, typical))
        whole, short = (best_time(afresh, typical, gallery, n, seconds=3) for n in (None, 300))
        found = [
            [r.label for r in dd.recognize(queries, gallery, shortlist=n)] for n in (None, 300)
        ]
        same = np.mean(np.equal(*found))
        print_row(load.__name__, build, peer, whole, peer / whole, short, whole / short, same)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (actions, styles, unknown, timelines, gait, search)}
    for name in sys.argv[1:] or parts:
        parts[name]()
