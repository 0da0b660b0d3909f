"""What the columns of a track table mean, from their names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ddhmc_jax.clips.tracks import natural_order

_FRAME = re.compile(r"(frames?|slice)(id|idx|index|number|num|no|nr|n)?|fnum")
_TIME = re.compile(
    r"(?:t|time|trialtime|timestamp|positiont|elapsed)(s|secs?|seconds|ms)?|(seconds)"
)
_OWNER = re.compile(
    r"(track|individuals?|animal|object|subject|person|particle|identity|trajectory|agent)"
    r"(id|name|no|nr|n|number)?"
)
_POINT = re.compile(r"(points?|keypoints?|bodyparts?|joint|marker|landmark|node|part)(id|name)?")
_VAGUE = ("id", "name", "label")
_PLAIN_STEMS = ("", "position", "pos", "centroid", "center", "centre")
_TRUST = (
    "likelihood",
    "confidence",
    "conf",
    "probability",
    "prob",
    "visibility",
    "vis",
    "score",
    "c",
)
# A lone v or p could be a speed, but not beside a number, as in x1, y1, v1.
_NUMBERED_TRUST = r"[vp](?=[\s_]?\d+$)"
_SUFFIXED = re.compile(rf"(.*?)[\s_.:/-]*(x|y|z|{'|'.join(_TRUST)})", re.IGNORECASE)
_PREFIXED = re.compile(
    rf"(x|y|z|{'|'.join(_TRUST)}|{_NUMBERED_TRUST})[\s_.:/-]*(.+)", re.IGNORECASE
)
_RATES = ("vel", "velocity", "speed", "acc", "accel", "acceleration")
_DERIVED = re.compile(r"[\s_.:/-]*(v|a|d|vel|velocity|acc|acceleration|err|error|sd|std)")
_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]$|[\s_](mm|cm|m|um|px|pixels?)$", re.IGNORECASE)
_COORDINATE = re.compile(r"[\s_.:/-][xyXY]$|^[xyXY][\s_.:/\d-]|[a-z\d][XY]$")
_LONGEST_NAME = 200

SECONDS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3, "min": 60.0}


class Place(NamedTuple):
    """The columns that locate one point."""

    point: str
    axes: tuple[int, ...]
    confidence: int | None
    owner: str = ""


class Columns(NamedTuple):
    """Columns by number. ``owners`` and ``point`` name each row's object and point."""

    places: list[Place]
    frame: int | None = None
    time: int | None = None
    time_unit: str | None = None
    owners: tuple[int, ...] = ()
    point: int | None = None
    unit: str | None = None
    up: str | None = None

    @property
    def numeric(self) -> list[int]:
        places = (column for place in self.places for column in (*place.axes, place.confidence))
        return [column for column in (self.frame, self.time, *places) if column is not None]

    @property
    def textual(self) -> list[int]:
        return [column for column in (*self.owners, self.point) if column is not None]


def name_columns(names: Sequence[str]) -> Columns | None:
    """The meaning of a one-row header, or None if it has no x and y."""
    bare, units = zip(*(_split_unit(name[:_LONGEST_NAME]) for name in names), strict=True)
    places = _places(bare)
    if not places:
        return None
    if len(lengths := {units[axis] for place in places for axis in place.axes} - {None}) > 1:
        raise ValueError(f"The coordinates are in {sorted(map(str, lengths))}. Use one unit.")
    keys = [re.sub(r"[\W_]", "", name.casefold()) for name in bare]
    frames, times, owners, points = (
        [column for column, key in enumerate(keys) if pattern.fullmatch(key)]
        for pattern in (_FRAME, _TIME, _OWNER, _POINT)
    )
    if len(points) > 1:
        points = sorted(points, key=lambda column: keys[column].endswith("id"))
    vague = [keys.index(key) for key in _VAGUE if key in keys]
    owners = sorted(owners, key=keys.__getitem__) or vague[:1]
    frame, time, point = (found[0] if found else None for found in (frames, times, points))
    time_unit = None
    if time is not None and (match := _TIME.fullmatch(keys[time])):
        time_unit = units[time] or match[1] or match[2]
    return Columns(places, frame, time, time_unit, tuple(owners), point, units[places[0].axes[0]])


def deeplabcut_columns(levels: dict[str, Sequence[str]]) -> Columns:
    """The meaning of DeepLabCut's header, given its rows by name. Points keep their order."""
    parts = levels["bodyparts"]
    owners = levels.get("individuals", [""] * len(parts))
    found: dict[tuple[str, str], dict[str, int]] = {}
    for column, (owner, part, axis) in enumerate(
        zip(owners, parts, levels["coords"], strict=False)
    ):
        _note(found.setdefault((owner, part), {}), axis, column, part)
    places = [
        _place(part, axes)._replace(owner=owner)
        for (owner, part), axes in found.items()
        if {"x", "y"} <= axes.keys()
    ]
    if not places:
        raise ValueError("The header's `coords` row has no x and y for any body part.")
    return Columns(places, up="-y", unit="px") if len(places[0].axes) == 2 else Columns(places)


def _split_unit(name: str) -> tuple[str, str | None]:
    name = name.strip().lstrip("#").strip()
    match = _UNIT.search(name)
    if not match:
        return name, None
    return name[: match.start()].strip(), (match[1] or match[2] or "").strip().casefold() or None


def _places(names: Sequence[str]) -> list[Place]:
    for pattern, order in ((_SUFFIXED, (1, 2)), (_PREFIXED, (2, 1))):
        found: dict[str, dict[str, int]] = {}
        spelled = {}
        for column, name in enumerate(names):
            if match := pattern.fullmatch(name):
                stem, axis = match.group(*order)
                spelled.setdefault(stem.casefold(), stem)
                # A bare "score" or "c" may be anything.
                if stem or axis.casefold() not in ("score", "c"):
                    _note(found.setdefault(stem.casefold(), {}), axis, column, stem)
        stems = sorted((s for s in found if {"x", "y"} <= found[s].keys()), key=natural_order)
        stems = [stem for stem in stems if stem not in _RATES]
        plain = [stem for stem in _PLAIN_STEMS if stem in stems]
        if plain and (plain[0] in _PLAIN_STEMS[:3] or len(stems) == 1):
            return [_place("", found.get("", {}) | found[plain[0]])]
        if stems:
            _check_pairs(names, found)
            own = [stem for stem in stems if not _is_derived(stem, found)]
            return [_place(spelled[stem], found[stem]) for stem in own]
    return []


def _check_pairs(names: Sequence[str], found: dict[str, dict[str, int]]) -> None:
    for stem, axes in found.items():
        lone = [names[axes[axis]] for axis in "xy" if axis in axes]
        is_other = stem in _RATES or _is_derived(stem, found)
        if len(lone) == 1 and _COORDINATE.search(lone[0]) and not is_other:
            raise ValueError(f"The column '{lone[0]}' has no partner. Mend its name, or delete it.")


def _is_derived(stem: str, found: dict[str, dict[str, int]]) -> bool:
    """Whether it names a rate or an error of another point, as in ``nose_vx``."""
    return any(
        "x" in found.get(stem[:cut], ()) and _DERIVED.fullmatch(stem[cut:])
        for cut in range(2, len(stem))
    )


def _note(axes: dict[str, int], axis: str, column: int, point: str) -> None:
    axis = axis.casefold()
    if axis in axes and axis in ("x", "y", "z"):
        name = f"{point} {axis}".strip()
        raise ValueError(f"Columns {axes[axis] + 1} and {column + 1} both hold '{name}'. Keep one.")
    axes[axis] = column


def _place(point: str, axes: dict[str, int]) -> Place:
    trust = [axes[name] for name in (*_TRUST, "v", "p") if name in axes]
    return Place(point, tuple(axes[a] for a in "xyz" if a in axes), trust[0] if trust else None)
