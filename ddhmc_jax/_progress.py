"""The progress bar of long work."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from ddhmc_jax._checks import as_flag

_DELAY = 2.0


def progress(
    items: Iterable[Any] | None, work: str, progress_bar: bool | None, **options: Any
) -> Any:
    """By default it appears only in terminals and notebooks, and once the work proves slow."""
    hidden = None if as_flag("progress_bar", progress_bar, True) is None else not progress_bar
    delay = 0 if progress_bar else _DELAY
    return tqdm(items, work, leave=False, disable=hidden, delay=delay, **options)
