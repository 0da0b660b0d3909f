"""Silhouettes and grey frames, from image files and stacks of pixels."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Real

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.outline import as_masks
from ddhmc_jax.clips.tracks import filled, natural_order, report_missing
from ddhmc_jax.io.sources import decoding, extra, naming

MAX_PIXELS = 2**30
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".pbm", ".ppm", ".webp")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_LABELS, _VOID = 16, 255


def from_pixels(
    stack: Real[np.ndarray, "frames height width *colours"],
    fps: Any,
    numbers: Int[np.ndarray, " frames"] | None = None,
    name: str = "",
) -> Clip:
    """Masks if nearly every pixel is dark or bright, and otherwise grey frames."""
    if stack.ndim == 4:
        stack = (stack[..., :3] @ _LUMA).astype(np.float32)
    dropped = np.zeros(len(stack), bool)
    if numbers is not None and numbers[-1] - numbers[0] >= len(stack):
        check_pixels(int(numbers[-1] - numbers[0] + 1) * stack[0].size)
        dropped = ~np.isin(np.arange(numbers[0], numbers[-1] + 1), numbers)
        stack = stack[np.cumsum(~dropped) - 1]
    low, high = (0.0, 1.0) if stack.dtype == bool else (float(stack.min()), float(stack.max()))
    if not np.isfinite([low, high]).all():
        raise ValueError("Its pixels hold NaN or infinite values.")
    levels = (stack[:: -(-len(stack) // 4), ::2, ::2].astype(np.float32) - low) / (high - low or 1)
    between = np.mean((levels > 0.15) & (levels < 0.85))
    if between > 0.25 * min(np.mean(levels <= 0.15), np.mean(levels >= 0.85)):
        if dropped.any():
            rows = stack.reshape(len(stack), 1, -1).astype(np.float32)
            stack = filled(rows, ~dropped[:, None]).reshape(stack.shape)
            report_missing(name, dropped, ())
        return Clip(fps, up="-y", unit="px", frames=stack)
    is_binary = stack.itemsize == 1 and (low, high) == (0, 1)
    masks = stack.view(bool) if is_binary else stack > stack.dtype.type((low + high) / 2)
    if np.mean(levels[:, [0, 0, -1, -1], [0, -1, 0, -1]]) > 0.5:
        masks = ~masks
    masks[dropped] = False
    return Clip(fps, up="-y", unit="px", masks=as_masks(masks))


def check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise ValueError(f"It passes the limit of {MAX_PIXELS:,} pixels. Cut it or scale it down.")


def image_files(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    shown = (path for path in files if not path.name.startswith("."))
    return sorted(shown, key=lambda path: natural_order(path.name))


def read_images(files: Sequence[Path], fps: float | None, name: str) -> Clip:
    """Pages of the files, in order. A gap in the files' numbers is a dropped frame."""
    pillow, frames = extra("PIL.Image"), []
    for path in files:
        with naming(path):
            with decoding("an image"):
                image = pillow.open(path, formats=("PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP"))
            with image:
                with decoding("an image"):
                    # A camera's JPEG may hold a preview as a second page.
                    pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
                _check_one_plane(image)
                check_pixels(len(files) * pages * image.width * image.height)
                with decoding("an image"):
                    for page in range(pages):
                        image.seek(page)
                        frames.append(_pixels(extra("PIL.ImageOps").exif_transpose(image)))
            check_sizes(frames[:1] + frames[-pages:])
    keys = [re.fullmatch(r"(.*?)(\d{1,12})(\D*)", path.stem) for path in files]
    numbers = np.array([int(key[2]) for key in keys if key])
    in_series = len(numbers) == len(frames) and len({key.group(1, 3) for key in keys if key}) == 1
    if in_series and np.any(np.diff(numbers) == 0):
        raise ValueError(f"Two files hold frame {numbers[np.argmin(np.diff(numbers))]}. Keep one.")
    # Files that are all 5 apart are a clip at a fifth of the rate, not one with drops.
    numbers = numbers // max(np.gcd.reduce(np.diff(numbers)), 1) if in_series else None
    return from_pixels(np.stack(frames), fps, numbers, name)


def _pixels(image: Any) -> np.ndarray:
    """Grey levels, or a mask where transparency or a palette of labels marks out a figure."""
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA"))[..., 3]
        if alpha.min() < 128:
            return alpha
    if image.mode == "P" and (labels := image.getcolors(_MOST_LABELS)) and max(labels)[1] == 0:
        # Segmentation data sets draw a border of no class around each object.
        index = np.asarray(image)
        return np.uint8(255) * ((index != 0) & ((index != _VOID) | (len(labels) == 2)))
    return np.asarray(image if image.mode[0] in "IF" or image.mode == "L" else image.convert("L"))


def _check_one_plane(image: Any) -> None:
    description = str(getattr(image, "tag_v2", {}).get(270, ""))
    sizes = dict(re.findall(r'(channels|slices|frames|Size[CZT])="?(\d{1,9})', description))
    sizes = {axis: size for axis, size in sizes.items() if int(size) > 1}
    if len(sizes) > 1 or (sizes.keys() & {"channels", "SizeC"} and image.mode != "RGB"):
        raise ValueError(f"Its pages are a hyperstack, with {sizes}. Save one channel and slice.")


def check_sizes(frames: Iterable[np.ndarray]) -> None:
    if len(sizes := {frame.shape for frame in frames}) > 1:
        raise ValueError(f"The frames differ in size: {sorted(sizes)}. Give them one size.")
