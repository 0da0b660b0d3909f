"""Data-driven Hamiltonian Monte Carlo for NumPyro and BlackJAX."""

from ddhmc_jax.infer.evidence import log_evidence
from ddhmc_jax.infer.kernel import DDHMC
from ddhmc_jax.infer.summary import ModeSummary, mode_summary
from ddhmc_jax.mcmc.algorithm import DDHMCState, ddhmc, ddhmc_adaptation
from ddhmc_jax.mcmc.bridge import Evidence
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.search.find import find_proposal
from ddhmc_jax.mcmc.transition import DDHMCInfo

__all__ = [
    "DDHMC",
    "DDHMCInfo",
    "DDHMCState",
    "Evidence",
    "ModeSummary",
    "Proposal",
    "ddhmc",
    "ddhmc_adaptation",
    "find_proposal",
    "log_evidence",
    "mode_summary",
]
