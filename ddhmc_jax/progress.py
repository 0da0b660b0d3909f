"""The progress bar of long work."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from ddhmc_jax.arrays import as_flag


def progress(
    items: Iterable[Any] | None, work: str, progress_bar: bool | None, **options: Any
) -> Any:
    """It appears after two seconds: by default only in terminals and notebooks."""
    hidden = None if as_flag("progress_bar", progress_bar, True) is None else not progress_bar
    return tqdm(items, work, leave=False, disable=hidden, delay=2, **options)
