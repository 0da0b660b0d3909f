"""The features again, in plain NumPy and SciPy: oracles for the tests and a baseline for speed."""

import numpy as np
from scipy import ndimage


def plain_dtw(costs, band=None, ends="fixed", steps="symmetric"):
    n, m = costs.shape
    totals = np.full((n + 1, m + 2), np.inf)
    for i, j in np.ndindex(n, m):
        if band is None or -band - max(0, n - m) <= j - i <= band + max(0, m - n):
            third = totals[i, j] if steps == "asymmetric" else totals[i + 1, j + 1]
            starts = i == 0 and (j == 0 or ends == "free")
            before = 0 if starts else min(totals[i, j + 2], totals[i, j + 1], third)
            totals[i + 1, j + 2] = costs[i, j] + before
    return totals[-1].min() if ends == "free" else totals[-1, -1]


def plain_angle(a, b, upright=False):
    a, b = ((x - x.mean(0)) / np.linalg.norm(x - x.mean(0)) for x in (a, b))
    free = [0, 2] if upright else slice(None)
    product = a[:, free].T @ b[:, free]
    values = np.linalg.svd(product, compute_uv=False)
    values[-1] *= np.sign(np.linalg.det(product))
    return np.arccos(min(values.sum() + upright * a[:, 1] @ b[:, 1], 1))


def plain_outline(masks, count=64):
    """Landmarks, centroids, tops and heights. No frame may be empty."""
    frame, pixel = np.divmod(np.flatnonzero(masks), masks[0].size)
    y, x = np.divmod(pixel, masks.shape[2])
    starts = np.searchsorted(frame, np.arange(len(masks) + 1))
    center = (
        np.stack([np.add.reduceat(v, starts[:-1]) for v in (x, y)], 1) / np.diff(starts)[:, None]
    )
    dx, dy = x - center[:, 0][frame], y - center[:, 1][frame]
    sector = np.rint(np.arctan2(dx, -dy) * (count / (2 * np.pi))).astype(int) % count
    reach = np.zeros(len(masks) * count)
    np.maximum.at(reach, frame * count + sector, dx * dx + dy * dy)
    angles = 2 * np.pi * np.arange(count) / count
    rays = np.sqrt(reach).reshape(-1, count, 1) * np.stack([np.sin(angles), -np.cos(angles)], 1)
    top = y[starts[:-1]]
    return center[:, None] + rays, center, top, y[starts[1:] - 1] - top + 1


def plain_kinetic(positions, smoothing=1.0):
    velocity = ndimage.gaussian_filter1d(
        np.gradient(positions, axis=0), smoothing, 0, mode="nearest"
    )
    return np.einsum("tkd,tkd->tk", velocity, velocity) / 2


def plain_gai(outline):
    points, center, top, height = outline
    body, scale = points - center[:, None], 56 / height[:, None]
    weights = np.sqrt(plain_kinetic(body / np.median(height)))
    row = np.floor(4 + scale * (points[..., 1] - top[:, None] + 0.5)).clip(0, 63)
    column = np.floor(32 + scale * body[..., 0]).clip(0, 63)
    image = np.bincount((64 * row + column).astype(int).ravel(), weights.ravel(), 64 * 64)
    return ndimage.gaussian_filter(image.reshape(64, 64), 2, mode="constant") / len(points)


def plain_gei(masks, outline):
    _, center, top, height = outline
    grid = (np.arange(64) + 0.5) / 64
    rows = np.floor(top[:, None] + grid * height[:, None]).astype(int)
    columns = np.floor(center[:, :1] + 0.5 + (grid - 0.5) * height[:, None]).astype(int)
    inside, total = (columns >= 0) & (columns < masks.shape[2]), np.zeros((64, 64), np.uint16)
    for mask, *at, keep in zip(masks, rows, columns, inside, strict=True):
        total += mask.take(at[0], 0).take(at[1], 1, mode="clip") & keep
    return total / len(masks)
