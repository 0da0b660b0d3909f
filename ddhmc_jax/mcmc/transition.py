"""One iteration on flat arrays: a jump between candidates, then a local move within one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ddhmc_jax.mcmc.control import choose, open_uniforms, pick, run_if, take_row
from ddhmc_jax.mcmc.dynamics import FlatDensity, Point, energy, jump_path, local_path, split_move
from ddhmc_jax.mcmc.nuts import NUM_UNIFORMS, nuts_move
from ddhmc_jax.mcmc.proposal import BROAD, MAIN, Proposal, log_responsibilities

_PLAIN_JUMP_SHARE = 0.15


class DDHMCInfo(NamedTuple):
    """What one iteration did.

    Attributes:
        acceptance_rate: The acceptance probability of the local move's dynamics.
        is_accepted: Whether the local move was accepted.
        is_divergent: Whether the local move's integration broke down.
        energy: The Hamiltonian after the local move.
        num_integration_steps: Every evaluation of the density and its gradient, jumps included.
        step_size: The tuned step size of the candidate.
        candidate: The row of the table that is responsible for the new position.
        jump_accepted: Whether the chain jumped.
    """

    acceptance_rate: Float[Array, ""]
    is_accepted: Bool[Array, ""]
    is_divergent: Bool[Array, ""]
    energy: Float[Array, ""]
    num_integration_steps: Int[Array, ""]
    step_size: Float[Array, ""]
    candidate: Int[Array, ""]
    jump_accepted: Bool[Array, ""]


class _Chain(NamedTuple):
    stage: Int[Array, ""]
    point: Point
    log_responsibility: Float[Array, ""]
    info: DDHMCInfo


_JUMP, _LOCAL = 0, 1


def blank_info(dtype: jnp.dtype) -> DDHMCInfo:
    real, count, flag = (jnp.zeros((), kind) for kind in (dtype, jnp.int32, bool))
    return DDHMCInfo(real, flag, flag, real, count, real, count, flag)


def transition(
    rng_key: PRNGKeyArray, point: Point, density: FlatDensity, proposal: Proposal
) -> tuple[Point, DDHMCInfo]:
    """Advance the chain on ``π(x) r(k | x)``, whose marginal is ``π`` whatever the table holds."""
    dim, dtype = point.x.size, point.x.dtype
    # One draw serves the whole iteration: on a CPU each is a loop to compile and to run.
    normals = 2 * dim + 2
    uniforms = open_uniforms(rng_key, normals + 5 + NUM_UNIFORMS, dtype)
    noise = 2**0.5 * erfinv(2 * uniforms[:normals] - 1)
    momenta, jitter = noise[2:].reshape(2, dim), noise[:2]
    source_draw, target_draw, plain_draw = (uniforms[normals + index] for index in range(3))
    thresholds, for_nuts = uniforms[normals + 3 : normals + 5], uniforms[normals + 5 :]

    responsibilities = log_responsibilities(proposal, point.x)
    source = pick(responsibilities, source_draw)
    target = pick(proposal.log_weights, target_draw)
    plain = (plain_draw < _PLAIN_JUMP_SHARE) | (source == BROAD) | (target == BROAD)
    jump = jump_path(proposal.tuning, source, target, plain)

    # Both stages run through one loop body, so that the model is compiled once for them.
    def advance(chain: _Chain) -> _Chain:
        here, jumping = chain.info.candidate, chain.stage == _JUMP
        tuning = take_row(proposal.tuning, here)
        chart = take_row(proposal.charts, jnp.where(tuning.borrows, MAIN, here))
        by_nuts = tuning.uses_nuts & ~jumping
        path = choose(jumping, jump, local_path(here, tuning.step_size, jitter))
        path = path._replace(second=choose(by_nuts, path.second._replace(num_points=0), path.second))
        momentum, threshold = take_row((momenta, thresholds), chain.stage)

        nuts_step = tuning.step_size * jnp.exp(0.1 * jitter[1])
        move = split_move(density, proposal.charts, path, chain.point, momentum)
        move = run_if(
            by_nuts,
            lambda move: nuts_move(density, chart, nuts_step, move.point, momentum, for_nuts),
            move,
        )
        there = path.second.candidate
        arrival = take_row(log_responsibilities(proposal, move.point.x), there)
        log_ratio = move.log_ratio + arrival - chain.log_responsibility
        accepted = jnp.log(threshold) < log_ratio + _log_table_ratio(proposal, here, there)

        old_energy = jnp.where(by_nuts, move.energy, energy(chain.point, momentum))
        info = DDHMCInfo(
            acceptance_rate=move.acceptance_rate,
            is_accepted=accepted,
            is_divergent=move.is_divergent,
            energy=jnp.where(accepted, move.energy, old_energy),
            num_integration_steps=chain.info.num_integration_steps + move.num_steps,
            step_size=tuning.step_size,
            candidate=jnp.where(accepted, there, here),
            jump_accepted=chain.info.jump_accepted | (jumping & accepted),
        )
        kept = choose(accepted, (move.point, arrival), (chain.point, chain.log_responsibility))
        return _Chain(chain.stage + 1, *kept, info)

    # A jump to the present candidate would change nothing, so one mode costs no jumps.
    stage = jnp.where(source == target, _LOCAL, _JUMP).astype(jnp.int32)
    info = blank_info(dtype)._replace(candidate=source)
    chain = _Chain(stage, point, take_row(responsibilities, source), info)
    chain = jax.lax.while_loop(lambda chain: chain.stage <= _LOCAL, advance, chain)
    return chain.point, chain.info


def _log_table_ratio(proposal: Proposal, here: Array, there: Array) -> Float[Array, ""]:
    """The change of volume between two charts, and the odds of proposing the way back."""
    terms = proposal.charts.log_det - proposal.log_weights
    return take_row(terms, there) - take_row(terms, here)
