"""The records that files may hold. Loading builds nothing else.

The names on the left of each entry are the format and never change. Classes and their
attributes may be renamed freely, on the right.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from ddhmc_jax.adaptation.metric import Moments
from ddhmc_jax.adaptation.windows import WarmupState
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tracks import Tracks
from ddhmc_jax.lds.identification import SparseFit
from ddhmc_jax.lds.system import LDS
from ddhmc_jax.mcmc.density import Point
from ddhmc_jax.mcmc.discrete import Categorical, DiscreteLogistic, Group, Informed, Surrogate
from ddhmc_jax.mcmc.hierarchy import Chains, Groups, Hierarchy, Splines
from ddhmc_jax.mcmc.proposal import Proposal, SearchRecord, Tuning
from ddhmc_jax.mcmc.reparameterisation import Bins, Circles, LowRank
from ddhmc_jax.mcmc.symmetries import Axes, Blocks, Permutation
from ddhmc_jax.mcmc.transports import Affine
from ddhmc_jax.recognition.body import BodyFit, SharedSystems
from ddhmc_jax.recognition.calibration import Calibration
from ddhmc_jax.recognition.heading import MeanPose
from ddhmc_jax.sampling.bridge import Evidence
from ddhmc_jax.sampling.chains import ChainsState
from ddhmc_jax.sampling.result import Relabelling, Result


class Record(NamedTuple):
    """``fields`` maps each stored name to the attribute, and keyword of ``kind``, that holds it."""

    kind: Callable[..., Any]
    fields: dict[str, str]


def _record(kind: Callable[..., Any], fields: str) -> Record:
    """A field is written ``stored`` or, where the attribute differs, ``stored=attribute``."""
    pairs = (field.split("=") for field in fields.split())
    return Record(kind, {pair[0]: pair[-1] for pair in pairs})


RECORDS = {
    "Proposal": _record(
        Proposal,
        "log_weights charts=transports tuning anchors laws=distributions groups search maps "
        "folded listed",
    ),
    "Chart": _record(Affine, "center root=scale inverse_root=inverse_scale log_det"),
    "Tuning": _record(Tuning, "step_size fade_time=switch_time uses_nuts borrows"),
    "TableLaw": _record(Categorical, "log_probs"),
    "CountLaw": _record(DiscreteLogistic, "center scale"),
    "Group": _record(Group, "members low reach colours owners screen=surrogate informed"),
    "Informed": _record(Informed, "entries cumulative"),
    "Screen": _record(Surrogate, "applies log_scores"),
    "SearchRecord": _record(
        SearchRecord,
        "hits by_luck=from_random_start num_starts unseen_mass is_cut_short tempered_evidence",
    ),
    "Hierarchy": _record(
        Hierarchy,
        "parts border coupling sites center anchor slope scales log_gains drifts splines",
    ),
    "Groups": _record(Groups, "places curvature"),
    "Chains": _record(Chains, "places curvature"),
    "Splines": _record(Splines, "lowest slopes"),
    "LowRank": _record(LowRank, "center widths axes stretches"),
    "Circles": _record(Circles, "coordinates cuts is_periodic"),
    "Bins": _record(Bins, "coordinates loc scale count"),
    "Axes": _record(Axes, "slots strides"),
    "Permutation": _record(
        Permutation, "reals integers simplexes labels lowest features centers widths unsigned turns"
    ),
    "Blocks": _record(Blocks, "owners signs shifts log_weights center widths is_exact group"),
    "Relabelling": _record(Relabelling, "solutions samples options"),
    "Point": _record(Point, "x d logdensity gradient"),
    "Moments": _record(Moments, "count point_mean gradient_mean point_cov gradient_cov cross"),
    "WarmupState": _record(WarmupState, "proposal visits counts moments"),
    "ChainsState": _record(ChainsState, "points warmup step with_nuts"),
    "Evidence": _record(Evidence, "value standard_error"),
    "Result": _record(
        Result, "samples statistics proposal centers plates observed evidence relabelling"
    ),
    # Only version 1 holds these, at the start of a run.
    "Launch": _record(SimpleNamespace, "fingerprint proposal points"),
    "DDHMCState": _record(SimpleNamespace, "position logdensity logdensity_grad"),
    "Clip": _record(
        Clip, "fps given_tracks up unit angles angle_names limbs bones masks frames name"
    ),
    "Tracks": _record(Tracks, "positions missing points owners unseen start"),
    "Calibration": _record(Calibration, "trust spread furthest_match largest_ratio"),
    "MeanPose": _record(MeanPose, "points pose weights axes"),
    "LDS": _record(LDS, "A B C"),
    "SparseFit": _record(SparseFit, "system u x0 offset reconstruction error penalty"),
    "BodyFit": _record(BodyFit, "parts"),
    "SharedSystems": _record(SharedSystems, "systems penalty fps rate"),
}
_NAMES = {record.kind: name for name, record in RECORDS.items()}
del _NAMES[SimpleNamespace]


def to_record(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The stored name and items of a value, or None if it is no record."""
    if (name := _NAMES.get(type(value))) is None:
        return None
    return name, {key: getattr(value, field) for key, field in RECORDS[name].fields.items()}


def from_record(name: str, items: dict[str, Any]) -> Any:
    """A field that an earlier version lacks takes its default."""
    kind, fields = RECORDS[name]
    return kind(**{fields[key]: item for key, item in items.items()})
