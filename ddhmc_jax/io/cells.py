"""The rows below a table's header, as columns of numbers and of text."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, repeat

from ddhmc_jax.clips.columns import Columns
from ddhmc_jax.clips.tables import Table

# A spreadsheet's errors, such as #DIV/0!, also start with the sign.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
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
    import pandas as pd

    body, numbers = lines[skipped:], range(skipped + 1, len(lines) + 1)
    text, used = "\n".join(["", *body]), sorted({*columns.numeric, *columns.textual})
    if _UNTIDY.search(text) or (header and header in text):
        rows = [
            r for r in filled_rows(lines, skipped) if r[1] != header and not _COMMENT.match(r[1])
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
    mark = r"\s+" if separator == " " else separator
    table = pd.read_csv(
        io.BytesIO((separator.join(map(str, range(width))) + text).encode()),
        sep=mark,
        usecols=used,
        index_col=False,
        dtype=dict.fromkeys(map(str, columns.textual), object),
        keep_default_na=False,
        na_values={str(column): ["", "NaN", "nan"] for column in columns.numeric},
        skipinitialspace=True,
        low_memory=False,
    )
    if len(table) != len(body):
        raise ValueError(f"line {skipped + 1}: A quoted cell spans several lines. Join them.")
    return Table({column: table[str(column)].to_numpy() for column in used}, "line", numbers)
