"""Silhouettes of a stick figure."""

import numpy as np


def walker(frames=40, period=20.0, swing=0.5, speed=1.0, arms=0.3, seed=0):
    rng = np.random.default_rng(seed)
    height, phase = rng.uniform(40, 50), rng.uniform(0, 2 * np.pi)
    y, x = np.mgrid[:64, :112]
    t = np.arange(frames)[:, None, None]
    x = x - (56 + rng.uniform() + speed * (t - frames / 2))
    beat, masks = np.sin(2 * np.pi * t / period + phase), np.zeros((frames, 64, 112), bool)
    limbs = [(0.0, 0.0, 0.5, 0.08), (0.2, arms * (1.5 + beat), 0.35, 0.03)]
    limbs += [(0.5, side * swing * beat, 0.5, 0.04) for side in (-1, 1)]
    for joint, angle, length, width in limbs:
        down = y - 8 - joint * height
        along = np.clip(x * np.sin(angle) + down * np.cos(angle), 0, length * height)
        masks |= np.hypot(x - along * np.sin(angle), down - along * np.cos(angle)) < width * height
    return masks
