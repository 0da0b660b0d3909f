"""One iteration on flat arrays: a sweep of the discrete values, a jump, then a local move."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ddhmc_jax._jax.control import choose, open_uniforms, pick, run_if, take_row
from ddhmc_jax.mcmc.density import Point, Target
from ddhmc_jax.mcmc.discrete import draw_discrete
from ddhmc_jax.mcmc.gibbs import UNIFORMS_PER_ENTRY, sweep
from ddhmc_jax.mcmc.informed import is_screened, screen_log_ratio
from ddhmc_jax.mcmc.integrators import energy, jump_path, local_path, split_move
from ddhmc_jax.mcmc.nuts import NUM_UNIFORMS, nuts_move
from ddhmc_jax.mcmc.proposal import DEFENSIVE, MAIN, Proposal, Responsibility, responsibility

_PLAIN_JUMP_SHARE = 0.15
_JUMP, _LOCAL = 0, 1


class DDHMCInfo(NamedTuple):
    """What one iteration did.

    Attributes:
        acceptance_rate: The acceptance probability of the local move's dynamics.
        is_accepted: Whether the local move was accepted.
        is_divergent: Whether the local move's integration broke down.
        energy: The Hamiltonian after the local move.
        num_integration_steps: Every gradient of the iteration, jumps included.
        step_size: The tuned step size of the local move.
        candidate: The row of the table that is responsible for the new position.
        mover: The row whose tuning the local move used. It is the broad candidate's where the
            discrete values are not those that the responsible transport was made for.
        jump_accepted: Whether the chain jumped to another candidate.
        screened: Whether a screen turned the jump away before the density was evaluated.

    Example:
        >>> import jax, ddhmc_jax as dd
        >>> def logdensity(x):
        ...     return -(x**2)
        >>> sampler = dd.ddhmc(logdensity, dd.find_proposal(jax.random.key(0), logdensity, 0.0))
        >>> _, info = jax.jit(sampler.step)(jax.random.key(1), sampler.init(0.5))
        >>> bool(info.is_divergent)
        False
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


class _Chain(NamedTuple):
    stage: Int[Array, ""]
    point: Point
    responsibility: Responsibility
    info: DDHMCInfo


class Noise(NamedTuple):
    """An iteration's random numbers. On a CPU each separate draw is a loop to compile and run."""

    momenta: Float[Array, "2 dim"]
    jitter: Float[Array, "2"]
    choices: Float[Array, "3"]
    thresholds: Float[Array, "2"]
    for_nuts: Float[Array, " nuts"]
    for_jump: Float[Array, " discrete"]
    for_sweep: Float[Array, " sweep"]


def transition(
    rng_key: PRNGKeyArray, point: Point, target: Target, proposal: Proposal
) -> tuple[Point, DDHMCInfo]:
    """Advance the chain on ``π(d, x) r(k | d, x)``, whose marginal is ``π`` for any table."""
    draws = draw_noise(rng_key, point)
    if point.d.size:
        sizes = tuple(distribution.size for distribution in proposal.distributions)
        swept = sweep(target, proposal.groups, sizes, *point[:3], draws.for_sweep)
        point = target.point(point.x, swept.d)

    responsibilities = responsibility(proposal, point.x, point.d)
    source = pick(responsibilities.log_responsibility, draws.choices[0])
    goal = pick(proposal.log_weights, draws.choices[1])
    plain = (draws.choices[2] < _PLAIN_JUMP_SHARE) | (source == DEFENSIVE) | (goal == DEFENSIVE)
    goal_d = draw_discrete(proposal.groups, take_row(proposal.distributions, goal), draws.for_jump)
    jump = jump_path(proposal.tuning, source, goal, plain | (source == goal), point.d, goal_d)

    # A jump to where the chain stands would change nothing, so one mode costs no jumps.
    stays, screened = (source == goal) & jnp.all(goal_d == point.d), jnp.bool_(False)
    if is_screened(proposal):
        # Delayed acceptance. One uniform serves both tests: min(1, ρ) min(1, ratio / ρ) in all.
        log_rho, uniform = screen_log_ratio(proposal, point.d, goal_d), draws.thresholds[_JUMP]
        screened = jnp.log(uniform) >= log_rho
        raised = uniform * jnp.exp(jnp.maximum(log_rho, 0))
        draws = draws._replace(thresholds=draws.thresholds.at[_JUMP].set(raised))

    # Both stages run through one loop body, so that the model is compiled once for them.
    def advance(chain: _Chain) -> _Chain:
        here, jumping = chain.info.candidate, chain.stage == _JUMP
        mover = jnp.where(chain.responsibility.is_typical, here, DEFENSIVE)
        tuning = take_row(proposal.tuning, mover)
        lender = jnp.where(here == DEFENSIVE, MAIN, here)
        transport = take_row(proposal.transports, jnp.where(tuning.borrows, lender, mover))
        by_nuts = tuning.uses_nuts & ~jumping
        local = local_path(here, chain.point.d, tuning.step_size, draws.jitter, by_nuts)
        path = choose(jumping, jump, local)
        momentum, threshold = take_row((draws.momenta, draws.thresholds), chain.stage)

        nuts_step = tuning.step_size * jnp.exp(0.1 * draws.jitter[1])
        move = run_if(
            by_nuts,
            lambda move: nuts_move(
                target, transport, nuts_step, move.point, momentum, draws.for_nuts
            ),
            split_move(target, proposal.transports, path, chain.point, momentum),
        )
        there = path.second.candidate
        arrival = take_row(responsibility(proposal, move.point.x, move.point.d), there)
        accepted = jnp.log(threshold) < move.log_ratio + (
            arrival.score - chain.responsibility.score
        )

        old_energy = jnp.where(by_nuts, move.energy, energy(chain.point, momentum))
        info = DDHMCInfo(
            acceptance_rate=move.acceptance_rate,
            is_accepted=accepted,
            is_divergent=move.is_divergent,
            energy=jnp.where(accepted, move.energy, old_energy),
            num_integration_steps=chain.info.num_integration_steps + move.num_steps,
            step_size=tuning.step_size,
            candidate=jnp.where(accepted, there, here),
            mover=mover,
            jump_accepted=chain.info.jump_accepted | (accepted & (there != here)),
            screened=screened,
        )
        kept = choose(accepted, (move.point, arrival), (chain.point, chain.responsibility))
        return _Chain(chain.stage + 1, *kept, info)

    real, count, flag = (jnp.zeros((), kind) for kind in (point.x.dtype, jnp.int32, bool))
    gradients = count + (point.d.size > 0)
    statistics = real + 1, flag, flag, -point.logdensity, gradients, real, source, source
    stage = count + jnp.where(stays | screened, _LOCAL, _JUMP)
    chain = _Chain(
        stage, point, take_row(responsibilities, source), DDHMCInfo(*statistics, flag, screened)
    )
    last = _LOCAL if point.x.size else _JUMP
    chain = jax.lax.while_loop(lambda chain: chain.stage <= last, advance, chain)
    if not point.x.size:
        return chain.point, chain.info._replace(acceptance_rate=real + 1, is_accepted=~flag)
    return chain.point, chain.info


def draw_noise(rng_key: PRNGKeyArray, point: Point) -> Noise:
    dim, discrete = point.x.size, point.d.size
    sizes = 2 * dim + 2, 3, 2, NUM_UNIFORMS, discrete, UNIFORMS_PER_ENTRY * discrete
    for_normals, *rest = jax.lax.split(open_uniforms(rng_key, sum(sizes), point.x.dtype), sizes)
    normals = 2**0.5 * erfinv(2 * for_normals - 1)
    return Noise(normals[2:].reshape(2, dim), normals[:2], *rest)
