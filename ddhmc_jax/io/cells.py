"""The rows below a table's header, as columns of numbers and of text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from ddhmc_jax.clips.columns import Columns
from ddhmc_jax.clips.tables import Table

# A spreadsheet's errors, such as #DIV/0!, also start with the sign.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_SPARE = "\x1f"


def filled_rows(lines: list[str], skipped: int) -> Iterator[tuple[int, str]]:
    """Each line that holds something, with its number."""
    numbered = enumerate(islice(lines, skipped, None), skipped + 1)
    return (row for row in numbered if row[1].strip(' \t;,|"\x1a\0'))


def split_cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(None if separator == " " else separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def parse_cells(
    lines: list[str], skipped: int, header: str, separator: str, width: int, columns: Columns
) -> Table:
    """Rows are tidied one by one only if NumPy cannot take them as they are."""
    body = lines[skipped:]
    text, kinds = "".join(body), dict.fromkeys(columns.numeric, float)
    if text.strip() and '"' not in text and "#" not in text and all(body):
        kinds |= dict.fromkeys(columns.textual, object)
        fields = [(str(column), kinds.get(column, "U0")) for column in range(width)]
        with suppress(ValueError):
            found = np.loadtxt(body, np.dtype(fields), delimiter=separator, ndmin=1)
            cells = {column: found[str(column)] for column in kinds}
            return Table(cells, "line", range(skipped + 1, len(lines) + 1))
    rows = [r for r in filled_rows(lines, skipped) if r[1] != header and not _COMMENT.match(r[1])]
    if not rows:
        raise ValueError(f"line {skipped}: The header is followed by no rows.")
    return _tidied(rows, separator, width, columns)


def _tidied(rows: list[tuple[int, str]], separator: str, width: int, columns: Columns) -> Table:
    last = max(columns.numeric + columns.textual)
    mark, lines = (_SPARE if separator == " " else separator), []
    if any('"' in line for _, line in rows):
        mark = _SPARE
    for number, line in rows:
        if mark == _SPARE or line.count(mark) + 1 != width:
            cells = split_cells(line, separator)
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
