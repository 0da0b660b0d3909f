"""Silhouettes from a fixed camera's grey frames, by background subtraction."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float, Real

from ddhmc_jax._checks import as_finite

_MEDIAN_FRAMES = 100
_NOISE_MULTIPLE, _FAINTEST, _WEAK = 6.0, 0.08, 0.6
"""A pixel is surely the actor's past this many noise deviations and this share of the contrast.
Those that touch it need only a part of that."""
_SHADOW = 0.45
"""A difference below this share of the actor's own is taken for a shadow."""
_SMALLEST, _LARGEST = 5e-4, 0.5
"""The actor's share of the picture."""
_LONGEST_STAY = 0.6
"""An actor who covers one place in this share of the frames is part of their median."""
_REMEDY = "Pass `background=`: a picture or a clip of the scene without the actor."


def subtract_background(
    frames: Real[np.ndarray, "frames height width"], background: Any
) -> Bool[np.ndarray, "frames height width"]:
    """Threshold the difference with hysteresis, close its gaps, and keep the largest piece."""
    scene = _median(frames if background is None else _checked(background, frames.shape[1:]))
    sample = np.array([_difference(frame, scene) for frame in frames[:: len(frames) // 8 + 1]])
    contrast = np.ptp(np.quantile(np.float32(frames[len(frames) // 2]), [0.001, 0.999]))
    threshold = max(_NOISE_MULTIPLE * 1.48 * np.median(sample), _FAINTEST * contrast)
    if (sample > threshold).any():
        threshold = max(threshold, _SHADOW * np.quantile(sample[sample > threshold], 0.8))
    masks, stays = np.zeros(frames.shape, bool), np.zeros(scene.shape)
    for mask, frame in zip(masks, frames, strict=True):
        moving = _foreground(_difference(frame, scene), float(threshold))
        pieces, _ = scipy.ndimage.label(moving, np.ones((3, 3)))
        sizes = np.bincount(pieces.ravel(), minlength=2)[1:]
        if sizes.max() > _SMALLEST * mask.size:
            mask[:] = pieces == 1 + sizes.argmax()
            large = np.append(False, sizes > sizes.max() / 8)[pieces]
            stays[scipy.ndimage.find_objects(large.view(np.uint8))[0]] += 1
    seen = masks.any((1, 2))
    if _NOISE_MULTIPLE * np.median(sample) > contrast / 3 or masks.mean() > _LARGEST:
        raise ValueError(
            "Most of the picture differs from the background. The camera must be fixed, and any "
            "`background` must show the same view, in the same grey levels."
        )
    if not seen.any():
        raise ValueError(f"Nothing stands out from the background. {_REMEDY}")
    if background is None and stays.max() > _LONGEST_STAY * min(len(frames), 1.5 * seen.sum()):
        raise ValueError(f"The actor stays in one place, and so hides the background. {_REMEDY}")
    return masks


def _checked(background: Any, size: tuple[int, ...]) -> np.ndarray:
    images = np.asarray(as_finite("background", background, keep_type=True))
    if images.ndim > 3 or images.shape[-2:] != size:
        raise ValueError(f"`background` must be grey pictures of shape {size}, not {images.shape}.")
    return images.reshape(-1, *size)


def _median(frames: np.ndarray) -> Float[np.ndarray, "height width"]:
    return np.median(frames[:: len(frames) // _MEDIAN_FRAMES + 1], axis=0).astype(np.float32)


def _difference(frame: np.ndarray, scene: np.ndarray) -> Float[np.ndarray, "height width"]:
    """Less any change in the whole picture's brightness."""
    difference = frame.astype(np.float32) - scene
    return np.abs(difference - np.median(difference[::4, ::4]))


def _foreground(difference: np.ndarray, threshold: float) -> Bool[np.ndarray, "height width"]:
    ndimage = scipy.ndimage
    difference = ndimage.uniform_filter(difference, 2 * (len(difference) // 150) + 1)
    pieces, count = ndimage.label(difference > _WEAK * threshold)
    is_sure = np.bincount(pieces[difference > threshold], minlength=count + 1) > 2
    gap = 2 * (len(difference) // 240) + 3
    return ndimage.grey_closing(is_sure[pieces], size=gap)
