"""Recognition's accuracy on real clips, and the speed of a search among 10,000.

python -m tests.benchmarks.recognition [actions | gait | search]
"""

import sys
import time
from functools import partial

import numpy as np
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw_ndim
from scipy.spatial.distance import cdist

import ddhmc_jax as dd
from ddhmc_jax.recognition.recognize import METHODS
from tests.benchmarks.harness import best_time, print_header, print_row
from tests.problems.galleries import cuts, hdm05, kth, weizmann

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


def gait():
    clips, people, scenarios, passes = kth()
    early, names = np.isin(passes, ["pass1", "pass2"]), ("d1", "d3", "d4")
    splits = {
        "within": [((scenarios == s) & early, (scenarios == s) & ~early) for s in names],
        "across": [(scenarios == a, scenarios == b) for a in names for b in names if a != b],
    }
    print_header("Split", "Pathways", "Queries", "Rank 1", "2", "3", "5", "10", "Rank 1 by split")
    for split, pairs in splits.items():
        for pathways in (None, ["shape", "hes"], "shape", "hes", "gei", "gai", "hog"):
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
        if not bank.warps:
            flat = np.reshape(rows, (len(rows), -1))
            calls = [partial(cdist, flat[:1], flat[1:], "cityblock")] * 2
        else:
            block, turned = ((0, 1), (1, len(rows))), [row.T.copy() for row in rows]
            calls = (
                partial(
                    dtw_ndim.distance_matrix_fast, rows, block=block, compact=True, parallel=False
                ),
                partial(dtw_pairwise_distance, turned[:1], turned[1:]),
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
        queries = cuts(clips[~known], 100, seed=1)[0]
        dd.recognize(queries[0], gallery)
        build = time.perf_counter() - start
        typical = sorted(queries, key=len)[50]
        peer = sum(peer_searches(gallery, typical))
        whole, short = (best_time(afresh, typical, gallery, n, seconds=3) for n in (None, 300))
        found = [
            [r.label for r in dd.recognize(queries, gallery, shortlist=n)] for n in (None, 300)
        ]
        same = np.mean(np.equal(*found))
        print_row(load.__name__, build, peer, whole, peer / whole, short, whole / short, same)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("actions", "gait", "search"):
        {"actions": actions, "gait": gait, "search": search}[part]()
