"""Silhouettes and grey frames, from videos, image files and stacks of pixels."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Real

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.outline import as_masks
from ddhmc_jax.clips.tables import frames_at, tidy_rate
from ddhmc_jax.clips.tracks import filled, natural_order, report_missing
from ddhmc_jax.io.sources import decoding, extra, naming

MAX_PIXELS = 2**30
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".pbm", ".ppm", ".webp")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Containers only: a playlist would have FFmpeg open other files.
_CONTAINERS = "avi,mov,mp4,matroska,webm,mpeg,mpegts,asf,ogg,flv,gif"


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
                    pages = getattr(image, "n_frames", 1)
                check_pixels(len(files) * pages * image.width * image.height)
                with decoding("an image"):
                    for page in range(pages):
                        image.seek(page)
                        is_grey = image.mode[0] in "IF" or image.mode == "L"
                        frames.append(np.asarray(image if is_grey else image.convert("L")))
            _check_sizes(frames[:1] + frames[-pages:])
    keys = [re.fullmatch(r"(.*?)(\d{1,12})(\D*)", path.stem) for path in files]
    numbers = np.array([int(key[2]) for key in keys if key])
    in_series = len(numbers) == len(frames) and len({key.group(1, 3) for key in keys if key}) == 1
    if in_series and np.any(np.diff(numbers) == 0):
        raise ValueError(f"Two files hold frame {numbers[np.argmin(np.diff(numbers))]}. Keep one.")
    # Files that are all 5 apart are a clip at a fifth of the rate, not one with drops.
    numbers = numbers // max(np.gcd.reduce(np.diff(numbers)), 1) if in_series else None
    return from_pixels(np.stack(frames), fps, numbers, name)


def read_video(path: Path, fps: float | None, name: str) -> Clip:
    av, frames, times = extra("av"), [], []
    options = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file:
        with decoding("a video"):
            container = av.open(file, container_options=options)
            stream = container.streams.video[0]
        with container:
            check_pixels(stream.frames * stream.width * stream.height)
            declared, rate, packets = stream.frames, stream.guessed_rate, 0
            stream.thread_type = "AUTO"
            with decoding("a video"):
                for packet in container.demux(stream):
                    packets += packet.size > 0
                    for frame in packet.decode():
                        frames.append(frame.to_ndarray(format="gray"))
                        times.append(frame.time)
                    if frames and len(frames) * frames[0].size > MAX_PIXELS:
                        break
    if not frames:
        raise ValueError("It holds no frames.")
    check_pixels(len(frames) * frames[0].size)
    _check_sizes(frames)
    numbers, fps_found = np.arange(len(frames)), float(rate) if rate else None
    if len(frames) > 1 and None not in times and len(set(times)) == len(times):
        numbers = frames_at(np.sort(times)).astype(int)
        measured = numbers[-1] / np.ptp(times)
        if fps_found is None or abs(measured / fps_found - 1) > 0.02:
            fps_found = tidy_rate(measured)
    if max(packets, numbers[-1] + 1) < declared - 1:
        raise ValueError(f"It declares {declared} frames but holds {len(frames)}: it is cut short.")
    return from_pixels(np.stack(frames), fps or fps_found, numbers, name)


def _check_sizes(frames: Iterable[np.ndarray]) -> None:
    if len(sizes := {frame.shape for frame in frames}) > 1:
        raise ValueError(f"The frames differ in size: {sorted(sizes)}. Give them one size.")
