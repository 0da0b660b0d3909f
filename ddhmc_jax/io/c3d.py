"""C3D marker files. The ``c3d`` package reads the header; the frames are read as one block."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ddhmc_jax.clips.tracks import UP_AXES, Recording, warn_missing, whole
from ddhmc_jax.io.sources import decoding, extra

_BLOCK = 512


_TEXTS = ("LABELS", "LABELS2", "UNITS", "Y_SCREEN")
# What a body model computes is stored like a marker, and listed under these names.
_OUTPUTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")
_MOST_IN_A_WORD = 65535


def read_c3d(path: Path) -> Recording:
    c3d = extra("c3d.c3d")
    # The package refuses files whose analog rate is rounded or absent, which markers do not need.
    lenient = type("Reader", (c3d.Reader,), {"_check_metadata": lambda _: None})
    with path.open("rb") as file, decoding("a C3D file"), warnings.catch_warnings(action="ignore"):
        reader = lenient(file)
        points, (start, declared) = int(reader.point_used), _span(reader)
        if points != reader.header.point_count:
            raise ValueError("Its header and its parameters count different markers.")
        scale, fps = float(reader.point_scale), float(reader.point_rate)
        words = 4 * points + int(reader.header.analog_count)
        texts = {
            name: [text.strip() for text in np.ravel(value.string_array)]
            for name in _TEXTS + _OUTPUTS
            if (value := reader.get(f"POINT:{name}")) is not None and value.dimensions
        }
        file.seek((int(reader.header.data_block) - 1) * _BLOCK)
        data = file.read()
    if not points and reader.get("ROTATION:USED") is not None:
        raise ValueError(
            "It holds the rotations of segments, and no markers. Export their origins."
        )
    dtype = np.dtype((">" if reader.proc_type == "MIPS" else "<") + ("f4" if scale < 0 else "i2"))
    if points <= 0 or declared <= 0:
        raise ValueError("It holds no markers.")
    count, spare = divmod(len(data), words * dtype.itemsize)
    declared = count if declared == _MOST_IN_A_WORD else declared
    if count < declared:
        fault = f"Its header declares {declared} frames, but it ends after {count}"
        # Some exporters write whole frames under a wrong count.
        if spare or not count:
            raise ValueError(f"{fault}, in the middle of the next. It is cut short.")
        warn_missing(f"{path.name}: {fault}.")
    count = min(count, declared)
    block = np.frombuffer(data, dtype, count * words).reshape(count, words)[:, : 4 * points]
    if scale < 0 and reader.proc_type == "DEC":
        block = c3d.DEC_to_IEEE_BYTES(block.tobytes())
    with np.errstate(invalid="ignore"):
        block = block.reshape(count, points, 4).astype(float)
    positions = block[..., :3] * (1 if scale < 0 else scale)
    # The fourth word is negative for an unseen marker. Some systems write zeros instead.
    positions[(block[..., 3] < 0) | ~positions.any(-1) | np.isinf(positions).any(-1)] = np.nan

    labels = [*texts.get("LABELS", []), *texts.get("LABELS2", []), *[""] * points][:points]
    unique = [
        label if label and label not in labels[:index] else f"{label}_{index}"
        for index, label in enumerate(labels)
    ]
    up, unit = ("".join(texts.get(name, [])[:1]).lower() for name in ("Y_SCREEN", "UNITS"))
    outputs = {label for name in _OUTPUTS for label in texts.get(name, ()) if label}
    if not (markers := [index for index, label in enumerate(labels) if label not in outputs]):
        raise ValueError("It holds a body model's outputs, and no markers.")
    positions = positions[:, markers] if outputs else positions
    sightings = [whole(positions, [unique[index] for index in markers], start=start)]
    return Recording(
        sightings, fps if fps > 0 else None, up if up in UP_AXES else None, unit or None
    )


def _span(reader: Any) -> tuple[int, int]:
    """The first frame and the count. Past 16 bits, writers put them in other parameters."""

    def number(name: str) -> int | None:
        if (value := reader.get(name)) is None:
            return None
        if value.bytes_per_element == 4:
            return int(value.float_value)
        words = np.frombuffer(value.bytes, ">u2" if reader.proc_type == "MIPS" else "<u2")
        return sum(int(word) << 16 * place for place, word in enumerate(words[:2]))

    first, last = number("TRIAL:ACTUAL_START_FIELD"), number("TRIAL:ACTUAL_END_FIELD")
    if first is not None and last is not None and last - first >= _MOST_IN_A_WORD:
        return first, last - first + 1
    start, end = int(reader.header.first_frame), int(reader.header.last_frame)
    return first or start, number("POINT:LONG_FRAMES") or number("POINT:FRAMES") or end - start + 1
