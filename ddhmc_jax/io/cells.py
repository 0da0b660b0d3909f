"""The rows below a table's header, as columns of numbers and of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice, repeat

import numpy as np

from ddhmc_jax.clips.columns import Columns
from ddhmc_jax.clips.tables import Table
from ddhmc_jax.io.sources import Source

# A spreadsheet's errors, such as #DIV/0!, also start with the sign.
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_UNTIDY = re.compile(r'\n(#|[ \t;,|"\x1a\0]*(\n|$))')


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


def parse_body(
    source: Source, skipped: int, header: str, separator: str, width: int, columns: Columns
) -> Table:
    """A tidy table goes to pandas as it is, and any other line by line."""
    start = sum(map(len, source.top.splitlines(keepends=True)[:skipped]))
    body = source.text[start:].encode()
    if separator != " " and (count := _tidy_rows(body, header, separator, width)):
        return _parsed(body, separator, width, columns, range(skipped + 1, skipped + 1 + count))
    return parse_cells(source.lines, skipped, header, separator, width, columns)


def _tidy_rows(body: bytes, header: str, separator: str, width: int) -> int:
    """Their number if all are whole, with no quote, comment or second header, and otherwise 0."""
    data = np.frombuffer(body, np.uint8)
    marks = np.flatnonzero((is_end := data == ord("\n")) | (data == ord(separator)))
    if not body.endswith(b"\n") or len(marks) % width or b'"' in body or header.encode() in body:
        return 0
    ends = marks[width - 1 :: width]
    is_whole = np.count_nonzero(is_end) == len(ends) and is_end[ends].all()
    has_stray_return = b"\r" in body and body.count(b"\r") != np.sum(data[ends - 1] == ord("\r"))
    is_plain = not np.isin(data[np.append(0, ends[:-1] + 1)], list(b"# \t;,|\x1a\0")).any()
    return len(ends) * bool(is_whole and is_plain and not has_stray_return)


def parse_cells(
    lines: list[str],
    skipped: int,
    header: str,
    separator: str,
    width: int,
    columns: Columns,
    is_ragged: bool = False,
) -> Table:
    """Only the last row of a ragged table is suspect if it is short."""
    body, numbers = lines[skipped:], range(skipped + 1, len(lines) + 1)
    text, used = "\n".join(["", *body]), sorted({*columns.numeric, *columns.textual})
    if _UNTIDY.search(text) or (header and header in text):
        rows = [
            r for r in filled_rows(lines, skipped) if r[1] != header and not COMMENT.match(r[1])
        ]
        numbers, body = [number for number, _ in rows], [line for _, line in rows]
        text = "\n".join(["", *body])
    if not body:
        raise ValueError(f"line {skipped}: The header is followed by no rows.")
    if (
        separator == " "
        or '"' in text
        or set(map(str.count, body, repeat(separator))) != {width - 1}
    ):
        shortest = used[-1] + 1
        for number, line in zip(numbers, body, strict=True):
            count = len(cells := split_cells(line, separator))
            if is_ragged and number != numbers[-1]:
                shortest = min(shortest, count)
            if count < shortest or any(cells[width:]) or line.count('"') % 2:
                raise ValueError(
                    f"line {number} has {count} cells, but the header has {width}. The file "
                    "may be cut short, or a value may hold the separator or a lone quote."
                )
    return _parsed(text[1:].encode(), separator, width, columns, numbers)


def _parsed(
    body: bytes, separator: str, width: int, columns: Columns, numbers: Sequence[int]
) -> Table:
    import pandas as pd

    used = sorted({*columns.numeric, *columns.textual})
    header = separator.join(map(str, range(width)))
    # A column may be text in only some of pandas's chunks. `from_columns` reads such cells.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = pd.read_csv(
            io.BytesIO(f"{header}\n".encode() + body),
            sep=r"\s+" if separator == " " else separator,
            usecols=used,
            index_col=False,
            # Asked for categories, pandas 3.1 would take the ids 1.1 and 1.10 for one number.
            dtype=dict.fromkeys(map(str, columns.textual), object),
            keep_default_na=False,
            na_values={str(column): ["", "NaN", "nan"] for column in columns.numeric},
            skipinitialspace=True,
        )
    if len(table) != len(numbers):
        raise ValueError(f"line {numbers[0]}: A quoted cell spans several lines. Join them.")
    table = table.astype(dict.fromkeys(map(str, columns.textual), "category"))
    return Table({column: table[str(column)].values for column in used}, "line", numbers)
