"""Known clips, and how far a query lies from each."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._checks import as_flag, check_choice
from ddhmc_jax._jax.compat import eval_context
from ddhmc_jax._jax.devices import in_threads
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.bank import Bank, compared, feature_of
from ddhmc_jax.recognition.body import SharedSystems, share_systems
from ddhmc_jax.recognition.calibration import Calibration, calibrate, calibration_sample
from ddhmc_jax.recognition.conform import conformed
from ddhmc_jax.recognition.discriminant import LearnedBank
from ddhmc_jax.recognition.heading import MeanPose, mean_pose
from ddhmc_jax.recognition.labels import Clips, as_labels, codes_of, joined_labels, named_clips
from ddhmc_jax.recognition.pathways import LEARNED, Pathway, built_in, default_pathways, lone_match
from ddhmc_jax.recognition.timing import common_rate
from ddhmc_jax.recognition.weights import kde_log_weights

_BATCH = 32
_KEPT = (
    "clips",
    "names",
    "labels",
    "groups",
    "rate",
    "shared_systems",
    "mean_pose",
    "own_pathways",
    "calibration",
)


class Gallery:
    """Clips to compare queries with. It does not change once made; see :meth:`extended`.

    A query's posterior over the clips is ``exp(-Σ D / T)``, summed over the pathways. With labels,
    the temperatures ``T`` are learned by leaving out one group at a time, and a pathway that does
    not help gets an infinite one. Without, each ``T`` is a fixed share of its distances' spread.

    Args:
        clips: A list of clips, or a dict such as :func:`read_all` gives.
        labels: Each clip's class.
        groups: What each clip shares with others that a query will not, such as its actor.
        pathways: :class:`Pathway` objects, or any of ``"shape"``, ``"hes"``, ``"travel"``,
            ``"statistics"``, ``"gei"``, ``"gai"``, ``"hog"`` and ``"spikes"``. By default, all that
            apply but the last.
        spread: Whether each of JAX's devices, on all hosts, compares its own share of the clips.
        progress_bar: By default, slow work shows one in terminals and notebooks.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> def orbit(turns):
        ...     angle = np.linspace(0, 2 * np.pi * turns, 40)
        ...     return dd.Clip.from_tracks(np.stack([np.cos(angle), np.sin(angle)], 1), fps=20)
        >>> gallery = dd.Gallery([orbit(1), orbit(2), orbit(3)])
        >>> int(gallery.distances(orbit(2.1)).argmin())
        1
    """

    def __init__(
        self,
        clips: Clips,
        labels: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        pathways: Sequence[str | Pathway] | None = None,
        *,
        spread: bool = False,
        progress_bar: bool | None = None,
    ) -> None:
        given = named_clips(clips)
        example = conformed("clips[0]", given[0][1], given[0][1])
        known = [
            conformed(f"clips[{index}]", clip, example) for index, (_, clip) in enumerate(given)
        ]
        labels = None if labels is None else as_labels("labels", labels, [key for key, _ in given])
        has_classes = labels is not None and 1 < len(set(labels)) < len(labels)
        ways: Any = default_pathways(example, has_classes) if pathways is None else pathways
        ways = ways if isinstance(ways, list | tuple) else [ways]
        has_spikes = any(isinstance(way, str) and way == "spikes" for way in ways)
        self._set_pathways(
            ways,
            example,
            common_rate(known),
            share_systems(known, progress_bar) if has_spikes else None,
            mean_pose(known) if example.masks is None and len(example.points) > 2 else None,
        )
        self.progress_bar, self.spread = progress_bar, as_flag("spread", spread)
        self.clips: tuple[Clip, ...] = ()
        self.names: tuple[str, ...] = ()
        self.labels: tuple[Any, ...] | None = None if labels is None else ()
        self.groups: tuple[Any, ...] | None = None if groups is None else ()
        self.banks: list[Bank] = []
        self._append(given, labels, groups)

    def extended(
        self, clips: Clips, labels: Iterable[Any] | None = None, groups: Iterable[Any] | None = None
    ) -> Self:
        """A new gallery with more clips. It keeps known features, and relearns temperatures."""
        gallery = copy.copy(self)
        gallery._append(named_clips(clips), labels, groups)
        return gallery

    def distances(self, query: Clip, pathway: str | None = None) -> Float[Array, " clips"]:
        """``Σ D / T`` for each clip, or one pathway's ``D``. A model indexes it by clip."""
        found = self.pathway_distances([query])[:, 0]
        found = (
            self.calibration.weights @ found if pathway is None else found[self.index_of(pathway)]
        )
        with eval_context():
            return jax.device_put(found)

    def log_weights(
        self, query: Clip, pathway: str, estimator: str = "gibbs"
    ) -> Float[np.ndarray, " clips"]:
        """A proposal over the clips, up to a constant, from one pathway's distances.

        ``"gibbs"`` gives ``-D / T``. ``"kde"`` weights a clip by the reciprocal of the estimated
        share of distances below its own, which needs no temperature.
        """
        check_choice("estimator", estimator, ("gibbs", "kde"))
        index = self.index_of(pathway)
        found = self.pathway_distances([query])[index, 0]
        if estimator == "kde":
            return kde_log_weights(found)
        return -self.calibration.proposal_weights[index] * found

    def distance_matrix(self, pathway: str | None = None) -> Float[np.ndarray, "clips clips"]:
        """:meth:`distances` with each of the gallery's clips as the query of a row."""
        if pathway is not None:
            return self.banks[self.index_of(pathway)].matrix(self.progress_bar).copy()
        matrices = [bank.matrix(self.progress_bar) for bank in self.banks]
        return np.tensordot(self.calibration.weights, matrices, 1)

    @property
    def temperatures(self) -> dict[str, float]:
        pairs = zip(self.pathways, self.calibration.weights.tolist(), strict=True)
        return {way.name: 1 / weight if weight else np.inf for way, weight in pairs}

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels in order of first appearance. Without labels, each clip is its own class."""
        return tuple(range(len(self)) if self.labels is None else dict.fromkeys(self.labels))

    @property
    def calibration(self) -> Calibration:
        """Learned on first use, in a large gallery from a fixed sample of its clips."""
        if self._calibration is None:
            self._calibration = self.calibrated(self.banks)
        return self._calibration

    def calibrated(
        self, banks: Sequence[Bank], kept: Int[np.ndarray, " kept"] | None = None
    ) -> Calibration:
        """From all the clips, or from those that are ``kept`` while the others are scored."""
        everyone = np.arange(len(self)) if kept is None else kept
        members, probes = calibration_sample(self.class_codes[everyone])
        members, in_all_pairs = everyone[members], kept is not None or len(probes) == len(self)
        found = [bank.held_out(probes, members, in_all_pairs, self.progress_bar) for bank in banks]
        units = [
            np.inf if b.pathway.name in self.own_pathways else lone_match(b.pathway, b.features[0])
            for b in banks
        ]
        classes = None if self.labels is None else self.class_codes[members]
        by_clip = np.array([bank.pathway.distance != LEARNED for bank in banks])
        groups = self.group_codes[members]
        return calibrate(np.array(found), probes, classes, groups, by_clip, np.array(units))

    def features_of(self, queries: Sequence[Clip], name: str = "query") -> list[list[np.ndarray]]:
        """For each pathway, each query's feature."""

        def describe(index: int) -> list[np.ndarray]:
            label = f"{name}[{index}]" if len(queries) > 1 else name
            # A copy, so that what the features cache on it is freed.
            query = replace(conformed(label, queries[index], self.example))
            features = [feature_of(pathway, label, query) for pathway in self.pathways]
            for bank, feature in zip(self.banks, features, strict=False):
                bank.check(label, feature)
            return features

        # Only images keep compiled code busy enough, and users' own code may not bear threads.
        has_images = self.example.given_tracks is None
        workers, rows = None if has_images and not self.own_pathways else 1, [describe(0)]
        for start in progress(range(1, len(queries), _BATCH), "features", self.progress_bar):
            rows += in_threads(describe, range(start, min(start + _BATCH, len(queries))), workers)
        return [list(column) for column in zip(*rows, strict=True)]

    def pathway_distances(
        self, queries: Sequence[Clip]
    ) -> Float[np.ndarray, "pathways queries clips"]:
        """One query's are remembered while it lives, since a model may ask at every trace."""
        if len(queries) > 1 or not isinstance(queries[0], Clip):
            return compared(self.banks, self.features_of(queries), self.progress_bar)
        if queries[0] not in self._remembered:
            self._remembered[queries[0]] = compared(
                self.banks, self.features_of(queries), self.progress_bar
            )
        return self._remembered[queries[0]]

    def index_of(self, pathway: str) -> int:
        names = [way.name for way in self.pathways]
        check_choice("pathway", pathway, names)
        return names.index(pathway)

    def first_of(self, kind: str) -> str:
        for pathway in self.pathways:
            if pathway.kind == kind:
                return pathway.name
        raise ValueError(
            f"This needs a {kind} pathway, and `gallery` has none. Add one to `pathways`."
        )

    def contents(self) -> dict[str, Any]:
        """All that :func:`save` keeps."""
        return {name: getattr(self, name) for name in _KEPT} | {
            "features": {bank.pathway.name: bank.features for bank in self.banks}
        }

    @classmethod
    def from_contents(cls, kept: dict[str, Any], own: Sequence[Pathway], spread: bool) -> Self:
        given = {way.name: way for way in own if way.name in kept["own_pathways"]}
        if lacking := [name for name in kept["own_pathways"] if name not in given]:
            raise ValueError(f"Code is not saved, so pass the gallery's {lacking} as `pathways`.")
        gallery = cls.__new__(cls)
        gallery.progress_bar, gallery.spread = None, as_flag("spread", spread)
        gallery.clips, gallery.names, gallery.labels, gallery.groups = (kept[n] for n in _KEPT[:4])
        ways = [given.get(name) or str(name) for name in kept["features"]]
        gallery._set_pathways(
            ways, kept["clips"][0], kept["rate"], kept["shared_systems"], kept.get("mean_pose")
        )
        gallery._set_features(list(kept["features"].values()))
        for name, way in given.items():
            now, then = feature_of(way, "clips[0]", gallery.example), kept["features"][name][0]
            if now.shape != then.shape or not np.allclose(now, then, 1e-3, 1e-3 * abs(then).max()):
                raise ValueError(f"'{name}' in `pathways` does not give the saved features.")
        gallery._calibration = kept["calibration"]
        return gallery

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        classes = "" if self.labels is None else f" in {len(self.classes)} classes"
        return (
            f"Gallery({len(self)} clips{classes}; {', '.join(way.name for way in self.pathways)})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "_remembered"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _remembered=WeakKeyDictionary())

    def _set_pathways(
        self,
        ways: Sequence[str | Pathway],
        example: Clip,
        rate: float,
        shared: SharedSystems | None,
        mean: MeanPose | None,
    ) -> None:
        self.example, self.rate, self.shared_systems, self.mean_pose = example, rate, shared, mean
        self.own_pathways = tuple(way.name for way in ways if isinstance(way, Pathway))
        self.pathways = tuple(
            way if isinstance(way, Pathway) else built_in(way, example, rate, shared, mean)
            for way in ways
        )
        if not ways or len({way.name for way in self.pathways}) < len(ways):
            raise ValueError("`pathways` must hold at least one, each with a name of its own.")

    def _append(self, given: list[tuple[str, Any]], labels: Any, groups: Any) -> None:
        self.labels = joined_labels("labels", self.labels, labels, given)
        self.groups = joined_labels("groups", self.groups, groups, given)
        names, clips = zip(*given, strict=True)
        known = [bank.features for bank in self.banks] or [[] for _ in self.pathways]
        parts = zip(known, self.features_of(clips, "clips"), strict=True)
        self.clips, self.names = self.clips + clips, self.names + names
        self._set_features([old + new for old, new in parts])

    def _set_features(self, features: list[list[np.ndarray]]) -> None:
        codes = codes_of(self.labels, len(self)), codes_of(self.groups, len(self))
        self.class_codes, self.group_codes = codes
        if self.labels is None and any(way.distance == LEARNED for way in self.pathways):
            raise ValueError("A learned pathway needs `labels`.")
        self.banks = [
            LearnedBank(way, own, *codes)
            if way.distance == LEARNED
            else Bank(way, own, self.spread)
            for way, own in zip(self.pathways, features, strict=True)
        ]
        self._calibration: Calibration | None = None
        self._remembered: WeakKeyDictionary[Clip, np.ndarray] = WeakKeyDictionary()
