"""Every argument of every public function, given each kind of bad value in turn.

The answer must be a ValueError or TypeError that names the argument, unless the value is listed
as meaningful.
"""

import inspect
import re

import jax
import numpy as np
import pytest

import ddhmc_jax as dd
from tests.problems import stored
from tests.problems.galleries import gesture
from tests.test_saving import VERSION_1

BAD = {
    "empty": np.zeros(0),
    "nan": np.nan,
    "inf": np.inf,
    "shape": np.ones((2,) * 6),
    "text": "nonsense",
    "type": object(),
}
# Values that are right as they stand, by argument or by function and argument.
MEANINGFUL = {
    "site": {"text"},
    "unit": {"text"},
    "Pathway.name": {"text"},
    "save.path": {"text"},
    "run_to_disk.path": {"text"},
    "find_proposal.position": {"shape"},
    "gai_distance.a": {"shape"},
    "gai_distance.b": {"shape"},
    "dtw_matrix.queries": {"shape"},
}
RESULTS = """Alignment Annotation BodyFit Clip DDHMCInfo DDHMCState Deconvolution Energies
Evaluation Evidence SequenceModel
MissingDataWarning ModeSummary Proposal ReadError Recognition Result SamplingWarning
Segmentation SparseFit SpikeModel"""


def calls(tmp_path):
    """Each function, with good values for the arguments that it needs."""
    clip, gallery, system = gesture("nod", 0), stored.gallery(), stored.system()
    masks, series, fit = (
        stored.silhouettes().masks,
        np.ones((40, 2)),
        dd.load(VERSION_1 / "fit.ddhmc"),
    )
    table, key = dd.load(VERSION_1 / "proposal.ddhmc"), jax.random.key(0)
    np.save(tmp_path / "clip.npy", clip.positions)
    tracks = {"positions": clip.positions, "fps": 30}
    pair, query = {"a": series, "b": series}, {"query": clip, "gallery": gallery}
    sampler = {"logdensity_fn": stored.logdensity, "proposal": table}
    weights, y = {"log_weights": np.zeros(2)}, {"y": series, "system": system}
    labelled = {"clips": [clip, clip], "labels": ["a", "b"]}
    scores = dd.evaluate(gallery)
    return [
        ((dd.DDHMC, dd.sample), {"model": stored.model}),
        ((dd.DDHMCMotion, dd.DDHMCShape), {"model": stored.model} | query),
        ((dd.ddhmc, dd.ddhmc_adaptation), sampler),
        ((dd.ddhmc_motion,), sampler | weights),
        ((dd.ddhmc_shape,), sampler | weights | {"log_screen": np.zeros(2)}),
        ((dd.guided,), {"proposal": table} | weights),
        (
            (dd.find_proposal,),
            {"rng_key": key, "logdensity_fn": lambda x: -(x**2), "position": 0.0},
        ),
        ((dd.mode_summary, dd.log_evidence, dd.plot_modes), {"mcmc": stored.mcmc()}),
        ((dd.run_to_disk,), {"mcmc": stored.mcmc(), "path": tmp_path / "run", "rng_key": key}),
        ((dd.open_run,), {"path": VERSION_1 / "run"}),
        ((dd.spread,), {"function": abs}),
        ((dd.save,), {"value": system, "path": tmp_path / "saved"}),
        ((dd.load,), {"path": VERSION_1 / "gallery.ddhmc"}),
        ((dd.read, dd.read_all), {"path": tmp_path / "clip.npy", "fps": 30}),
        ((dd.Clip.from_tracks, dd.energies, dd.hes, dd.action), tracks),
        ((dd.Clip.from_silhouettes,), {"masks": masks, "fps": 30}),
        ((dd.normalize,), {"positions": clip.positions}),
        ((dd.springs,), {"pairs": [(0, 1)]}),
        (
            (dd.landmarks, dd.gai, dd.gei, dd.mei, dd.mhi, dd.gait_cycle, dd.plot_templates),
            {"masks": masks},
        ),
        ((dd.hog,), {"frames": masks}),
        ((dd.dtw, dd.dtw_path, dd.gai_distance, dd.shape_distance, dd.plot_alignment), pair),
        ((dd.dtw_matrix,), {"queries": series}),
        ((dd.Pathway,), {"name": "length", "feature": len}),
        ((dd.Gallery, dd.SpikeClassifier().fit), labelled),
        ((gallery.extended,), labelled | {"groups": [1, 1]}),
        ((gallery.distances, gallery.log_weights), {"query": clip, "pathway": "hes"}),
        ((dd.recognize, dd.clip_model), query),
        (
            (dd.annotate, dd.sequence_model),
            {"recording": query["query"], "gallery": query["gallery"]},
        ),
        ((dd.evaluate, dd.plot_distances), {"gallery": gallery}),
        ((dd.LDS,), {"A": system.A, "B": system.B, "C": system.C}),
        ((system.simulate, fit.synthesize), {"u": np.ones(9)}),
        ((system.impulse_response,), {"frames": 9}),
        ((system.scaled,), {"factor": 2}),
        ((dd.add_format,), {"suffixes": [".unused"], "sniff": None, "open": print}),
        ((dd.deconvolve, dd.spike_model), y),
        ((dd.fit_sparse_lds,), {"y": series}),
        ((dd.fit_body, dd.plot_poses, dd.plot_hes, dd.plot_phase), {"clip": clip}),
        ((dd.segment,), {"clip_or_angles": series, "fps": 30}),
        ((dd.SpikeClassifier, gallery.distance_matrix), {}),
        ((dd.plot_confusion,), {"evaluation": scores}),
        ((dd.plot_match_curves,), {"evaluations": scores}),
        ((dd.plot_spikes,), {"fit": fit}),
        ((dd.plot_segments,), {"segmentation": dd.segment(series, 30)}),
    ]


def bad_values(good):
    yield from BAD.items()
    if isinstance(good, np.ndarray):
        yield "all nan", np.full(good.shape, np.nan)
        yield "all inf", np.full(good.shape, np.inf)
        yield "no rows", good[:0]


def fault(function, arguments, name):
    try:
        function(**arguments)
    except (ValueError, TypeError, FileNotFoundError) as error:
        return None if re.search(rf"`{name}\b", str(error)) else repr(error)
    except Exception as error:
        return repr(error)
    return "accepted"


@pytest.mark.filterwarnings("ignore")
def test_each_bad_argument_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults, tried = [], []
    for functions, good in calls(tmp_path):
        for function in functions:
            tried.append(function)
            title = getattr(function, "__name__", type(function).__name__)
            for name, parameter in inspect.signature(function).parameters.items():
                if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                    continue
                allowed = MEANINGFUL.get(name) or MEANINGFUL.get(f"{title}.{name}", ())
                for kind, value in bad_values(good.get(name)):
                    if kind not in allowed and (
                        found := fault(function, good | {name: value}, name)
                    ):
                        faults.append(f"{title}({name}={kind}): {found:.150}")
    assert not faults, "\n".join(faults)
    assert {name for name in dd.__all__ if getattr(dd, name) not in tried} == set(RESULTS.split())
