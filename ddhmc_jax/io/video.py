"""Videos as they are shown: upright, with square pixels, and at one frame rate."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.clips.tables import frames_at, tidy_rate
from ddhmc_jax.io.images import MAX_PIXELS, check_pixels, check_sizes, from_pixels
from ddhmc_jax.io.sources import decoding, extra

# Containers only: a playlist would have FFmpeg open other files.
_CONTAINERS = "avi,mov,mp4,matroska,webm,mpeg,mpegts,asf,ogg,flv,gif"
_JITTER = 0.3


def read_video(path: Path, fps: float | None, name: str) -> Clip:
    av, frames, times = extra("av"), [], []
    options = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file:
        with decoding("a video"):
            container = av.open(file, container_options=options)
            stream = container.streams.video[0]
        with container:
            aspect, is_gif = float(stream.sample_aspect_ratio or 1), container.format.name == "gif"
            codec = stream.codec_context
            check_pixels(int(max(stream.frames, 1) * codec.width * aspect * codec.height))
            declared, rate, packets = stream.frames, stream.guessed_rate, 0
            codec.thread_type = "AUTO"
            with decoding("a video"):
                for packet in container.demux(stream):
                    packets += packet.size > 0
                    for frame in stream.decode(packet):
                        grey = frame.to_ndarray(format="gray", width=round(frame.width * aspect))
                        frames.append(np.rot90(grey, round(frame.rotation / 90)))
                        times.append(frame.time)
                    if frames and len(frames) * frames[0].size > MAX_PIXELS:
                        break
    if not frames:
        raise ValueError("It holds no frames.")
    check_pixels(len(frames) * frames[0].size)
    check_sizes(frames)
    numbers, found = np.arange(len(frames)), float(rate) if rate else None
    if len(frames) > 1 and None not in times and len(set(times)) == len(times):
        times = np.sort(times) - min(times)
        if is_gif or (numbers := _on_a_grid(times)) is None:
            step = np.quantile(np.diff(times), 0.25, method="lower")
            step = 1 / max(round(1 / step), 1) if abs(round(1 / step) * step - 1) < 0.02 else step
            check_pixels(int(times[-1] / step) * frames[0].size)
            numbers = np.arange(round(times[-1] / step) + 1)
            # A GIF holds a frame until the next. A camera's nearest frame is the best guess.
            changes = times[1:] - step / 2 if is_gif else (times[1:] + times[:-1]) / 2
            frames, found = [frames[k] for k in changes.searchsorted(numbers * step)], 1 / step
        elif found is None or abs(numbers[-1] / times[-1] / found - 1) > 0.02:
            found = numbers[-1] / times[-1]
    if max(packets, numbers[-1] + 1) < declared - 1:
        raise ValueError(f"It declares {declared} frames but holds {packets}: it is cut short.")
    return from_pixels(np.stack(frames), fps or (found and tidy_rate(float(found))), numbers, name)


def _on_a_grid(times: Float[np.ndarray, " frames"]) -> Int[np.ndarray, " frames"] | None:
    """The frames' numbers, with room for dropped ones. None if the rate varies."""
    with suppress(ValueError):
        numbers = frames_at(times)
        if np.abs(times * numbers[-1] / times[-1] - numbers).max() < _JITTER:
            return numbers.astype(int)
    return None
