"""The text exports of capture systems, whose marker names stand above or apart from X, Y, Z."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from ddhmc_jax.clips.columns import Columns, Place
from ddhmc_jax.clips.tables import from_columns
from ddhmc_jax.clips.tracks import Recording
from ddhmc_jax.io.cells import COMMENT, filled_rows, parse_cells, split_cells
from ddhmc_jax.io.sources import Source, numbers

_HEADER_LINES, _TITLE_LINES = 40, 10
_AXIS = re.compile(r"([xyz])\d*", re.IGNORECASE)
_SECTION = re.compile(r'"?(trajectories|devices|joints|segments|model outputs)["\s,;]*', re.I)
_RATE = re.compile(r'"?[\d.,]+["\s,;]*')
_TRC, _MOTIVE, _QUALISYS = ("pathfiletype",), ("format version",), ("no_of_frames", "file_version")
_MOTIVE_UNITS = {"meters": "m", "centimeters": "cm", "millimeters": "mm"}

_Row = tuple[int, list[str]]


def is_trc(source: Source) -> bool:
    return _opening(source, _TRC) is not None


def read_trc(source: Source) -> Recording:
    """OpenSim's and Motion Analysis's Track Row Column files."""
    rows, separator = _header(source.lines, _opening(source, _TRC) or 0)
    at = _row_of(rows, "frame#")
    if at < 2 or not is_trc(source):
        raise ValueError("line 1: A TRC file starts with PathFileType, then its rate and names.")
    facts = dict(zip((key.casefold() for key in rows[at - 2][1]), rows[at - 1][1], strict=False))
    names = [name for name in rows[at][1][2:] if name]
    places = [Place(name, (2 + 3 * k, 3 + 3 * k, 4 + 3 * k), None) for k, name in enumerate(names)]
    columns = Columns(places, frame=0, unit=facts.get("units", "").casefold() or None)
    rate = numbers([facts.get("datarate", "")], rows[at - 1][0], 1)[0]
    return _body(source.lines, rows[min(at + 1, len(rows) - 1)][0], separator, columns, rate)


def is_vicon(source: Source) -> bool:
    pairs = pairwise(line for _, line in _first_rows(source))
    return any(_SECTION.fullmatch(title) and _RATE.fullmatch(rate) for title, rate in pairs)


def read_vicon(source: Source) -> Recording:
    """The Trajectories section of a Nexus export. A name is ``subject:marker``."""
    lines = source.lines
    titles = {
        n: found[1].casefold()
        for n, line in enumerate(lines)
        if (found := _SECTION.fullmatch(line))
    }
    first = next((n for n, title in titles.items() if title == "trajectories"), None)
    if first is None:
        raise ValueError("line 1: It has no Trajectories section. Export those too.")
    lines = lines[: min((n for n in titles if n > first), default=len(lines))]
    rows, separator = _header(lines, first)
    if _row_of(rows, "frame") != 3 or len(rows) < 5:
        raise ValueError(f"line {first + 1}: The rate, names, axes and units must follow.")
    (line, rate), (_, names), (_, axes), (last, units) = rows[1:5]
    places = _places(names, axes)
    unit = _cell(units, places[0].axes[0]).casefold() or None
    columns = Columns(places, frame=0, unit=unit, up="+z")
    return _body(lines, last, separator, columns, numbers(rate[:1], line, 1)[0])


def is_motive(source: Source) -> bool:
    return _opening(source, _MOTIVE) is not None


def read_motive(source: Source) -> Recording:
    """OptiTrack's export. Rotations are left out, and so are the markers that a solver predicts."""
    rows, separator = _header(source.lines, _opening(source, _MOTIVE) or 0)
    at, (line, first) = _row_of(rows, "frame"), rows[0]
    facts = dict(zip((key.casefold() for key in first[::2]), first[1::2], strict=False))
    levels = {_cell(cells, 1).casefold(): cells for _, cells in rows[1:at]}
    axes = [
        axis
        if _cell(rows[at - 1][1], column).casefold() == "position"
        and not _cell(levels.get("type", []), column).casefold().endswith(" marker")
        else ""
        for column, axis in enumerate(rows[at][1])
    ]
    unit = _MOTIVE_UNITS.get(facts.get("length units", "").casefold())
    columns = Columns(_places(levels.get("name", []), axes), frame=0, unit=unit, up="+y")
    rate = numbers([facts.get("export frame rate", "")], line, 1)[0]
    return _body(source.lines, rows[at][0], separator, columns, rate, len(axes))


def is_qualisys(source: Source) -> bool:
    return _opening(source, _QUALISYS) is not None


def read_qualisys(source: Source) -> Recording:
    """Track Manager's 3D export, with or without its columns of frames and its row of titles."""
    rows, separator = _header(source.lines, _opening(source, _QUALISYS) or 0)
    facts = {cells[0].casefold(): (line, cells[1:]) for line, cells in rows}
    names = [name for name in rows[_row_of(rows, "marker_names")][1][1:] if name]
    line, rate = facts.get("frequency", (1, []))
    data = (row for row in rows if not row[1][0][:1].isalpha() or row[1][0].casefold() == "null")
    line_of_data, _ = next(data, (len(source.lines) + 1, []))
    titles = next(cells for line, cells in reversed(rows) if line < line_of_data)
    if f"{names[0]} X" in titles:
        starts = [titles.index(f"{name} X") for name in names]
    else:
        widest = max(len(cells) - (cells[-1] == "") for line, cells in rows if line >= line_of_data)
        if widest - 3 * len(names) not in (0, 2):
            raise ValueError(f"line {line_of_data}: The columns are unclear. Export their titles.")
        starts = list(range(widest - 3 * len(names), widest, 3))
    places = [Place(name, (k, k + 1, k + 2), None) for name, k in zip(names, starts, strict=True)]
    columns = Columns(places, frame=0 if starts[0] else None, unit="mm", up="+z")
    width, rate = max(len(cells) for _, cells in rows), numbers(rate[:1], line, 1)[0]
    return _body(source.lines, line_of_data - 1, separator, columns, rate, width)


def _first_rows(source: Source) -> Iterator[tuple[int, str]]:
    return islice(filled_rows(source.top.splitlines(), 0), _TITLE_LINES)


def _opening(source: Source, words: tuple[str, ...]) -> int | None:
    """How many lines, such as a title, stand above the one that starts with a format's word."""
    starts = (n for n, line in _first_rows(source) if line.strip(' "').casefold().startswith(words))
    return next((number - 1 for number in starts), None)


def _header(lines: list[str], skipped: int) -> tuple[list[_Row], str]:
    """The first rows as cells, and the separator. A spreadsheet may have changed that."""
    rows = (row for row in filled_rows(lines, skipped) if not COMMENT.match(row[1]))
    rows = list(islice(rows, _HEADER_LINES))
    separator = next((m for m in "\t;" if sum(m in line for _, line in rows[:5]) > 1), ",")
    return [(line, split_cells(text, separator) or [""]) for line, text in rows], separator


def _row_of(rows: list[_Row], first_cell: str) -> int:
    for index, (_, cells) in enumerate(rows):
        if cells[0].casefold() == first_cell and any(cells[1:]):
            return index
    raise ValueError(f"line 1: The header has no row that starts with '{first_cell}'.")


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _places(names: list[str], axes: list[str]) -> list[Place]:
    """A point for each run of X, Y, Z, named by the cell above its X."""
    letters = "".join(found[1].lower() if (found := _AXIS.fullmatch(a)) else "." for a in axes)
    places = []
    for run in re.finditer("xyz", letters):
        owner, _, point = _cell(names, run.start()).rpartition(":")
        places.append(Place(point, tuple(range(*run.span())), None, owner))
    if not places:
        raise ValueError("line 1: The header names no positions. Export them as X, Y, Z.")
    return places


def _body(
    lines: list[str], skipped: int, separator: str, columns: Columns, rate: float, width: int = 0
) -> Recording:
    """These tools leave out the separators after the last marker that was seen."""
    names = [(place.owner, place.point) for place in columns.places]
    if len(set(names)) < len(names) or not names:
        raise ValueError(f"line {skipped}: Every marker needs a name of its own.")
    width = max(width, max(columns.numeric) + 1, len(split_cells(lines[skipped - 1], separator)))
    table = parse_cells(lines, skipped, "", separator, width, columns, is_ragged=True)
    return from_columns(table, columns)._replace(fps=float(rate))
