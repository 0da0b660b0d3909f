"""Which class a query belongs to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ddhmc_jax._checks import as_count, check_choice, check_type
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition import fusion
from ddhmc_jax.recognition.calibration import Calibration
from ddhmc_jax.recognition.chains import sampled_shares
from ddhmc_jax.recognition.discriminant import LearnedBank
from ddhmc_jax.recognition.gallery import Gallery

_RANKINGS = {
    "ti": fusion.total_integration,
    "pi": fusion.partial_integration,
    "wi": fusion.weighted_integration,
    "algorithm2": fusion.printed_shape,
    "algorithm3": fusion.printed_motion,
}
METHODS = ("posterior", "ddhmc_shape", "ddhmc_motion", *_RANKINGS)
_BATCH = 64


@dataclass(frozen=True, repr=False, eq=False)
class Recognition:
    """The result of :func:`recognize`.

    Attributes:
        label: The best class, even if nothing matches. Without labels, the best clip's index.
        probabilities: Each class's, best first. None for the methods that only rank.
        ranking: The gallery's clips by index, best first.
        clip_probabilities: In the gallery's order, or None.
        is_match: False for an unknown action: one that lies further from its nearest class, or
            more evenly between two, than the gallery's own clips do when their groups are left
            out. The probabilities then mean little.
    """

    label: Any
    probabilities: dict[Any, float] | None
    ranking: Int[np.ndarray, " clips"]
    clip_probabilities: Float[np.ndarray, " clips"] | None
    is_match: bool

    def __repr__(self) -> str:
        best = [f"{label!r}: {share:.1%}" for label, share in (self.probabilities or {}).items()]
        text = ", ".join(best[:3] or [repr(self.label)])
        return f"Recognition({text})" if self.is_match else f"Recognition(no match; nearest {text})"


@overload
def recognize(
    query: Clip,
    gallery: Gallery,
    method: str = ...,
    *,
    shortlist: int | None = ...,
    seed: int = ...,
) -> Recognition: ...
@overload
def recognize(
    query: Iterable[Clip] | Mapping[Any, Clip],
    gallery: Gallery,
    method: str = ...,
    *,
    shortlist: int | None = ...,
    seed: int = ...,
) -> Any: ...
def recognize(
    query: Any,
    gallery: Gallery,
    method: str = "posterior",
    *,
    shortlist: int | None = None,
    seed: int = 0,
) -> Any:
    """Compare a clip with a gallery. A list or dict of clips gives a list or dict of results.

    Args:
        query: The clip or clips.
        gallery: The known clips.
        method: ``"posterior"`` computes the product of the pathways exactly. ``"ddhmc_shape"`` and
            ``"ddhmc_motion"`` sample it. ``"ti"``, ``"pi"`` and ``"wi"`` are the thesis's total,
            partial and weighted integration, and ``"algorithm2"`` and ``"algorithm3"`` its printed
            algorithms; these only rank, by the gallery's first form and first motion pathway.
        shortlist: Compare only this many clips by the costly pathways, chosen by the cheap ones.
        seed: For the methods that draw random numbers.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> def orbit(turns):
        ...     angle = np.linspace(0, 2 * np.pi * turns, 40)
        ...     return dd.Clip.from_tracks(np.stack([np.cos(angle), np.sin(angle)], 1), fps=20)
        >>> gallery = dd.Gallery(map(orbit, (1, 1.2, 3, 3.2)), ["slow", "slow", "fast", "fast"])
        >>> dd.recognize(orbit(3.1), gallery).label
        'fast'
    """
    check_type("gallery", gallery, Gallery)
    check_choice("method", method, METHODS)
    seed = as_count("seed", seed, 0)
    if isinstance(query, Mapping):
        results = recognize(list(query.values()), gallery, method, shortlist=shortlist, seed=seed)
        return dict(zip(query, results, strict=True))
    is_many = (
        isinstance(query, Iterable)
        and not isinstance(query, Clip | str)
        and not hasattr(query, "dtype")
    )
    queries: list[Any] = list(query) if is_many else [query]
    results = []
    if shortlist is not None and as_count("shortlist", shortlist) < len(gallery):
        results = [_two_level(one, gallery, method, shortlist, seed) for one in queries]
    else:
        everyone = np.arange(len(gallery))
        for start in range(0, len(queries), _BATCH):
            found = gallery.pathway_distances(queries[start : start + _BATCH]).swapaxes(0, 1)
            results += [
                judge(d, everyone, gallery, gallery.calibration, method, seed) for d in found
            ]
    return results if is_many else results[0]


def judge(
    distances: Float[np.ndarray, "pathways members"],
    members: Int[np.ndarray, " members"],
    gallery: Gallery,
    calibration: Calibration,
    method: str,
    seed: int,
) -> Recognition:
    """Recognition among some of the gallery's clips."""
    energies, classes = calibration.weights @ distances, gallery.classes
    is_match = calibration.is_match(energies, gallery.class_codes[members])
    if method in _RANKINGS:
        form, motion = (gallery.index_of(gallery.first_of(kind)) for kind in ("form", "motion"))
        # The printed algorithms have no temperature, so they get a unit that suits any data.
        scaled = distances / (4 * calibration.spread[:, None])
        ranking = members[
            _RANKINGS[method](scaled[form], scaled[motion], np.random.default_rng(seed))
        ]
        return Recognition(classes[gallery.class_codes[ranking[0]]], None, ranking, None, is_match)
    shares = softmax(-energies)
    if method != "posterior":
        log_weights = -calibration.proposal_weights[:, None] * distances
        proposed, screen = log_weights[gallery.index_of(gallery.first_of("motion"))], None
        if method == "ddhmc_shape":
            form = log_weights[gallery.index_of(gallery.first_of("form"))]
            proposed, screen = form, form + proposed
        shares = sampled_shares(energies, proposed, screen, seed)
    by_clip = np.bincount(members, shares, len(gallery))
    by_class = np.bincount(gallery.class_codes, by_clip)
    # Where probabilities round to zero, the energies still order the clips and their classes.
    ranking = members[np.lexsort((energies, -shares))]
    met = dict.fromkeys([*gallery.class_codes[ranking].tolist(), *range(len(classes))])
    order = sorted(met, key=lambda code: -by_class[code])
    probabilities = {classes[code]: float(by_class[code]) for code in order}
    return Recognition(classes[order[0]], probabilities, ranking, by_clip, is_match)


def _two_level(query: Clip, gallery: Gallery, method: str, count: int, seed: int) -> Recognition:
    """The pathways without warping make the shortlist.

    A learned one ranks only classes, so unless another is trusted, the cheapest warp joins in.
    """
    banks, weights = gallery.banks, gallery.calibration.weights
    trusted = np.flatnonzero(weights).tolist() or [0]
    features = gallery.features_of([query])
    first = {at: banks[at].distances(features[at])[0] for at in trusted if not banks[at].warps}
    scores = sum((weights[at] * found for at, found in first.items()), np.zeros(len(gallery)))
    warping = [at for at in trusted if banks[at].warps]
    if warping and all(isinstance(banks[at], LearnedBank) for at in first):
        cheapest = min(
            warping, key=lambda at: (banks[at].pathway.name == "travel", banks[at].cost())
        )
        scores += weights[cheapest] * banks[cheapest].rough_distances(features[cheapest][0])
    order = np.argsort(scores)
    members = order[:count]
    distances = [
        first[at][members] if at in first else bank.taking(members).distances(features[at])[0]
        for at, bank in enumerate(banks)
    ]
    result = judge(np.array(distances), members, gallery, gallery.calibration, method, seed)
    return replace(result, ranking=np.concatenate([result.ranking, order[count:]]))
