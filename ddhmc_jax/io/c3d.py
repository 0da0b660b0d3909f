"""C3D marker files. The ``c3d`` package reads the header; the frames are read as one block."""

import warnings
from pathlib import Path

import numpy as np

from ddhmc_jax.clips.tracks import UP_AXES, Recording, warn_missing, whole
from ddhmc_jax.io.sources import decoding, extra

_BLOCK = 512


def read_c3d(path: Path) -> Recording:
    c3d = extra("c3d.c3d")
    with path.open("rb") as file, decoding("a C3D file"), warnings.catch_warnings(action="ignore"):
        reader = c3d.Reader(file)
        points, declared, start = map(
            int, (reader.point_used, reader.frame_count, reader.first_frame)
        )
        scale, fps = float(reader.point_scale), float(reader.point_rate)
        words = 4 * points + int(reader.analog_used) * int(reader.analog_per_frame)
        texts = {
            name: [text.strip() for text in np.ravel(value.string_array)]
            for name in ("LABELS", "LABELS2", "UNITS", "Y_SCREEN")
            if (value := reader.get(f"POINT:{name}")) is not None and value.dimensions
        }
        file.seek((int(reader.header.data_block) - 1) * _BLOCK)
        data = file.read()
    dtype = np.dtype((">" if reader.proc_type == "MIPS" else "<") + ("f4" if scale < 0 else "i2"))
    if points <= 0 or declared <= 0:
        raise ValueError("It holds no markers.")
    count, spare = divmod(len(data), words * dtype.itemsize)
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
    sightings = [whole(positions, unique, start=start)]
    return Recording(
        sightings, fps if fps > 0 else None, up if up in UP_AXES else None, unit or None
    )
