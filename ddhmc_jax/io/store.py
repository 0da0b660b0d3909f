"""Saving and loading what takes long to make."""

from collections.abc import Sequence
from typing import Any, get_args

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.io.archive import read_archive, write_archive
from ddhmc_jax.io.sources import PathLike, ReadError, as_path, existing
from ddhmc_jax.lds.identification import SparseFit
from ddhmc_jax.lds.system import LDS
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.recognition.body import BodyFit
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.pathways import Pathway
from ddhmc_jax.sampling.result import Result

Storable = Result | Proposal | Gallery | Clip | LDS | SparseFit | BodyFit
_KINDS = {kind.__name__: kind for kind in get_args(Storable)}


def save(value: Storable, path: PathLike) -> None:
    """Write one file, which replaces any earlier one only once it is whole.

    A gallery keeps its clips, features and temperatures, but not the code of your own pathways.
    A result keeps all but its model, so call :func:`log_evidence` first if you will want that.

    Example:
        >>> import tempfile, ddhmc_jax as dd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dd.save(dd.LDS([[0.5]], [1], [8]), f"{folder}/leg.ddhmc")
        ...     dd.load(f"{folder}/leg.ddhmc")
        LDS(order=1, channels=1)
    """
    kind = next((name for name, kind in _KINDS.items() if isinstance(value, kind)), None)
    if kind is None:
        raise TypeError(f"`value` must be one of {list(_KINDS)}, not a {type(value).__name__}.")
    if isinstance(value, Result):
        value.relabelled()
    write_archive(as_path(path), kind, value.contents() if isinstance(value, Gallery) else value)


def load(path: PathLike, *, pathways: Sequence[Pathway] = (), spread: bool = False) -> Any:
    """Open what :func:`save` wrote. No code in the file is run.

    Args:
        path: The file.
        pathways: A gallery's own :class:`Pathway` objects, as it was made with.
        spread: As for :class:`Gallery`.

    Raises:
        ReadError: If the file is damaged, or from a newer release.

    Example:
        >>> import tempfile, numpy as np, ddhmc_jax as dd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dd.save(dd.Clip.from_tracks(np.zeros((9, 2)), fps=30), f"{folder}/ant.ddhmc")
        ...     dd.load(f"{folder}/ant.ddhmc").fps
        30.0
    """
    if not isinstance(pathways, list | tuple) or not all(isinstance(p, Pathway) for p in pathways):
        raise TypeError("`pathways` must be a list of Pathway objects.")
    found = existing(path)
    kind, content = ("run", {}) if found.is_dir() else read_archive(found)
    if kind not in _KINDS:
        raise ReadError(f"{found}: `path` is no saved value. For a run's folder, call `open_run`.")
    return Gallery.from_contents(content, pathways, spread) if kind == "Gallery" else content
