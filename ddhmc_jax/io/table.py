"""Track tables as text: find the header and the separator, and leave the cells to NumPy."""

import configparser
import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from ddhmc_jax.features.columns import Columns, Place, deeplabcut_columns, name_columns
from ddhmc_jax.features.tables import Table, from_columns
from ddhmc_jax.features.tracks import Recording
from ddhmc_jax.io.sources import read_lines

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEADER_LINES = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A spreadsheet's errors, such as #DIV/0!, also start with the sign.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_LEVELS = ("scorer", "individuals", "bodyparts", "coords")
_MOT = Columns([Place("", (2, 3), None), Place("", (4, 5), 6)], frame=0, owners=(1,))

_Rows = list[tuple[int, str]]


def read_table(path: Path) -> Recording:
    rows = [
        (number, line)
        for number, line in enumerate(read_lines(path), 1)
        if line.strip(' \t;,|"\x1a\0')
    ]
    found = []
    for index, (number, line) in enumerate(rows[:_HEADER_LINES]):
        splits = [(mark, cells) for mark in _SEPARATORS if len(cells := _cells(line, mark)) > 1]
        # The rest of DeepLabCut's header, or the data, end the search.
        if found and any(
            cells[0].casefold() == "bodyparts" or sum(map(_is_number, cells[:20])) > 1
            for _, cells in splits
        ):
            break
        for separator, cells in splits:
            # One bad cell must not turn the first row into a title.
            width = len(cells) - (cells[-1] == "")
            if 7 <= width <= 10 and sum(map(_is_number, cells)) >= width - 1:
                return _mot(path, rows[index:], separator)
            try:
                header = _header(rows[index : index + 4], separator)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            if header is not None:
                # A title may mention x and y too, so the line that names most is the header.
                named = len(header[0].numeric + header[0].textual)
                found.append((named, -index, separator, len(cells), *header))
                break
    if not found:
        raise _no_header(rows[0][0] if rows else 1)
    _, index, separator, width, columns, height = max(found, key=lambda header: header[:2])
    number, line = rows[-index]
    body = [row for row in rows[height - index :] if row[1] != line]
    return from_columns(_parse(body, separator, width, columns, number), columns)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell[:40]))


def _no_header(line: int) -> ValueError:
    return ValueError(
        f"line {line}: No header names the coordinates. Use columns such as 'frame, id, x, y', "
        "or 'frame, nose_x, nose_y'."
    )


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(None if separator == " " else separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _header(rows: _Rows, separator: str) -> tuple[Columns, int] | None:
    """The meaning of a header that starts at the first row, and its number of rows."""
    cells = [_cells(line, separator) or [""] for _, line in rows]
    levels = {}
    for row in cells:
        if row[0].casefold() not in _LEVELS:
            break
        levels[row[0].casefold()] = row
    if {"bodyparts", "coords"} <= levels.keys():
        return deeplabcut_columns(levels)._replace(frame=0), len(levels)
    columns = name_columns(cells[0])
    if columns is None:
        return None
    # Below the names, TrackMate writes two more rows of names and one of units.
    height = 1
    for row in cells[1:]:
        row += [""] * len(cells[0])
        known = [row[column] for column in columns.numeric]
        if not any(known) or any(map(_is_number, known)):
            break
        height += 1
        time_unit, unit = (
            None if column is None else row[column].strip("()[] ").casefold() or None
            for column in (columns.time, columns.places[0].axes[0])
        )
        if unit != "x":
            columns = columns._replace(time_unit=time_unit, unit=unit)
    return columns, height


def _parse(rows: _Rows, separator: str, width: int, columns: Columns, header: int) -> Table:
    rows = [row for row in rows if not _COMMENT.match(row[1])]
    if not rows:
        raise ValueError(f"line {header}: The header is followed by no rows.")
    last, spare = max(columns.numeric + columns.textual), "\x1f"
    mark, lines = (spare if separator == " " else separator), []
    if any('"' in line for _, line in rows):
        mark = spare
    for number, line in rows:
        if mark == spare or line.count(mark) + 1 != width:
            cells = _cells(line, separator)
            if len(cells) <= last or any(cells[width:]):
                raise ValueError(
                    f"line {number} has {len(cells)} cells, but the header has {width}. The file "
                    "may be cut short, or a value may hold the separator."
                )
            line = mark.join(cell.replace(mark, " ") for cell in cells)
        if last < width // 2:
            line = mark.join(line.split(mark, last + 1)[: last + 1])
        lines.append(line)

    def load(lines: list[str], used: list[int], kind: type) -> dict[int, Any]:
        options: dict[str, Any] = {"delimiter": mark, "comments": None, "ndmin": 2, "unpack": True}
        arrays = np.loadtxt(lines, kind, usecols=used, **options) if used else ()
        return dict(zip(used, arrays, strict=True))

    gap, filler = 2 * mark, f"{mark}nan{mark}"
    whole = [
        f"{line}{mark}".replace(gap, filler).replace(gap, filler)
        if gap in line or line.endswith(mark)
        else line
        for line in lines
    ]
    try:
        cells = load(whole, columns.numeric, float)
    except ValueError:
        cells = load(lines, columns.numeric, object)
    return Table(
        cells | load(lines, columns.textual, object), "line", [number for number, _ in rows]
    )


def _mot(path: Path, rows: _Rows, separator: str) -> Recording:
    """Rows of frame, id, left, top, width, height and a flag. The point is the box's centre."""
    width = len(_cells(rows[0][1], separator))
    table = _parse(rows, separator, width, _MOT, rows[0][0])
    ids = {cell.strip() for cell in set(table.cells[1])}
    if not all(re.fullmatch(r"-?\d+(\.0*)?", name) for name in ids):
        raise _no_header(rows[0][0])
    if ids == {"-1"}:
        raise ValueError(f"line {rows[0][0]}: These are detections, with no ids. Track them first.")
    sightings = []
    for part in from_columns(table, _MOT).sightings:
        corner, size = part.positions.swapaxes(0, 1)
        if np.any(size <= 0) or part.confidence is None or np.any(np.abs(part.confidence) > 100):
            raise _no_header(rows[0][0])
        centers = np.where(part.confidence[:, 1:] == 0, np.nan, corner + size / 2)
        sightings.append(part._replace(points=[""], positions=centers[:, None], confidence=None))
    settings = configparser.ConfigParser(strict=False, interpolation=None)
    for folder in path.absolute().parents[:2][::-1]:
        if (info := folder / "seqinfo.ini").is_file():
            try:
                settings.read_file(read_lines(info), info.name)
            except configparser.Error as error:
                raise ValueError(f"Its {info.name} is damaged: {error}") from error
    return Recording(
        sightings, settings.getfloat("Sequence", "frameRate", fallback=None), "-y", "px"
    )
