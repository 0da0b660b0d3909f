"""What every reader needs: text, rows of numbers, optional libraries and errors."""

import importlib
import math
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax.clips.tracks import MAX_COORDINATES

MAX_TEXT_BYTES = 2**29
_BEST_COMPRESSION = 1032
_TOP_LINES = 1000

PathLike = str | os.PathLike[str]


class ReadError(ValueError):
    """A file is damaged, ambiguous or not of its kind. The message starts with its name."""


@dataclass(frozen=True)
class Source:
    """A file or folder, with what the caller says of it."""

    path: Path
    fps: float | None = None
    skeleton: Path | None = None
    name: str | None = None
    axes: str | None = None

    @cached_property
    def text(self) -> str:
        return read_text(self.path)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.splitlines()

    @cached_property
    def top(self) -> str:
        """The first lines, which are enough to find a header."""
        found = re.match(rf"(?:.*\n){{{_TOP_LINES}}}", self.text)
        return found[0] if found else self.text


def as_path(path: PathLike, argument: str = "path") -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise TypeError(f"`{argument}` must name a file or folder, not {path!r:.40}.")
    return Path(path).expanduser()


def existing(path: PathLike, argument: str = "path") -> Path:
    if not (found := as_path(path, argument)).exists():
        raise FileNotFoundError(f"`{argument}` does not exist: {found}")
    return found


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ReadError:
        raise
    except ValueError as error:
        raise ReadError(f"{path}: {error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Libraries fail on a damaged file with exceptions of every type."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"It is damaged, cut short, or not {kind}: {error}") from error


def extra(module: str, name: str = "io") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs '{module}'. Install it with: pip install 'ddhmc-jax[{name}]'"
        ) from error


def read_lines(path: Path) -> list[str]:
    return read_text(path).splitlines()


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"Text files are limited to {MAX_TEXT_BYTES >> 20} MiB. Split it.")
    text = from_bytes(
        path.read_bytes(), cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"], threshold=math.inf
    ).best()
    if text is None:
        raise ValueError("line 1: This is not text in UTF-8, UTF-16 or Windows-1252.")
    if not (text := str(text)) or text.isspace():
        raise ValueError("line 1: The file is empty.")
    return text


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """An array in a ZIP. NumPy would allocate whatever its header declares."""
    npy = np.lib.format
    with archive.open(member) as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        packing = 1 if member.compress_type == zipfile.ZIP_STORED else _BEST_COMPRESSION
        held = min(member.file_size, packing * os.path.getsize(str(archive.filename)))
        if math.prod(shape) * dtype.itemsize > held:
            raise ValueError(f"'{member.filename}' declares shape {shape}, but holds less.")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def loaded(dataset: Any, most: int = MAX_COORDINATES) -> np.ndarray:
    """An HDF5 data set, which may declare far more than it holds, or point to another file."""
    if dataset.size * dataset.dtype.itemsize > 8 * most:
        raise ValueError(f"'{dataset.name}' declares {dataset.size:,} entries, past the limit.")
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"'{dataset.name}' is stored in another file. Save it in this one.")
    return dataset[()]


def number_rows(
    rows: Sequence[str], line_numbers: Sequence[int], width: int
) -> Float[np.ndarray, "rows width"]:
    """Rows of ``width`` numbers between spaces. NaN is allowed."""

    def parse(rows: Sequence[str]) -> np.ndarray | None:
        try:
            values = np.loadtxt(rows, ndmin=2, comments=None)
        except ValueError:
            return None
        return values if values.shape == (len(rows), width) and not np.isinf(values).any() else None

    if rows[0].strip() and (values := parse(rows)) is not None:
        return values
    # Some exporters follow the computer's locale, and write decimal commas.
    rows = [row.strip().replace(",", ".") or "nothing" for row in rows]
    if (values := parse(rows)) is not None:
        return values
    row, line = next(
        pair for pair in zip(rows, line_numbers, strict=True) if parse(pair[:1]) is None
    )
    count = len(row.split())
    found = f"found {count}" if count != width and row != "nothing" else f"found '{row[:60]}'"
    raise ValueError(f"line {line}: Expected {width} finite numbers, but {found}.")


def numbers(words: Sequence[str], line: int, count: int) -> Float[np.ndarray, " count"]:
    """A few finite numbers in a header."""
    try:
        values = np.array([float(word.replace(",", ".")) for word in words])
    except ValueError:
        values = np.zeros(0)
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(f"line {line}: Expected {count} numbers, but found {list(words[:8])}.")
    return values
