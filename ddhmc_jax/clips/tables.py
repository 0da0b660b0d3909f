"""Data frames, long or wide, as sightings."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ddhmc_jax.clips.columns import SECONDS, Columns, deeplabcut_columns, name_columns
from ddhmc_jax.clips.tracks import Recording, Sightings, leap_in, listed, natural_order

EMPTY_CELLS = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>", "-", "?"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NO_COMMA = re.compile(r"[-+]?(\d{1,3}|\d*\.\d+)")
_LARGEST_FRAME = 2**53
_LEAP = 4.0


class Table(NamedTuple):
    """Columns by number, as floats or as any cells. Errors call a row ``noun`` and its name."""

    cells: dict[int, Any]
    noun: str
    row_names: Any

    def refuse(self, wrong: Bool[np.ndarray, " rows"], reason: str) -> None:
        if wrong.any():
            raise ValueError(f"{self.noun} {self.row_names[np.argmax(wrong)]} {reason}.")


def from_data_frame(frame: Any) -> Recording:
    if "coords" in frame.columns.names:
        levels = {name: frame.columns.get_level_values(name) for name in frame.columns.names}
        columns = deeplabcut_columns({name: list(map(str, row)) for name, row in levels.items()})
        columns = columns._replace(frame=-1)
    else:
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        names = [" ".join(map(str, np.atleast_1d(name))) for name in frame.columns]
        columns = name_columns(names) if names else None
        if columns is None:
            raise ValueError(f"`positions` has no columns for x and y among {listed(names)}.")
    cells = {
        column: np.asarray(frame.index if column < 0 else frame.iloc[:, column])
        for column in columns.numeric + columns.textual
    }
    if any(cells[column].dtype.kind in "mM" for column in columns.numeric):
        raise ValueError("The time column holds dates or durations. Convert it to seconds.")
    return from_columns(Table(cells, "row", frame.index), columns)


def from_columns(table: Table, columns: Columns) -> Recording:
    if len({len(place.axes) for place in columns.places}) > 1:
        raise ValueError("Some points have a z column and others do not. Give it to all or none.")
    values, count = _numbers(table, columns.numeric), len(table.row_names)
    positions = np.array([[values[axis] for axis in place.axes] for place in columns.places])
    # TRex writes infinity for a point that it did not see.
    positions[np.isinf(positions)] = np.nan
    for column in {columns.frame, columns.time} - {None}:
        table.refuse(np.isinf(values[column]), "has an infinite frame or time")
    # Trackers write a z of zero for flat data.
    if positions.shape[1] == 3 and not np.any(np.abs(positions[:, 2]) > 0):
        positions = positions[:, :2]
    blank = np.isnan(positions).all((0, 1))
    trust = np.array([values.get(place.confidence, np.ones(count)) for place in columns.places])
    clocks = values.get(columns.frame), values.get(columns.time)
    used = ~np.isnan(next(clock for clock in (*clocks, np.zeros(count)) if clock is not None))
    table.refuse(~used & ~blank, "has a position but no frame or time")
    if (frames := clocks[0]) is not None:
        wrong = (frames != frames.round()) | (np.abs(frames) > _LARGEST_FRAME)
        table.refuse(wrong & used, "has a frame number that is not a whole number")
    labels, group = (
        [_labels(table.cells[column]) for column in columns.textual],
        np.zeros(count, int),
    )
    for codes, names in labels:
        group = group * len(names) + codes
        # A detection that belongs to no track has an empty label.
        if len(names) > 1 and "" in names:
            used &= codes != names.index("")
    if not np.any(used & ~blank):
        raise ValueError("The table has no row with a position.")

    rows = np.flatnonzero(used)
    frames, times = (None if clock is None else clock[rows] for clock in clocks)
    frames, fps = _clock(frames, times, columns.time_unit)
    if frames is not None and (leap := leap_in(frames)) is not None:
        reason = f"leaps to frame {frames[leap]:,}. Mend that number, or split the file there"
        table.refuse(np.arange(count) == rows[leap], reason)
    # A stable sort of small integers is a radix sort, and of rows that are in order, one pass.
    order = np.argsort(rows if frames is None else frames, kind="stable")
    small = group[rows[order]].astype(np.min_scalar_type(group.max()))
    order = order[np.argsort(small, kind="stable")]
    rows = rows[order]
    starts = np.flatnonzero(np.diff(group[rows], prepend=-1))
    in_turn = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    frames = in_turn if frames is None else frames[order]
    for codes, names in labels:
        _check_spellings(codes[rows], names, frames)
    repeated = np.zeros(count, bool)
    repeated[rows[1:]] = (np.diff(frames) == 0) & (in_turn[1:] > 0)
    table.refuse(
        repeated,
        "repeats a frame for the same point. Tell objects apart by a `track` column and points "
        "by a `point` column; give each branch of a split track its own name",
    )

    owned: dict[str, list[int]] = {}
    for index, place in enumerate(columns.places):
        owned.setdefault(place.owner, []).append(index)
    sightings = []
    for own, times in zip(np.split(rows, starts[1:]), np.split(frames, starts[1:]), strict=True):
        words = [names[codes[own[0]]] for codes, names in labels]
        owner, point = "/".join(words[: len(columns.owners)]), "".join(words[len(columns.owners) :])
        for holder, places in owned.items():
            points = [point + columns.places[index].point for index in places]
            seen, sure = (array.take(own, -1)[places] for array in (positions, trust))
            seen = _without_false_zeros(seen.transpose(2, 0, 1))
            sightings.append(Sightings(holder or owner, points, times, seen, sure.T))
    return Recording(sightings, fps, columns.up, columns.unit)


def _without_false_zeros(
    positions: Float[np.ndarray, "rows points dims"],
) -> Float[np.ndarray, "rows points dims"]:
    """Some trackers write zeros for an unseen point. It then leaps to the origin and away.

    A point that comes or goes at its usual pace is really there.
    """
    is_zero = (positions[..., 0] == 0) & (positions[..., 1] == 0) & (positions[..., -1] == 0)
    for point in np.flatnonzero(is_zero.any(0)):
        rows = np.flatnonzero(~np.isnan(positions[:, point]).any(1))
        zero, steps = (
            is_zero[rows, point],
            np.linalg.norm(np.diff(positions[rows, point], axis=0), axis=1),
        )
        usual = steps[~zero[1:] & ~zero[:-1]]
        if not len(usual):
            continue
        is_border, runs = zero[1:] != zero[:-1], np.cumsum(zero & ~np.r_[False, zero[:-1]])
        is_smooth = is_border & (steps <= _LEAP * np.quantile(usual, 0.9))
        positions[rows[zero & ~np.isin(runs, runs[1:][is_smooth])], point] = np.nan
    return positions


def _labels(cells: Any) -> tuple[Int[np.ndarray, " rows"], list[str]]:
    """Codes into the distinct labels, which are sorted, so that the order of rows has no say."""
    # A categorical column has already listed its distinct cells.
    rows, cells = getattr(cells, "codes", slice(None)), getattr(cells, "categories", cells)
    cells = [*map(str, cells), *[""] * bool(np.any(rows == -1))]
    texts = {
        cell: re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", cell).strip())
        for cell in set(cells)
    }
    texts = {cell: "" if text.casefold() in EMPTY_CELLS else text for cell, text in texts.items()}
    names = sorted(set(texts.values()), key=lambda name: (natural_order(name), name))
    rank = {name: index for index, name in enumerate(names)}
    codes = {cell: rank[text] for cell, text in texts.items()}
    return np.fromiter(map(codes.__getitem__, cells), int, len(cells))[rows], names


def _check_spellings(codes: np.ndarray, names: list[str], frames: np.ndarray) -> None:
    """Names that differ only in case are surely two only if they share a frame."""
    firsts: dict[str, int] = {}
    for code, name in enumerate(names):
        first = firsts.setdefault(name.casefold().rstrip("."), code)
        if first != code and not np.isin(frames[codes == code], frames[codes == first]).any():
            raise ValueError(
                f"'{names[first]}' and '{name}' differ only in letter case or a full stop. Spell "
                "them alike if they are one, or rename one."
            )


def _numbers(table: Table, columns: list[int]) -> dict[int | None, Float[np.ndarray, " rows"]]:
    """Columns as floats. Text may have decimal commas, unless they could mark thousands."""
    values, texts = {}, {}
    for column in columns:
        cells = table.cells[column]
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
            values[column] = cells.astype(float, copy=False)
        else:
            texts[column] = [str(cell).strip().replace("−", "-") for cell in cells]
    commas = (cell for text in texts.values() for cell in text if "," in cell)
    in_doubt = all(map(_THOUSANDS.fullmatch, commas))
    in_doubt = in_doubt and any(any(map(_NO_COMMA.fullmatch, text)) for text in texts.values())
    for column, text in texts.items():
        values[column] = numbers = np.full(len(text), np.nan)
        for row, cell in enumerate(text):
            fault = "whose comma may mark thousands or decimals. Save it without such separators"
            try:
                numbers[row] = float(cell.replace(",", "."))
                if not (in_doubt and "," in cell):
                    continue
            except ValueError:
                if cell.casefold() in EMPTY_CELLS:
                    continue
                fault = "where a number belongs"
            place = f"has '{cell[:40]}' in column {column + 1}"
            table.refuse(np.arange(len(text)) == row, f"{place}, {fault}")
    return values


def _clock(
    frames: np.ndarray | None, times: np.ndarray | None, time_unit: str | None
) -> tuple[Int[np.ndarray, " rows"] | None, float | None]:
    """Each row's frame number, and the frame rate if the times give it."""
    if frames is None:
        if times is None:
            return None, None
        frames = frames_at(times)
    fps = None
    if times is not None and np.isfinite(times).all() and np.ptp(times) > 0 < np.ptp(frames):
        step = np.ptp(times) / np.ptp(frames)
        # A time with no unit is in seconds only if it cannot be frames or milliseconds.
        seconds = SECONDS.get(time_unit or ("s" if step < 1 else ""))
        fps = seconds and tidy_rate(1 / (step * seconds))
    return frames.astype(np.int64), fps


def frames_at(times: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Number the frames from their times, leaving room for dropped ones."""
    distinct, which = np.unique(times, return_inverse=True)
    gaps = np.diff(distinct)
    if not len(gaps):
        return np.zeros(len(times))
    usual = np.quantile(gaps, 0.25, method="lower")
    steps = gaps / gaps[np.abs(gaps / usual - 1) < 0.6].mean()
    uneven = (steps < 0.5) | ((steps < 4) & (np.abs(steps - steps.round()) > 0.35))
    if uneven.any() or not steps.sum() < _LARGEST_FRAME:
        at = np.argmax(uneven)
        raise ValueError(
            f"The times are not evenly spaced: {distinct[at]:g} is followed by "
            f"{distinct[at + 1]:g}, but the usual step is {usual:g}. Resample to one rate."
        )
    return np.concatenate([[0], np.cumsum(steps.round())])[which]


def tidy_rate(fps: float) -> float:
    """Files round their frame times: 0.0083333 s means 120 frames a second."""
    return float(round(fps) if abs(fps - np.round(fps)) < 2e-4 * fps else fps)
