"""The one stored format: a JSON description and its arrays, in an ``.npz`` container."""

import json
import math
import os
import secrets
import stat
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ddhmc_jax.io.schema import from_record, to_record
from ddhmc_jax.io.sources import decoding, naming, read_member

FORMAT, VERSION = "ddhmc_jax", 2
MAX_BYTES = 2**35


def write_archive(path: Path, kind: str, content: Any) -> None:
    """The file appears whole or not at all. It keeps its permissions, and any link to it."""
    packer = _Packer()
    manifest = {"format": FORMAT, "version": VERSION, "kind": kind, "content": packer.pack(content)}
    if sum(size * np.dtype(name).itemsize for name, size in packer.sizes.items()) > MAX_BYTES:
        raise ValueError(f"`value` passes {MAX_BYTES >> 30} GiB. Save it in parts.")
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb", opener=partial(_created_like, target)) as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("manifest.json", json.dumps(manifest, allow_nan=False))
                for name, pieces in packer.pieces.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, np.concatenate(pieces, axis=None))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        reason = f"{error.strerror}. Nothing was saved, and earlier saves are unchanged"
        raise OSError(error.errno, reason, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make its entries outlast a power cut. Windows and some network drives offer no way."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _created_like(target: Path, name: str, flags: int) -> int:
    if not target.exists():
        return os.open(name, flags, 0o666)
    descriptor, old = os.open(name, flags, 0o600), target.stat()
    with suppress(OSError, AttributeError):
        os.fchown(descriptor, -1, old.st_gid)
    os.chmod(name, stat.S_IMODE(old.st_mode))
    return descriptor


def read_archive(path: Path) -> tuple[str, Any]:
    """The kind and the content. The container's checksums catch damage."""
    with path.open("rb") as file, naming(path):
        with decoding("a file of ddhmc_jax"):
            archive = zipfile.ZipFile(file)
            size = sum(member.file_size for member in archive.infolist())
            manifest = json.loads(archive.read("manifest.json")) if size <= MAX_BYTES else {}
            is_newer = manifest.get("version", 0) > VERSION
        if manifest.get("format") != FORMAT:
            raise ValueError(f"It is not a file of ddhmc_jax, or passes {MAX_BYTES >> 30} GiB.")
        if is_newer:
            raise ValueError(
                f"It has format version {manifest['version']}, but this release reads up to "
                f"version {VERSION}. Upgrade ddhmc-jax."
            )
        with decoding("a file of ddhmc_jax"):
            members = (one for one in archive.infolist() if one.filename.endswith(".npy"))
            arrays = {one.filename[:-4]: read_member(archive, one) for one in members}
            # NumPy stops where its header says, which may be short of the checksum's test.
            if archive.testzip():
                raise ValueError("A checksum is wrong.")
            return manifest["kind"], _unpacked(manifest["content"], arrays)


class _Packer:
    """Arrays of one type share a member, since a gallery has tens of thousands."""

    def __init__(self) -> None:
        self.pieces: dict[str, list[np.ndarray]] = {}
        self.sizes: dict[str, int] = {}

    def pack(self, value: Any) -> Any:
        kind = type(value).__name__
        if record := to_record(value):
            return {"type": record[0], "items": {n: self.pack(v) for n, v in record[1].items()}}
        if isinstance(value, Mapping):
            return {"type": "dict", "items": {name: self.pack(v) for name, v in value.items()}}
        if isinstance(value, list | tuple):
            items = [self.pack(item) for item in value]
            return items if isinstance(value, tuple) else {"type": "list", "items": items}
        if (
            value is None
            or isinstance(value, str | int)
            or (kind == "float" and math.isfinite(value))
        ):
            return value
        array = (
            np.asarray(value)
            if isinstance(value, np.ndarray | np.generic | jax.Array | float)
            else None
        )
        if array is None or array.dtype.kind not in "fiub":
            raise TypeError(f"`value` holds a {kind}, which cannot be saved. Use text or numbers.")
        name = array.dtype.name
        start = self.sizes.get(name, 0)
        self.sizes[name] = start + array.size
        self.pieces.setdefault(name, []).append(array)
        return {"type": "array", "dtype": name, "start": start, "shape": array.shape}


def _unpacked(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return tuple(_unpacked(item, arrays) for item in node) if isinstance(node, list) else node
    if node["type"] == "array":
        flat = arrays[node["dtype"]][node["start"] :][: math.prod(node["shape"])]
        return flat.reshape(node["shape"])[()]
    if node["type"] == "list":
        return list(_unpacked(node["items"], arrays))
    items = {name: _unpacked(item, arrays) for name, item in node["items"].items()}
    return items if node["type"] == "dict" else from_record(node["type"], items)
