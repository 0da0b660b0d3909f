"""One iteration on flat arrays: a Gibbs sweep, symmetry moves, a jump and a local move."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddhmc_jax._jax.control import choose, pick, run_if, take_row
from ddhmc_jax.mcmc import config
from ddhmc_jax.mcmc.density import Point, Target
from ddhmc_jax.mcmc.discrete import draw_discrete
from ddhmc_jax.mcmc.folding import fold, in_frames, unfolded
from ddhmc_jax.mcmc.gibbs import delayed, sweep
from ddhmc_jax.mcmc.informed import has_surrogate, surrogate_log_ratio
from ddhmc_jax.mcmc.integrators import Move, Path, energy, jump_path, local_path, split_move
from ddhmc_jax.mcmc.noise import Noise
from ddhmc_jax.mcmc.nuts import nuts_move
from ddhmc_jax.mcmc.proposal import DEFENSIVE, MAIN, Proposal
from ddhmc_jax.mcmc.responsibility import Responsibility, responsibility
from ddhmc_jax.mcmc.symmetries import unfold

_JUMP, _LOCAL = 0, 1


class DDHMCInfo(NamedTuple):
    """What one iteration did.

    Attributes:
        acceptance_rate: The acceptance probability of the local move's dynamics.
        is_accepted: Whether the local move was accepted.
        is_divergent: Whether the local move's integration broke down.
        energy: The Hamiltonian after the local move.
        num_integration_steps: Every gradient of the iteration, jumps included, and every
            evaluation of a data-driven draw.
        step_size: The tuned step size of the local move.
        candidate: The mixture component that is responsible for the new position.
        mover: The component whose tuning the local move used. It is the defensive one where the
            discrete values are not those that the responsible transport was made for.
        jump_accepted: Whether the chain jumped to another component.
        screened: Whether a surrogate turned the jump away before the density was evaluated.
        tuning_rate: What warm-up tunes the step by: the acceptance rate, or more where the
            gradients show that a wall, a step or rounding lowered it.
    """

    acceptance_rate: Float[Array, ""]
    is_accepted: Bool[Array, ""]
    is_divergent: Bool[Array, ""]
    energy: Float[Array, ""]
    num_integration_steps: Int[Array, ""]
    step_size: Float[Array, ""]
    candidate: Int[Array, ""]
    mover: Int[Array, ""]
    jump_accepted: Bool[Array, ""]
    screened: Bool[Array, ""]
    tuning_rate: Float[Array, ""]


class _Plan(NamedTuple):
    """A move's path, its momentum, and the uniform that its Metropolis ratio must exceed."""

    path: Path
    momentum: Float[Array, " dim"]
    threshold: Float[Array, ""]


class _Chain(NamedTuple):
    stage: Int[Array, ""]
    point: Point
    responsibility: Responsibility
    info: DDHMCInfo


def transition(
    noise: Noise, point: Point, target: Target, proposal: Proposal, with_nuts: bool = True
) -> tuple[Point, DDHMCInfo, Point]:
    """Advance the chain on ``π(d, x) r(k | d, x)``, whose marginal is ``π`` for any mixture.

    A move is accepted with probability ``min(1, exp(H before - H after))``, where
    ``H = -log π + |p|²/2 - log r - log|det L| + log w + log g(d)`` (Sethi 2009, repaired).
    Without ``with_nuts`` every local move is split HMC, and the program compiles in half the time.

    Returns:
        The new point, the statistics, and the point's canonical image, from which warm-up learns.
    """
    x, d, logdensity, _ = point
    evaluations = 0
    if d.size:
        sizes = tuple(distribution.size for distribution in proposal.distributions)
        swept = sweep(target, proposal.groups, sizes, x, d, logdensity, noise.for_sweep)
        d, logdensity, _, evaluations = swept
    if not proposal.folded:
        point = target.point(x, d) if d.size else point
        judge = partial(responsibility, proposal)
        point, info = _jump_and_move(noise, point, target, proposal, judge, with_nuts, evaluations)
        return point, info, point
    symmetries = jax.tree.map(jnp.asarray, proposal.folded)
    frames, x, d = fold(symmetries, target, x, d, logdensity, noise.for_symmetries)

    def judge_with_frames(x: Array, d: Array) -> Responsibility:
        found, log_rho = responsibility(proposal, x, d), unfold(symmetries, frames, x, d)[2]
        return found._replace(log_correction=found.log_correction + log_rho)

    target = in_frames(symmetries, frames, target)
    point = target.point(x, d)
    canonical, info = _jump_and_move(
        noise, point, target, proposal, judge_with_frames, with_nuts, evaluations
    )
    return unfolded(symmetries, frames, canonical), info, canonical


def _jump_and_move(
    noise: Noise,
    point: Point,
    target: Target,
    proposal: Proposal,
    judge: Callable[[Array, Array], Responsibility],
    with_nuts: bool,
    evaluations: Int[ArrayLike, ""],
) -> tuple[Point, DDHMCInfo]:
    responsibilities = judge(point.x, point.d)
    source = pick(responsibilities.log_prob, noise.choices[0])
    jump, stays, screened = _plan_jump(noise, proposal, source, point.d)

    # Both stages run through one loop body, so that the model is compiled once for them.
    def advance(chain: _Chain) -> _Chain:
        here, is_jump = chain.info.candidate, chain.stage == _JUMP
        mover = jnp.where(chain.responsibility.is_typical, here, DEFENSIVE)
        tuning = take_row(proposal.tuning, mover)
        by_nuts = with_nuts and tuning.uses_nuts & ~is_jump
        lender = jnp.where(tuning.borrows, jnp.where(here == DEFENSIVE, MAIN, here), mover)
        path = local_path(lender, chain.point.d, tuning.step_size, noise.jitter, by_nuts)
        plan = choose(is_jump, jump, _Plan(path, noise.momenta[_LOCAL], noise.thresholds[_LOCAL]))

        def by_no_u_turn(move: Move) -> Move:
            transport = take_row(proposal.transports, lender)
            step = tuning.step_size * jnp.exp(config.STEP_JITTER * noise.jitter[1])
            return nuts_move(target, transport, step, move.point, plan.momentum, noise.for_nuts)

        move = split_move(target, proposal.transports, plan.path, chain.point, plan.momentum)
        move = run_if(by_nuts, by_no_u_turn, move) if with_nuts else move
        there = jnp.where(is_jump, jump.path.second.component, here)
        arrival = take_row(judge(move.point.x, move.point.d), there)
        correction = arrival.log_correction - chain.responsibility.log_correction
        accepted = jnp.log(plan.threshold) < move.log_ratio + correction

        old_energy = jnp.where(by_nuts, move.energy, energy(chain.point, plan.momentum))
        info = chain.info._replace(
            acceptance_rate=move.acceptance_rate,
            is_accepted=accepted,
            is_divergent=move.is_divergent,
            energy=jnp.where(accepted, move.energy, old_energy),
            num_integration_steps=chain.info.num_integration_steps + move.num_steps,
            step_size=tuning.step_size,
            candidate=jnp.where(accepted, there, here),
            mover=mover,
            tuning_rate=jnp.maximum(move.acceptance_rate, move.smooth_rate),
            jump_accepted=chain.info.jump_accepted | (accepted & (there != here)),
        )
        kept = choose(accepted, (move.point, arrival), (chain.point, chain.responsibility))
        return _Chain(chain.stage + 1, *kept, info)

    info = blank_info(point)._replace(candidate=source, mover=source, screened=screened)
    gradients = np.int32(bool(proposal.folded or point.d.size))
    info = info._replace(num_integration_steps=gradients + evaluations)
    stage = jnp.where(stays | screened, _LOCAL, _JUMP).astype(jnp.int32)
    chain = _Chain(stage, point, take_row(responsibilities, source), info)
    last = _LOCAL if point.x.size else _JUMP
    _, point, _, end = jax.lax.while_loop(lambda chain: chain.stage <= last, advance, chain)
    if not point.x.size:
        end = end._replace(acceptance_rate=info.acceptance_rate, is_accepted=info.is_accepted)
    return point, end


def blank_info(point: Point) -> DDHMCInfo:
    """The statistics before any move."""
    zeros: list[Any] = [np.zeros((), kind) for kind in (point.x.dtype, np.int32, bool)]
    real, count, no = zeros
    return DDHMCInfo(
        acceptance_rate=np.ones_like(real),
        is_accepted=~no,
        is_divergent=no,
        energy=-point.logdensity,
        num_integration_steps=count,
        step_size=real,
        candidate=count,
        mover=count,
        jump_accepted=no,
        screened=no,
        tuning_rate=np.ones_like(real),
    )


def _plan_jump(
    noise: Noise, proposal: Proposal, source: Int[Array, ""], d: Int[Array, " discrete"]
) -> tuple[_Plan, Bool[Array, ""], Bool[Array, ""]]:
    """The data-driven draw. Also whether it changes nothing, and whether the surrogate stops it."""
    goal = pick(proposal.log_weights, noise.choices[1])
    goal_d = draw_discrete(proposal.groups, take_row(proposal.distributions, goal), noise.for_jump)
    is_plain = noise.choices[2] < config.PLAIN_JUMP_SHARE
    is_plain |= (source == DEFENSIVE) | (goal == DEFENSIVE) | (source == goal)
    path = jump_path(proposal.tuning, source, goal, is_plain, d, goal_d)
    threshold, screened = noise.thresholds[_JUMP], jnp.bool_(False)
    if has_surrogate(proposal):
        screened, threshold = delayed(threshold, surrogate_log_ratio(proposal, d, goal_d))
    stays = (source == goal) & jnp.all(goal_d == d)
    return _Plan(path, noise.momenta[_JUMP], threshold), stays, screened
