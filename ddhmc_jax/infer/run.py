"""What a finished NumPyro run holds, read in one place."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC

from ddhmc_jax.adaptation.windows import WarmupState
from ddhmc_jax.infer.kernel import DDHMC
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search.build import reshaped


class FinishedRun(NamedTuple):
    """``warmups`` has a leading axis of chains; ``position`` is one chain's last."""

    model: BoundModel
    proposal: Proposal
    warmups: WarmupState
    position: Values


def kernel_of(mcmc: MCMC) -> DDHMC:
    kernel = getattr(mcmc, "sampler", None)
    if not isinstance(kernel, DDHMC):
        raise TypeError("`mcmc` must be a NumPyro `MCMC` whose kernel is `DDHMC`.")
    return kernel


def finished_run(mcmc: MCMC) -> FinishedRun:
    kernel = kernel_of(mcmc)
    state = mcmc.last_state
    if state is None or not np.any(np.asarray(state.i) > np.asarray(state.adapt_state.num_warmup)):
        raise ValueError("`mcmc` has no draws yet. Call `mcmc.run` first.")
    chains = jax.tree.map(
        lambda leaf: np.asarray(leaf) if mcmc.num_chains > 1 else np.asarray(leaf)[None],
        (state.adapt_state.warmup, state.z, state.fingerprint),
    )
    warmups, positions, fingerprints = chains
    model = BoundModel(kernel.model, mcmc._args, mcmc._kwargs)
    proposal = kernel.launch_of(model, fingerprints[0]).proposal
    proposal = reshaped(
        proposal, warmups.proposal.log_weights.shape[1], proposal.transports.is_dense
    )
    return FinishedRun(model, proposal, warmups, jax.tree.map(lambda leaf: leaf[0], positions))


def effective_size(draws: Float[np.ndarray, "chains draws"]) -> float:
    """At least one, and at most the number of draws."""
    if draws.shape[1] < 2:
        return draws.size
    return float(np.clip(effective_sample_size(draws.astype(float)), 1, draws.size))
