"""Many L-BFGS ascents side by side. A lane that finishes takes the next start at once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from ddhmc_jax._jax.control import choose
from ddhmc_jax.search.batched import BatchedDensity, Rows

_MAX_TRIALS = 16
_GAIN_TOLERANCE = 1e-5
_LBFGS = optax.scale_by_lbfgs(memory_size=8)


@jax.jit(donate_argnums=0)
@jax.vmap
def _next_direction(
    memory: optax.OptState, u: Array, gradient: Array, moved: Array, fresh: Array
) -> tuple[Array, optax.OptState]:
    memory = choose(fresh, _LBFGS.init(u), memory)
    descent, updated = _LBFGS.update(-gradient, memory, u)
    return jnp.negative(jnp.asarray(descent)), choose(moved, updated, memory)


def lbfgs(
    density: BatchedDensity,
    rows: Rows,
    scale: Float[np.ndarray, " dim"],
    free: Bool[np.ndarray, "rows dim"] | bool = True,
    on_finish: Callable[[int], object] = lambda count: None,
    max_evaluations: int = 300,
) -> tuple[Float[np.ndarray, "rows dim"], Float[np.ndarray, " rows"]]:
    """Return the x that each start reaches, and the log density there.

    ``scale`` is the length of the first step; coordinates that are not ``free`` stay put. Optax
    gives the directions. Its line search would nest a loop that all lanes wait for, so here a
    weak Wolfe search advances one evaluation at a time. An ascent ends when the gain that its
    gradient predicts is small: unlike a relative change, that ignores constants in the density.
    """
    width, dtype, starts = density.width, density.dtype, rows.x
    if not starts.size:
        on_finish(rows.size)
        return starts, density(*rows)[0] if rows.size else np.zeros(0)
    ends, heights = starts / scale, np.full(len(starts), -np.inf)
    weights = np.broadcast_to(free * scale, starts.shape)
    row = np.zeros(width, int)
    direction = np.zeros((width, density.dim))
    slope, step, low, high, trials, spent = np.zeros((6, width))
    busy, taken = np.zeros(width, bool), 0
    shapes = jax.eval_shape(jax.vmap(_LBFGS.init), direction.astype(dtype))
    memory = jax.device_put(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))

    while busy.any() or taken < len(starts):
        fresh = ~busy & (np.cumsum(~busy) <= len(starts) - taken)
        row[fresh] = taken + np.arange(fresh.sum())
        direction[fresh] = spent[fresh] = 0
        taken += fresh.sum()
        busy |= fresh

        trial = ends[row] + step[:, None] * direction
        value, gradient = density(trial * scale, rows.d[row])
        gradient *= weights[row]
        gain = value - heights[row]
        rounding = 4 * np.finfo(dtype).eps * np.abs(heights[row])
        rose = np.isfinite(value) & (fresh | (gain >= 1e-4 * step * slope - rounding))
        flattened = fresh | ((gradient * direction).sum(1) <= 0.9 * slope)
        moved = busy & rose & flattened
        trials = np.where(moved, 0, trials + 1)
        spent += 1

        low, high = np.where(rose, step, low), np.where(rose, high, step)
        parabola = np.nan_to_num(0.5 * slope * step / (slope * step - gain))
        step = np.where(low > 0, (low + high) / 2, step * parabola.clip(0.1, 0.5))
        step = np.where(np.isinf(high), 4 * low, step)

        proposed, memory = _next_direction(
            memory, trial.astype(dtype), gradient.astype(dtype), moved, fresh
        )
        direction[moved] = np.asarray(proposed)[moved]
        slope[moved] = (gradient * direction).sum(1)[moved]
        step[moved], low[moved], high[moved] = 1, 0, np.inf

        stalled = (trials >= _MAX_TRIALS) | (spent >= max_evaluations) | (fresh & ~moved)
        kept = moved | (busy & stalled & rose)
        ends[row[kept]], heights[row[kept]] = trial[kept], value[kept]
        converged = moved & ~(slope > np.where(fresh, 0, _GAIN_TOLERANCE))
        finished = busy & (stalled | converged)
        busy &= ~finished
        on_finish(int(finished.sum()))
    return ends * scale, heights
