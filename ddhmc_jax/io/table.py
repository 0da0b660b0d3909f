"""Track tables as text: find the header and the separator."""

import configparser
import re
from itertools import islice
from pathlib import Path

import numpy as np

from ddhmc_jax.clips.columns import Columns, Place, deeplabcut_columns, name_columns
from ddhmc_jax.clips.tables import from_columns
from ddhmc_jax.clips.tracks import Recording
from ddhmc_jax.io.cells import filled_rows, parse_body, parse_cells, split_cells
from ddhmc_jax.io.sources import Source, read_lines

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEADER_LINES = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_LEVELS = ("scorer", "individuals", "bodyparts", "coords")
_MOT = Columns([Place("", (2, 3), None), Place("", (4, 5), 6)], frame=0, owners=(1,))

_Rows = list[tuple[int, str]]


class NoTracksError(ValueError):
    """The text may be notes."""


def read_table(source: Source) -> Recording:
    found, rows = [], list(islice(filled_rows(source.top.splitlines(), 0), _HEADER_LINES + 4))
    # NumPy writes its header as a comment.
    rows = [(number, line.removeprefix("# ")) for number, line in rows]
    for index, (number, line) in enumerate(rows[:_HEADER_LINES]):
        splits = [
            (mark, cells) for mark in _SEPARATORS if len(cells := split_cells(line, mark)) > 1
        ]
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
                return _mot(source.path, source.lines, number, separator)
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
    header, end = rows[-index][1], rows[height - index - 1][0]
    return from_columns(parse_body(source, end, header, separator, width, columns), columns)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell[:40]))


def _no_header(line: int) -> ValueError:
    return NoTracksError(
        f"line {line}: No header names the coordinates. Use columns such as 'frame, id, x, y', "
        "or 'frame, nose_x, nose_y'. If it is not a table of tracks, move it away."
    )


def _header(rows: _Rows, separator: str) -> tuple[Columns, int] | None:
    """The meaning of a header that starts at the first row, and its number of rows."""
    cells = [split_cells(line, separator) or [""] for _, line in rows]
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
            None if column is None else row[column].strip("()[]- ").casefold() or None
            for column in (columns.time, columns.places[0].axes[0])
        )
        if unit != "x":
            columns = columns._replace(time_unit=time_unit, unit=unit)
    return columns, height


def _mot(path: Path, lines: list[str], first: int, separator: str) -> Recording:
    """Rows of frame, id, left, top, width, height and a confidence. The point is the centre."""
    width = len(split_cells(lines[first - 1], separator))
    table = parse_cells(lines, first - 1, "", separator, width, _MOT)
    ids = {cell.strip() for cell in set(table.cells[1])}
    if not all(re.fullmatch(r"-?\d+(\.0*)?", name) for name in ids):
        raise _no_header(first)
    if ids == {"-1"}:
        raise ValueError(f"line {first}: These are detections, with no ids. Track them first.")
    # An id of -1 is no track, and a confidence of -1 is none.
    table.cells[1] = ["" if float(cell) == -1 else cell for cell in table.cells[1]]
    sightings, flat = [], 0
    for part in from_columns(table, _MOT).sightings:
        corner, size = part.positions.swapaxes(0, 1)
        if part.confidence is None or np.any(np.abs(part.confidence) > 100):
            raise _no_header(first)
        is_box, trust = np.all(size > 0, 1, keepdims=True), part.confidence[:, 1:]
        centers, flat = (
            np.where(is_box & (trust != 0), corner + size / 2, np.nan),
            flat + np.sum(~is_box),
        )
        trust = np.where(trust == -1, 1, trust)
        sightings.append(part._replace(points=[""], positions=centers[:, None], confidence=trust))
    if 2 * flat >= len(table.row_names):
        raise _no_header(first)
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
