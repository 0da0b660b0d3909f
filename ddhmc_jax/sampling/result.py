"""The outcome of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from ddhmc_jax.mcmc.proposal import MAIN, Proposal
from ddhmc_jax.sampling.arviz_data import as_arviz, named
from ddhmc_jax.sampling.bridge import Evidence
from ddhmc_jax.sampling.chains import Draws
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.relabelling import relabel
from ddhmc_jax.search.batched import Rows


class Relabelling(NamedTuple):
    """The draws with their symmetries undone.

    Attributes:
        solutions: For each component, the one that is its canonical copy.
        samples: The draws in the canonical frame, or None if there is no exact symmetry.
        options: Each block's share of draws in each option, or None if there are no blocks.
    """

    solutions: np.ndarray
    samples: PyTree = None
    options: np.ndarray | None = None


@dataclass(repr=False, eq=False)
class Result:
    """What :func:`sample` returns. Its arrays are NumPy's, and it keeps the data that it had.

    :func:`mode_summary`, :func:`log_evidence`, :func:`plot_modes` and :func:`save` take it.

    Attributes:
        proposal: The mixture that the chains jumped by, after warm-up.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> result = dd.sample(lambda: numpyro.sample("x", dist.Normal()), num_samples=500)
        >>> result.get_samples(group_by_chain=True)["x"].shape
        (4, 500)
        >>> int(result.to_arviz().sample_stats["diverging"].sum())
        0
    """

    samples: PyTree
    statistics: dict[str, np.ndarray]
    proposal: Proposal
    centers: dict[str, np.ndarray]
    plates: dict[str, dict[str, tuple[int, int]]]
    observed: dict[str, np.ndarray]
    evidence: Evidence | None = None
    relabelling: Relabelling | None = None
    # A saved result lacks these two.
    model: Model | None = field(default=None, kw_only=True)
    positions: Rows | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        model: Model,
        proposal: Proposal,
        samples: PyTree,
        statistics: dict[str, np.ndarray],
        positions: Rows | None = None,
    ) -> "Result":
        modes = Rows(proposal.means, proposal.anchors[MAIN : proposal.num_modes + 1])
        values = named(model.report(modes)[0])
        centers = {name: values[name] for name in named(model.outer.position)}
        parts = samples, statistics, proposal, centers, dict(model.plates), model.observed()
        return cls(*parts, model=model, positions=positions)

    def get_samples(self, group_by_chain: bool = False) -> PyTree:
        """The draws of each site, as from NumPyro's ``MCMC``."""
        return _grouped(self.samples, group_by_chain)

    def get_extra_fields(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The statistics of each draw, under the names that they have with ``MCMC``."""
        return _grouped(self.statistics, group_by_chain)

    def to_arviz(self, log_likelihood: Mapping[str, Any] | None = None) -> Any:
        """The draws, their statistics and the observed data, as ArviZ data.

        Args:
            log_likelihood: For LOO, what ``numpyro.infer.log_likelihood`` gives for the draws
                grouped by chain, with ``batch_ndims=2``.
        """
        log_likelihood, shape = log_likelihood or {}, self.statistics["energy"].shape
        is_mapping = isinstance(log_likelihood, Mapping)
        if not is_mapping or any(np.shape(a)[:2] != shape for a in log_likelihood.values()):
            raise ValueError(
                "`log_likelihood` must be `numpyro.infer.log_likelihood(model, "
                "result.get_samples(group_by_chain=True), *args, batch_ndims=2)`."
            )
        return as_arviz(self.samples, self.statistics, self.observed, self.plates, log_likelihood)

    def flat_positions(self) -> Rows:
        """Every draw in the chains' own variables."""
        assert self.model is not None
        count, template = self.statistics["energy"].size, self.model.outer.position
        if self.positions is not None:
            return Rows(*(a.reshape(count, a.shape[-1]) for a in self.positions))
        samples = self.get_samples()
        if dropped := sorted(template.keys() - samples.keys()):
            raise ValueError(f"This needs the draws of {dropped}. Run again and keep them.")
        return self.model.positions({name: np.asarray(samples[name]) for name in template})

    def relabelled(self) -> Relabelling:
        """Computed on first use, while the model is at hand."""
        if self.relabelling is None:
            self.relabelling = Relabelling(np.arange(len(self.proposal.log_weights)))
            if self.model and self.proposal.folded + self.proposal.listed:
                with jax.enable_x64(self.model.layout.dtype == np.float64):
                    shape = self.statistics["energy"].shape
                    found = relabel(self.model, self.proposal, self.flat_positions(), shape)
                self.relabelling = Relabelling(*found)
        return self.relabelling

    def __getstate__(self) -> dict[str, Any]:
        self.relabelled()
        return self.__dict__ | {"model": None, "positions": None}

    def __repr__(self) -> str:
        chains, draws = self.statistics["diverging"].shape
        counts = (
            f"modes={self.proposal.num_modes}, divergences={self.statistics['diverging'].sum()}"
        )
        return f"Result(chains={chains}, draws={draws}, {counts})"


@singledispatch
def as_result(run: Any) -> Result:
    """A front end registers its own kind of run."""
    if not isinstance(run, Result):
        raise TypeError(
            "`mcmc` must be the result of `dd.sample`, or a NumPyro `MCMC` whose kernel is `DDHMC`."
        )
    return run


def statistics_of(draws: Draws, proposal: Proposal) -> dict[str, Any]:
    info = draws.info
    is_screened = any(group.surrogate is not None for group in proposal.groups)
    return {
        "diverging": info.is_divergent,
        "potential_energy": -draws.points.logdensity,
        "energy": info.energy,
        "accept_prob": info.acceptance_rate,
        "num_steps": info.num_integration_steps,
        "adapt_state.step_size": info.step_size,
        "candidate": info.candidate,
        "jump_accepted": info.jump_accepted,
    } | ({"screened": info.screened} if is_screened else {})


def _grouped(tree: PyTree, by_chain: bool) -> PyTree:
    def flat(leaf: np.ndarray) -> np.ndarray:
        return leaf if by_chain else leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])

    return jax.tree.map(flat, tree)
