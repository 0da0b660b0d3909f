"""A body as one spike-driven system for each limb."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax._jax.compat import eval_context
from ddhmc_jax._progress import progress
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.lds.identification import SparseFit, fit_input, fit_sparse_lds
from ddhmc_jax.lds.series import default_penalty
from ddhmc_jax.lds.system import LDS
from ddhmc_jax.recognition.heading import body_points
from ddhmc_jax.recognition.timing import common_rate, resampled

GLOBAL = ("position", "orientation")
_SHARING_CLIPS = 44


@dataclass(frozen=True, repr=False, eq=False)
class BodyFit:
    """The result of :func:`fit_body`: a :class:`SparseFit` for each part, by name."""

    parts: dict[str, SparseFit]

    @property
    def limbs(self) -> dict[str, SparseFit]:
        """The parts that make the pose, without the global position and orientation."""
        return {name: fit for name, fit in self.parts.items() if name not in GLOBAL} or self.parts

    @property
    def u(self) -> Float[np.ndarray, "frames limbs"]:
        return np.stack([fit.u for fit in self.limbs.values()], axis=1)

    @property
    def error(self) -> float:
        """The mean absolute error over the limbs' channels that move, in degrees for a skeleton."""
        fits = self.limbs.values()
        moving = sum(np.count_nonzero(fit.system.C.any(1)) for fit in fits)
        return sum(fit.error * len(fit.offset) for fit in fits) / max(moving, 1)

    @property
    def zeros(self) -> float:
        return float(np.mean(self.u == 0))

    @property
    def compression(self) -> float:
        fits = self.parts.values()
        return float(
            np.average([f.compression for f in fits], weights=[len(f.offset) for f in fits])
        )

    def __repr__(self) -> str:
        return "\n".join(f"{name:12} {fit}" for name, fit in self.parts.items())


def fit_body(
    clip: Clip, order: int | None = 10, *, progress_bar: bool | None = None, **options: Any
) -> BodyFit:
    """Fit the paper's seven systems: torso, arms, legs, global position and orientation.

    A clip with no joint angles has two: its points about their centroid, and the centroid. The
    limbs share one ``penalty``, so that one that hardly moves gets few spikes. The other options
    are those of :func:`fit_sparse_lds`.
    """
    parts = body_parts(clip)
    penalty = options.pop("penalty", None)
    penalty = _limb_penalty([parts]) if penalty is None else penalty
    return BodyFit(
        {
            name: fit_sparse_lds(
                y,
                order,
                penalty=None if name in GLOBAL else penalty,
                period=0,
                progress_bar=False,
                **options,
            )
            for name, y in progress(parts.items(), "systems", progress_bar)
        }
    )


def body_parts(clip: Clip) -> dict[str, Float[np.ndarray, "frames channels"]]:
    if not isinstance(clip, Clip) or not clip.points:
        raise TypeError("`clip` must be a Clip with points. For an array, call `fit_sparse_lds`.")
    if clip.angles is not None and clip.limbs:
        limbs = {
            name: clip.angles[:, list(columns)] for name, columns in sorted(clip.limbs.items())
        }
        return limbs | {"position": clip.positions[:, body_points([clip])[0]]}
    center = clip.positions.mean(1)
    pose = (clip.positions - center[:, None]).reshape(len(clip), -1)
    return {"pose": pose, "position": center} if len(clip.points) > 1 else {"pose": center}


def whole_pose(parts: dict[str, np.ndarray]) -> Float[np.ndarray, "frames channels"]:
    return np.hstack([y for name, y in parts.items() if name not in GLOBAL] or [*parts.values()])


class SharedSystems(NamedTuple):
    """One system a limb for all clips, so that their spike trains share a sign and a scale."""

    systems: dict[str, LDS]
    penalty: float
    fps: float
    rate: float

    def inputs(self, clip: Clip) -> Float[np.ndarray, "frames limbs"]:
        limbs = _limbs_at(clip, self.fps)
        if _widths(limbs) != {name: len(system.C) for name, system in self.systems.items()}:
            raise ValueError(f"Its limbs, {_widths(limbs)}, are not those that were fitted.")
        with eval_context():
            fits = [fit_input(limbs[name], way, self.penalty) for name, way in self.systems.items()]
        return np.stack([fit.u for fit in fits], axis=1)


def share_systems(
    clips: Sequence[Clip], progress_bar: bool | None, order: int = 10
) -> SharedSystems:
    fps = min(clip.fps for clip in clips)
    chosen = np.linspace(0, len(clips) - 1, min(len(clips), _SHARING_CLIPS)).round().astype(int)
    bodies = [_limbs_at(clips[index], fps) for index in chosen]
    if any(_widths(body) != _widths(bodies[0]) for body in bodies):
        raise ValueError("`clips` must all have the same limbs and channels, to share systems.")
    penalty = _limb_penalty(bodies)
    fits = {
        name: fit_sparse_lds(
            [body[name] for body in bodies], order, penalty=penalty, period=0, progress_bar=False
        )
        for name in progress(bodies[0], "systems", progress_bar)
    }
    systems = {name: fit[0].system for name, fit in fits.items()}
    return SharedSystems(systems, penalty, fps, common_rate(clips) / 2)


def _limbs_at(clip: Clip, fps: float) -> dict[str, np.ndarray]:
    """Positions are in body sizes, so that their unit does not matter."""
    limbs = {name: y for name, y in body_parts(clip).items() if name not in GLOBAL}
    if "pose" in limbs:
        limbs["pose"] = limbs["pose"] / (limbs["pose"].std() or 1)
    return {name: resampled(y, clip.fps, fps) for name, y in limbs.items()}


def _widths(limbs: dict[str, np.ndarray]) -> dict[str, int]:
    return {name: y.shape[1] for name, y in limbs.items()}


def _limb_penalty(bodies: Sequence[dict[str, np.ndarray]]) -> float:
    return float(np.median([default_penalty(whole_pose(body)) for body in bodies]))
