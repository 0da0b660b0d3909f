"""Draws with their exact symmetries undone, so that each solution has one order and one sign."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ddhmc_jax._jax.program import Program
from ddhmc_jax.mcmc.proposal import DEFENSIVE, Proposal
from ddhmc_jax.mcmc.responsibility import responsibility
from ddhmc_jax.mcmc.symmetries import Blocks, draw_frames
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.search.batched import Rows


def relabel(
    model: Model, proposal: Proposal, positions: Rows, shape: tuple[int, ...]
) -> tuple[np.ndarray, PyTree, np.ndarray | None]:
    """The parts of a ``Relabelling``."""
    program = Program.trace(partial(_relabelled, proposal), *model.layout.zeros())
    solutions = np.arange(len(proposal.log_weights))
    if proposal.listed:
        found = model.in_batches(
            program, "component", (proposal.transports.center, proposal.anchors)
        )
        solutions = np.where((solutions == DEFENSIVE) | (found == DEFENSIVE), solutions, found)
    x, d, options = model.in_batches(program, "point", positions)
    samples = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), model.report(Rows(x, d))[0])
    if not isinstance(blocks := (proposal.folded + proposal.listed)[-1], Blocks):
        return solutions, samples, None
    shares = [np.mean(options == option, axis=0) for option in range(len(blocks.signs))]
    return solutions, samples, np.stack(shares, axis=1)


def _relabelled(proposal: Proposal, x: Array, d: Array) -> dict[str, PyTree]:
    proposal = jax.tree.map(jnp.asarray, proposal)
    symmetries = proposal.folded + proposal.listed
    frames, x, d = draw_frames(symmetries, x, d, None)
    component = jnp.argmax(responsibility(proposal, x, d).log_prob)
    if isinstance(blocks := symmetries[-1], Blocks):
        x, d = blocks.apply(jnp.where(blocks.is_exact, 0, frames[-1]), x, d)
    return {"point": (x, d, frames[-1]), "component": component}
