"""Acclaim skeleton files, and how to find the one that a motion file needs."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ddhmc_jax.clips.tracks import listed
from ddhmc_jax.io.skeleton import Joint, turned
from ddhmc_jax.io.sources import naming, numbers, read_lines

_METRES_PER_INCH = 0.0254

_Fields = dict[str, tuple[int, list[str]]]


class Skeleton(NamedTuple):
    """Lengths are in metres, and ``metres`` converts the motion's.

    Attributes:
        channels: For each bone that moves, its motion's columns.
        origin: Where the root stands when its channels are zero.
    """

    path: Path
    joints: list[Joint]
    channels: dict[str, range]
    metres: float
    origin: np.ndarray
    radians: bool


def find_skeleton(motion: Path, mentioned: str = "") -> Path:
    """Look beside the motion and one folder up, for the skeleton that its name or header gives."""
    folders = motion.absolute().parents[:2]
    found = [
        p for folder in folders for p in sorted(folder.iterdir()) if p.suffix.lower() == ".asf"
    ]
    words = _words(motion.stem)
    matching = [path for path in found if _words(path.stem) == words[: len(_words(path.stem))]]
    if matching:
        return max(matching, key=lambda path: len(path.stem))
    named = re.split(r"[\\/\s]", mentioned.strip())[-1].casefold()
    beside = [path for path in found if path.parent == folders[0]]
    for path in found:
        # 07.asf is another subject's than 06_02.amc's, even where it is the only one.
        lengths = list(map(len, _words(path.stem)))
        is_another = lengths == list(map(len, words[:-1]))[: len(lengths)]
        if path.name.casefold() == named or (beside == [path] and not is_another):
            return path
    nearby = f" Nearby are {listed(path.name for path in found)}." if found else ""
    raise ValueError(f"No skeleton (.asf) beside it matches its name. Pass `skeleton=`.{nearby}")


def read_asf(path: Path) -> Skeleton:
    with naming(path):
        lines = read_lines(path)
        sections, bones, links = _sections(lines)
        if "root" not in sections or "hierarchy" not in sections:
            raise ValueError(f"line {len(lines)}: The file ends without :root or :hierarchy.")
        return _build(path, sections, bones, links)


def _words(stem: str) -> list[str]:
    return re.split(r"[\W_]+", stem.casefold())


def _sections(lines: list[str]) -> tuple[dict[str, _Fields], list[_Fields], list[tuple]]:
    sections: dict[str, _Fields] = {}
    bones: list[_Fields] = []
    links, section, is_open = [], "", False
    for number, line in enumerate(lines, 1):
        if not (words := line.partition("#")[0].split()):
            continue
        keyword = words[0].casefold()
        if keyword.startswith(":"):
            section = keyword[1:]
            sections[section] = {"": (number, [])}
        elif section in ("bonedata", "hierarchy") and keyword in ("begin", "end"):
            is_open = keyword == "begin"
            bones += [{"": (number, [])}] * (is_open and section == "bonedata")
        elif section == "hierarchy":
            links.append((number, [word.casefold() for word in words]))
        elif section:
            fields = bones[-1] if section == "bonedata" and is_open else sections[section]
            fields[keyword] = number, words[1:]
    if is_open:
        raise ValueError(f"line {len(lines)}: The file ends inside a begin ... end block.")
    return sections, bones, links


def _build(
    path: Path, sections: dict[str, _Fields], bones: list[_Fields], links: list[tuple]
) -> Skeleton:
    units, root = sections.get("units", {}), sections["root"]
    radians = "".join(units.get("angle", (0, []))[1]).casefold().startswith("rad")
    scale = _numbers(units, "length", 1)[0] if "length" in units else 1.0
    if scale <= 0:
        raise ValueError(f"line {units['length'][0]}: The unit of length must be positive.")
    metres, channels = _METRES_PER_INCH / scale, {}

    def joint(
        name: str, parent: int | None, dofs: tuple, angles: np.ndarray, order: tuple
    ) -> Joint:
        first = sum(map(len, channels.values()))
        moves: dict[str, list[tuple[int, int]]] = {"t": [], "r": []}
        for column, dof in enumerate(map(str.casefold, dofs[1]), first):
            if not re.fullmatch("[tr][xyz]", dof):
                raise ValueError(f"line {dofs[0]}: The degree of freedom '{dof}' is not supported.")
            moves[dof[0]].append(("xyz".index(dof[1]), column))
        if dofs[1]:
            channels[name] = range(first, first + len(dofs[1]))
        letters = "".join(order[1]).casefold() or "xyz"
        if sorted(letters) != list("xyz"):
            raise ValueError(f"line {order[0]}: Expected an order of axes, such as XYZ.")
        axes, angles = np.eye(3), angles if radians else np.radians(angles)
        # Acclaim lists rotations innermost first.
        for axis in map("xyz".index, letters[::-1]):
            axes = turned(axes, axis, np.cos(angles[axis]), np.sin(angles[axis]))
        return Joint(name, parent, np.zeros(3), moves["t"], moves["r"][::-1], axes)

    root = {"position": (0, ["0"] * 3), "orientation": (0, ["0"] * 3), "axis": (0, [])} | root
    orientation = _numbers(root, "orientation", 3)
    joints = [joint("root", None, _field(root, "order"), orientation, root["axis"])]
    waiting = {" ".join(_field(bone, "name")[1]).casefold(): bone for bone in bones}
    children: dict[str, list[tuple[int, str]]] = {}
    for number, (parent, *names) in links:
        children.setdefault(parent, []).extend((number, name) for name in names)
    stack = [(0, *child) for child in children.get("root", [])[::-1]]
    while stack:
        parent, number, name = stack.pop()
        if (bone := waiting.pop(name, None)) is None:
            raise ValueError(f"line {number}: '{name}' is not in :bonedata, or has two parents.")
        line, axis = _field(bone, "axis")
        dofs, angles = bone.get("dof", (line, [])), numbers(axis[:3], line, 3)
        tip = metres * _numbers(bone, "length", 1) * _numbers(bone, "direction", 3)
        joints.append(joint(name, parent, dofs, angles, (line, axis[3:]))._replace(tip=tip))
        stack += [(len(joints) - 1, *child) for child in children.get(name, [])[::-1]]
    for name, bone in waiting.items():
        raise ValueError(f"line {bone[''][0]}: :hierarchy does not join '{name}' to the root.")
    return Skeleton(path, joints, channels, metres, metres * _numbers(root, "position", 3), radians)


def _field(fields: _Fields, name: str) -> tuple[int, list[str]]:
    if name not in fields:
        raise ValueError(f"line {fields[''][0]}: The block that starts here has no '{name}'.")
    return fields[name]


def _numbers(fields: _Fields, name: str, count: int) -> np.ndarray:
    line, words = _field(fields, name)
    return numbers(words, line, count)
