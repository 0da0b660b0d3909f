"""Blind identification: the system and its sparse input, from the output alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from ddhmc_jax._checks import as_count, as_flag, as_numbers, as_positive, check_choice
from ddhmc_jax._jax.compat import eval_context, is_traced
from ddhmc_jax._progress import progress
from ddhmc_jax.lds.deconvolution import MAX_STATES, REWEIGHTING_FLOOR, solved
from ddhmc_jax.lds.sections import refined, sections_like
from ddhmc_jax.lds.series import apparent_period, as_series, default_penalty, unwrapped
from ddhmc_jax.lds.subspace import fitted_input, innovation_start, stable_dynamics
from ddhmc_jax.lds.system import LDS, MAX_ORDER

MAX_FIT_FRAMES = 2**19
_ORDERS = (2, 4, 6, 8, 10, 12)
# The duality gap of each solve. All but the first are reweighted.
_ROUGH, _FINE = (1e-2, 1e-2), (1e-3, 1e-3, 1e-4)
_LARGEST_SPIKE = 0.9
_LEAD_IN = 4
_STILL = 1e-10

Series = Float[np.ndarray, "frames channels"]


@dataclass(frozen=True, repr=False, eq=False)
class SparseFit:
    """The result of :func:`fit_sparse_lds`: ``reconstruction = offset + system.simulate(u, x0)``.

    Attributes:
        error: The mean absolute error, in the series' unit.
        penalty: The one used.
    """

    system: LDS
    u: Float[np.ndarray, " frames"]
    x0: Float[np.ndarray, " order"]
    offset: Float[np.ndarray, " channels"]
    reconstruction: Series
    error: float
    penalty: float

    @property
    def zeros(self) -> float:
        """The share of the input that is exactly zero."""
        return float(np.mean(self.u == 0))

    @property
    def compression(self) -> float:
        """The numbers needed, as a share of the series': a time and size a spike, and the model."""
        order, channels = self.system.order, len(self.offset)
        needed = 2 * np.count_nonzero(self.u) + order * (4 + channels) + channels
        return float(needed / self.reconstruction.size)

    def synthesize(self, u: Any = None, factor: Any = 1.0) -> Series:
        """The motion under another input, such as another actor's, or scaled about the offset."""
        return self.offset + self.system.scaled(factor).simulate(
            self.u if u is None else u, self.x0
        )

    def __repr__(self) -> str:
        return (
            f"SparseFit(order {self.system.order}, error {self.error:.3g}, {self.zeros:.0%} zeros, "
            f"{self.compression:.1%} of the size)"
        )


@dataclass(frozen=True)
class _Settings:
    penalty: float
    response_bound: float | None
    rounds: int
    method: str
    seed: int
    progress_bar: bool | None


def fit_sparse_lds(
    y: Any,
    order: int | None = 10,
    *,
    penalty: float | None = None,
    response_bound: float | None = None,
    period: float | None = None,
    rounds: int = 12,
    method: str = "refined",
    seed: int = 0,
    progress_bar: bool | None = None,
) -> Any:
    """Fit a stable system and a sparse, bounded input to a series. Call it outside ``jit``.

    It alternates between the system for the input, and reweighted :func:`deconvolve`. The input's
    sign and a shift of a frame or so cannot be identified. The defaults follow the series' unit,
    frame rate and noise.

    Args:
        y: Of shape (frames, channels), with NaN in missing frames. A list of such arrays shares
            one system, and gives a list of fits.
        order: The number of states, or None to choose from 2 to 12 by BIC.
        penalty: The price of spikes. A larger one gives more zeros and more error.
        response_bound: The limit on ``Σ|C Aᵗ B|``, which fixes the input's scale. By default it is
            whatever makes the largest spike about 0.9.
        period: Unwrap angles of this period, such as 360. By default, a series that seems to wrap
            is refused; 0 says that it does not.
        rounds: How many alternations.
        method: ``"refined"`` starts from an autoregression's residuals, and refines the subspace
            estimate by variable projection. ``"paper"`` starts at random and repeats the subspace
            step; it fits less well, and seldom finds a true input.
        seed: For the random start.
        progress_bar: By default, slow work shows one in terminals and notebooks.

    Returns:
        A :class:`SparseFit`.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> u = np.isin(np.arange(200), [20, 90, 140]) * 1.0
        >>> y = dd.LDS([[0.9, -0.2], [0.2, 0.9]], [1, 0], np.eye(2)).simulate(u)
        >>> np.flatnonzero(dd.fit_sparse_lds(y, order=2).u).tolist()
        [20, 90, 140]

    References:
        Raptis, Wnuk and Soatto (2010), section 3.
    """
    if is_traced(y):
        raise TypeError("`y` is traced, but a fit needs its values. Fit outside `jit` and `vmap`.")
    is_many = isinstance(y, list | tuple) and len(y) > 0 and np.ndim(y[0]) == 2
    named = {f"y[{index}]": one for index, one in enumerate(y)} if is_many else {"y": y}
    if sum(len(np.atleast_1d(as_numbers(*pair))) for pair in named.items()) > MAX_FIT_FRAMES:
        raise ValueError(f"`y` may have {MAX_FIT_FRAMES:,} frames at most. Cut it in pieces.")
    clips = [_checked(name, one, period) for name, one in named.items()]
    if len({clip.shape[1] for clip in clips}) > 1:
        raise ValueError("The series in `y` must have the same channels, to share a system.")
    check_choice("method", method, ("refined", "paper"))
    orders = _ORDERS if order is None else (as_count("order", order, 1, MAX_ORDER),)
    whole = _joined(clips) if is_many else clips[0]
    usable = int(np.sum(~np.isnan(whole).any(1)))
    if usable < 3 * orders[0] + 4:
        raise ValueError(
            f"`y` has {usable} whole frames, but order {orders[0]} needs {3 * orders[0] + 4}. "
            "Lower `order`, or check that frames run along the first axis."
        )
    if len(whole) * max(whole.shape[1], 8 * orders[-1]) > MAX_STATES:
        raise ValueError(f"`y` needs over {MAX_STATES:,} numbers at this order. Cut it in pieces.")
    settings = _Settings(
        as_positive("penalty", default_penalty(_centered(whole)) if penalty is None else penalty),
        None if response_bound is None else as_positive("response_bound", response_bound),
        as_count("rounds", rounds, 1, 1000),
        method,
        as_count("seed", seed, 0),
        as_flag("progress_bar", progress_bar, True),
    )
    with eval_context():
        fits = [_fit(whole, n, settings) for n in orders if usable >= 3 * n + 4]
        best = min(fits, key=lambda fit: _information(fit, whole))
        return [fit_input(clip, best.system, best.penalty) for clip in clips] if is_many else best


def fit_input(y: Series, system: LDS, penalty: float) -> SparseFit:
    """A clip's input under a shared system. A ramp from rest gives it its first state."""
    lead = _LEAD_IN * system.order
    offset = np.nanmean(y, axis=0)
    whole = np.vstack([_ramp(0 * offset, np.nan_to_num(y[0] - offset), lead), y - offset])
    u, response = _sparse_input(whole, system, penalty, _FINE)
    x0 = LDS(system.A, system.B, np.eye(system.order)).simulate(u[: lead + 1])[-1]
    return _result(y, system, u[lead:], x0, offset, response[lead:], penalty)


def _checked(name: str, y: Any, period: float | None) -> Series:
    y = as_series(name, y)
    if np.isnan(y).any(1).all():
        raise ValueError(f"`{name}` has no frame without NaN. Drop the channels that are empty.")
    if period is not None:
        return unwrapped(y, period) if as_positive("period", period, zero=True) else y
    if found := apparent_period(y):
        raise ValueError(
            f"`{name}` jumps by about {found:.4g}, as angles do where they wrap. Pass "
            f"`period={found:.6g}` to unwrap them, or `period=0` if the jumps are real."
        )
    return y


def _centered(y: Series) -> Series:
    """A channel that only rounding moves is exactly still."""
    centered = y - np.nanmean(y, axis=0)
    return centered * (np.nanmax(np.abs(centered), 0) > _STILL * np.nanmax(np.abs(y), 0))


def _ramp(start: np.ndarray, end: np.ndarray, frames: int) -> Series:
    return np.linspace(start, end, frames + 2)[1:-1]


def _joined(clips: Sequence[Series]) -> Series:
    pieces = [np.zeros((1, clips[0].shape[1]))]
    for clip in map(_centered, clips):
        pieces += [_ramp(pieces[-1][-1], clip[0], _LEAD_IN * 10), clip]
    return np.vstack(pieces)


def _fit(y: Series, order: int, settings: _Settings) -> SparseFit:
    mean, centered = np.nanmean(y, axis=0), _centered(y)
    size = np.sqrt(np.nanmean(centered**2))
    if not size:
        still = LDS(np.zeros((order, order)), np.zeros(order), np.zeros((y.shape[1], order)))
        return _result(
            y, still, np.zeros(len(y)), still.B, mean, np.zeros(y.shape), settings.penalty
        )
    centered, penalty = centered / size, settings.penalty / size**2
    if settings.method == "paper":
        rng = np.random.default_rng(settings.seed)
        u = rng.uniform(-1, 1, len(y)) * (rng.random(len(y)) < 0.1)
    else:
        u = innovation_start(centered)
    sections, result = sections_like(stable_dynamics(centered, u, order)[0]), None
    for left in progress(range(settings.rounds)[::-1], "rounds", settings.progress_bar):
        if settings.method == "paper":
            system, x0 = fitted_input(centered, u, *stable_dynamics(centered, u, order))
            offset = 0 * mean
        else:
            sections, system, x0, offset = refined(sections, centered, u)
        # The gain and the input's scale trade off, so one of them must be pinned.
        gain = np.abs(u).max() / _LARGEST_SPIKE or 1.0
        if settings.response_bound is not None:
            total = size * np.abs(system.impulse_response(len(y) - 1)).sum()
            gain = min(gain, settings.response_bound / (total or 1))
        system, x0 = system.scaled(gain), x0 / gain
        sections = sections._replace(parameters=sections.parameters / [1, 1, gain, gain])
        free = system.simulate(np.zeros(len(y)), x0)
        u, response = _sparse_input(
            centered - offset - free, system, penalty, _ROUGH if left else _FINE
        )
        result = system.scaled(size), u, x0, mean + size * offset, size * (response + free)
    assert result is not None
    return _result(y, *result, settings.penalty)


def _sparse_input(
    y: Series, system: LDS, penalty: float, gaps: Sequence[float]
) -> tuple[np.ndarray, Series]:
    found = solved(y, system, np.full(len(y), penalty), gaps[0])
    for gap in gaps[1:]:
        found = solved(y, system, penalty / (np.abs(found.u) + REWEIGHTING_FLOOR), gap)
    return found.u, found.reconstruction


def _result(
    y: Series,
    system: LDS,
    u: np.ndarray,
    x0: np.ndarray,
    offset: np.ndarray,
    response: Series,
    penalty: float,
) -> SparseFit:
    error = float(np.nanmean(np.abs(offset + response - y)))
    return SparseFit(system, u, x0, offset, offset + response, error, penalty)


def _information(fit: SparseFit, y: Series) -> float:
    """The Bayesian information criterion."""
    count = np.sum(~np.isnan(y))
    squares = np.nanmean((fit.reconstruction - y) ** 2) + 1e-8 * np.nanmean(_centered(y) ** 2)
    return float(count * np.log(squares + 1e-300) + fit.compression * y.size * np.log(count))
