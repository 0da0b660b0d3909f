"""The one chain loop: compiled once, with the data as an argument, and run on all cores."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddhmc_jax._jax.compat import LIGHTLY_OPTIMISED
from ddhmc_jax._jax.control import cast, put_row, take_row
from ddhmc_jax._jax.devices import from_each_host, in_threads, one_blas_thread
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.config import SETTLING_SHARE
from ddhmc_jax.adaptation.windows import WarmupState, adapt_pooled, pooled_schedule, start_warmup
from ddhmc_jax.mcmc.density import Point, target_of
from ddhmc_jax.mcmc.noise import as_noise, noise_of_steps, noise_size
from ddhmc_jax.mcmc.proposal import DEFENSIVE, MAIN, Proposal, resized
from ddhmc_jax.mcmc.transition import DDHMCInfo, blank_info, transition
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.search.build import mixture_size
from ddhmc_jax.search.config import ALWAYS_DENSE

_BUFFER_NUMBERS, _LONGEST_BUFFER = 2**19, 512
_CHEAP = 2e4
_OFTEN = 0.03


class Draws(NamedTuple):
    """Each leaf has axes of chains and of draws. Only the canonical points have gradients."""

    points: Point
    info: DDHMCInfo
    canonical: Point


class ChainsState(NamedTuple):
    """All that later draws depend on, besides the model and the seed.

    Attributes:
        points: Where each chain stands.
        warmup: What the chains have learned together.
        step: The steps that each has taken.
        with_nuts: Whether the program includes NUTS.
    """

    points: Point
    warmup: WarmupState
    step: int
    with_nuts: bool


def first_state(launch: Launch, num_chains: int) -> ChainsState:
    order = np.arange(num_chains) % len(launch.points.x)
    points = jax.tree.map(lambda column: column[order], launch.points)
    warmup = start_warmup(launch.proposal)
    return ChainsState(points, warmup, 0, needs_nuts(warmup))


def needs_nuts(warmup: WarmupState) -> bool:
    """The defensive component does without it, unless it is busy or meets unforeseen values."""
    proposal, visits = warmup.proposal, warmup.visits
    if not proposal.transports.center.size:
        return False
    uses_nuts = proposal.tuning.uses_nuts[MAIN : proposal.num_modes + 1]
    is_busy = visits[DEFENSIVE] > _OFTEN * visits.sum() + 10
    return bool(proposal.weights @ uses_nuts > _OFTEN or is_busy or proposal.anchors.size)


class Chains:
    """Chains that share one proposal. Their draws depend on neither the cores nor the batches.

    They are dealt to all the hosts, unless each host is to run them ``alone``.
    """

    def __init__(
        self, model: Model, state: ChainsState, seed: list[int], target: float, alone: bool = False
    ) -> None:
        self._hosts = 1 if alone else jax.process_count()
        self.model, self.state, self._seed, self._target = model, state, seed, target
        self.num_chains = len(state.points.x)
        self._length = int(
            np.clip(_BUFFER_NUMBERS // noise_size(state.warmup.proposal), 1, _LONGEST_BUFFER)
        )
        self._is_cheap = model.density.cost("gradient") < _CHEAP
        self._shares = _shares(
            np.arange(jax.process_index() % self._hosts, self.num_chains, self._hosts)
        )
        self._compiled: set[bool] = set()

    def warm_up(self, num_steps: int) -> Iterator[Draws]:
        """Go on with a warm-up, a batch at a time, and learn from all the chains together."""
        for end, ends_window in pooled_schedule(num_steps):
            if (count := end - self.state.step) > 0:
                proposal = self.state.warmup.proposal
                are_unsure = proposal.tuning.uses_nuts[MAIN : proposal.num_modes + 1].sum() > 1
                draws = self.advance(count, not are_unsure or end > SETTLING_SHARE * num_steps)
                points, infos = jax.tree.map(
                    lambda a, n=count * self.num_chains: _flat(a, n), (draws.canonical, draws.info)
                )
                total = num_steps * self.num_chains
                with one_blas_thread():
                    warmup = adapt_pooled(
                        self.state.warmup, points, infos, ends_window, total, self._target
                    )
                with_nuts = self.state.with_nuts or (ends_window and needs_nuts(warmup))
                warmup = cast(warmup, self.model.layout.dtype)
                self.state = self.state._replace(warmup=warmup, with_nuts=with_nuts)
                yield draws

    def compile(self) -> None:
        """Threads that met an uncompiled function together would each compile it."""
        if self.state.with_nuts not in self._compiled:
            for share in self._shares[:1]:
                self._advance_share(
                    self.state.warmup.proposal._replace(search=None, maps=(), listed=()), 0, share
                )
            self._compiled.add(self.state.with_nuts)

    def advance(self, count: int, jumps: bool = True) -> Draws:
        state = self.state
        self.compile()
        advance = partial(
            self._advance_share, state.warmup.proposal._replace(search=None, maps=(), listed=())
        )
        workers = None if jax.default_backend() == "cpu" else len(self._shares)
        with one_blas_thread() if len(self._shares) > 1 else nullcontext():
            shares = in_threads(partial(advance, count, jumps=jumps), self._shares, workers)
        draws = _unpacked(*self._gathered(shares, count), state.points)
        # With symmetries the gradient is not carried, since each step begins by evaluating it.
        last = jax.tree.map(lambda leaf: leaf[:, -1].copy(), draws.points)
        self.state = state._replace(points=last, step=state.step + count)
        return draws

    def _advance_share(
        self, proposal: Proposal, count: int, share: tuple[Any, Any], jumps: bool = True
    ) -> tuple:
        (device, chains), state = share, self.state
        point = jax.tree.map(lambda leaf: leaf[chains], state.points)
        data = jax.device_put((self.model.density, proposal), device) if device else None
        run = _compiled(state.with_nuts, self._is_cheap, np.ndim(chains) > 0)
        pieces = []
        for done in range(0, max(count, 1), self._length):
            steps = min(self._length, count - done)
            noise = np.empty((np.size(chains), self._length, noise_size(proposal)), point.x.dtype)
            for rows, chain in zip(noise, np.ravel(chains).tolist(), strict=True):
                rows[:steps] = noise_of_steps(
                    [*self._seed, chain], state.step + done, steps, proposal, jumps
                )
            noise = noise if np.ndim(chains) else noise[0]
            point, *piece = run(*(data or (self.model.density, proposal)), point, noise, steps)
            pieces.append([np.asarray(buffer)[..., :steps, :] for buffer in piece])
        return tuple(np.concatenate(part, axis=-2) for part in zip(*pieces, strict=True))

    def _gathered(self, shares: list[tuple], count: int) -> Iterator[np.ndarray]:
        """Every host gets all the chains' rows."""
        points = self.state.points
        dim, discrete = points.x.shape[1], points.d.shape[1]
        copies = 1 + bool(self.state.warmup.proposal.folded)
        widths = (1 + copies) * dim + 1 + len(DDHMCInfo._fields), copies * discrete
        for index, (width, like) in enumerate(zip(widths, points, strict=False)):
            whole = np.zeros((self.num_chains, count, width), like.dtype)
            for (_, chains), share in zip(self._shares, shares, strict=True):
                whole[chains] = share[index]
            yield whole if self._hosts == 1 else from_each_host(whole).sum(0, whole.dtype)


def compile_ahead(num_chains: int, model: Model) -> None:
    """Compile the loop for the commonest outcome of a search: a few modes, and no NUTS."""
    dim, dtype, is_dense = model.layout.dim, model.layout.dtype, model.layout.dim <= ALWAYS_DENSE
    if (is_dense or model.maps) and not model.layout.num_discrete:
        proposal = Proposal.from_gaussians(np.zeros((1, dim)), np.ones((1, dim)))
        proposal = cast(resized(proposal, mixture_size(2, dim ** (1 + is_dense)), is_dense), dtype)
        x, d = (column[None] for column in model.layout.zeros())
        state = first_state(Launch(proposal, Point(x, d, x[:, 0], x)), num_chains)
        Chains(model, state, [0], 0.0).compile()


def _shares(own: Int[np.ndarray, " chains"]) -> list[tuple[Any, Any]]:
    """This host's work, as devices with their chains. A CPU takes them singly, on threads."""
    if jax.default_backend() == "cpu":
        return [(None, chain) for chain in own]
    devices = jax.local_devices()
    shares = zip(devices, np.array_split(own, len(devices)), strict=True)
    return [(device, chains) for device, chains in shares if chains.size]


@cache
def _compiled(with_nuts: bool, is_cheap: bool, is_vectorised: bool) -> Any:
    def chain(
        density: Program,
        proposal: Proposal,
        point: Point,
        noise: Float[Array, "length numbers"],
        count: Int[Array, ""],
    ) -> tuple[Point, Float[Array, "length reals"], Int[Array, "length discrete"]]:
        target = target_of(density)

        def step(index: Array, carry: tuple) -> tuple:
            point, *buffers = carry
            numbers = as_noise(take_row(noise, index), proposal)
            point, info, canonical = transition(numbers, point, target, proposal, with_nuts)
            return point, *put_row(buffers, index, _packed(point, info, canonical))

        blank = (
            jnp.zeros((len(noise), a.size), a.dtype)
            for a in _packed(
                point, blank_info(point), point._replace() if proposal.folded else point
            )
        )
        return jax.lax.fori_loop(0, count, step, (point, *blank))

    run = jax.vmap(chain, (None, None, 0, 0, None)) if is_vectorised else chain
    return jax.jit(run, compiler_options=LIGHTLY_OPTIMISED if is_cheap else None)


def _packed(point: Point, info: DDHMCInfo, canonical: Point) -> list[Array]:
    """One row of reals and one of integers, since each array that a loop fills takes compiling."""
    points = [point] if canonical is point else [point, canonical]
    scalars = jnp.array([point.logdensity, *info], point.x.dtype)
    reals = [*(one.x for one in points), canonical.gradient, scalars]
    return [jnp.concatenate(reals), jnp.concatenate([one.d for one in points])]


def _unpacked(reals: np.ndarray, integers: np.ndarray, like: Point) -> Draws:
    dim, discrete, end = (
        like.x.shape[-1],
        like.d.shape[-1],
        reals.shape[-1] - len(DDHMCInfo._fields) - 1,
    )
    logdensity, *columns = np.moveaxis(reals[..., end:], -1, 0)
    kinds = (leaf.dtype for leaf in blank_info(like))
    info = DDHMCInfo(*(column.astype(kind) for column, kind in zip(columns, kinds, strict=True)))
    points = Point(
        reals[..., :dim], integers[..., :discrete], logdensity.copy(), reals[..., end - dim : end]
    )
    x, d = reals[..., end - 2 * dim : end - dim], integers[..., integers.shape[-1] - discrete :]
    return Draws(points, info, points._replace(x=x, d=d))


def _flat(leaf: np.ndarray, count: int) -> np.ndarray:
    return leaf.reshape(count, *leaf.shape[2:])
