"""Where the mass lies, and whether to believe it."""

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, PyTree

from ddhmc_jax.mcmc.proposal import DEFENSIVE, MAIN, Proposal
from ddhmc_jax.mcmc.symmetries import Blocks
from ddhmc_jax.sampling.arviz_data import named
from ddhmc_jax.sampling.diagnostics import effective_size
from ddhmc_jax.sampling.result import Result, as_result
from ddhmc_jax.sampling.verdict import chain_doubts, search_doubts, switches
from ddhmc_jax.search.orbits import log_orbit_size

if TYPE_CHECKING:
    import pandas as pd

_MAX_ENTRIES = 100
_INTERVAL = 0.055, 0.945
_SHOWN_SOLUTIONS, _SHOWN_ROWS, _SHOWN_MASS, _SEEN_MASS = 3, 20, 0.05, 0.002
_FORMAT = "{:.4g}".format


@dataclass(frozen=True, repr=False)
class ModeSummary:
    """The result of :func:`mode_summary`. It prints the solutions, their estimates and the verdict.

    A solution is a mode together with its symmetric copies, such as every order of a mixture's
    labels. Solutions and modes are named by the ``candidate`` statistic.

    Attributes:
        table: A row per mode that the chains jump by, heaviest first. ``mass`` is the share of
            draws and ``mcse`` its Monte Carlo error; ``hits`` counts the search's ascents that
            ended there and ``switches`` the times that a chain arrived. The other columns give the
            mode's centre in the model's units, for up to 100 entries a site.
        elsewhere: The share of draws that lay in no mode.
        search_looks_complete: False if there is any sign of a missed mode.
        verdict: The same in words, with what to do.
        solutions: A row per solution, heaviest first: its ``mass``, ``mcse`` and ``copies``.
        estimates: For each solution and latent entry, the mean, the standard deviation and an 89%
            interval, with the draws relabelled to a common order.
        blocks: Where sets of entries switch between modes on their own, a row for each set with
            the share of draws in each of its options. The estimates pool those options.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model():
        ...     numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Normal()) ** 2), obs=16.0)
        >>> summary = dd.mode_summary(dd.sample(model))
        >>> len(summary.table), summary.solutions["copies"].tolist()
        (2, [2.0])
        >>> round(abs(float(summary.draws()["x"].mean())))
        4
    """

    table: "pd.DataFrame"
    elsewhere: float
    search_looks_complete: bool
    verdict: str
    solutions: Any = None
    estimates: Any = None
    blocks: Any = None
    _draws: Any = field(default=None, compare=False)

    def draws(self, solution: int | None = None) -> PyTree:
        """The draws of one solution, by default the heaviest, relabelled to a common order."""
        solution = self.solutions.index[0] if solution is None else solution
        if solution not in self.solutions.index:
            raise ValueError(f"`solution` must be one of {self.solutions.index.tolist()}.")
        samples, solutions = self._draws
        return jax.tree.map(lambda leaf: leaf[solutions == solution], samples)

    def _heavy(self) -> "pd.Index":
        heavy = self.solutions.index[:_SHOWN_SOLUTIONS]
        return heavy[(self.solutions["mass"][heavy] > _SHOWN_MASS) | (heavy == heavy[0])]

    def _shown(self) -> list["pd.DataFrame"]:
        known = self.estimates.index
        estimates = [self.estimates.loc[[one]] for one in self._heavy() if one in known]
        seen = self.solutions[self.solutions["mass"] >= _SEEN_MASS]
        return [seen, *estimates, *([] if self.blocks is None else [self.blocks])]

    def _closing(self) -> str:
        has_more = len(self._heavy()) < np.sum(self.solutions["mass"] >= _SEEN_MASS)
        return (
            "The lighter solutions' estimates are in `.estimates`. " * int(has_more) + self.verdict
        )

    def __repr__(self) -> str:
        tables = (t.to_string(float_format=_FORMAT, max_rows=_SHOWN_ROWS) for t in self._shown())
        return "\n\n".join([*tables, self._closing()])

    def _repr_html_(self) -> str:
        tables = (t.to_html(float_format=_FORMAT, max_rows=_SHOWN_ROWS) for t in self._shown())
        return f"{''.join(tables)}<p>{html.escape(self._closing())}</p>"


def mode_summary(mcmc: Any) -> ModeSummary:
    """Report each solution's mass and estimates, and whether the search looks complete.

    It takes a :class:`Result` or a finished ``MCMC``. All chains share one search, so R-hat
    cannot reveal a mode that it missed. This can only weigh the signs of one, and a mode with a
    tiny basin may leave none.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model():
        ...     x = numpyro.sample("x", dist.Normal(0.0, 3.0))
        ...     numpyro.sample("y", dist.Normal(x**2, 0.5), obs=9.0)
        >>> sorted(dd.mode_summary(dd.sample(model)).table["x"].round())
        [-3.0, 3.0]
    """
    import pandas as pd

    run = as_result(mcmc)
    proposal, record, visited = run.proposal, run.proposal.search, run.statistics["candidate"]
    modes = np.arange(MAIN, proposal.num_modes + 1)
    columns = _masses(visited, modes) | {
        "hits": np.zeros_like(modes) if record is None else np.asarray(record.hits)[modes],
        "switches": switches(visited, len(modes))[: len(modes)],
    }
    index = pd.Index(modes, name="mode")
    places = pd.DataFrame(_entries(run.centers), index)
    places = places.rename(columns=lambda name: f"{name} (site)" if name in columns else name)
    table = pd.DataFrame(columns, index).join(places)

    solution_of, samples, options = run.relabelled()
    samples, solution = run.samples if samples is None else samples, solution_of[visited]
    distinct, listed = np.unique(solution_of[modes], return_counts=True)
    copies = {"copies": np.round(listed * np.exp(log_orbit_size(proposal.folded, exact=True)))}
    solutions = pd.DataFrame(
        _masses(solution, distinct) | copies, pd.Index(distinct, name="solution")
    )
    solutions = solutions.sort_values("mass", ascending=False, kind="stable")

    searched, sampled = list(search_doubts(proposal)), list(chain_doubts(proposal, run.statistics))
    return ModeSummary(
        table=table.sort_values("mass", ascending=False, kind="stable"),
        elsewhere=float(np.mean(visited == DEFENSIVE)),
        search_looks_complete=record is not None and not searched,
        verdict=" ".join([*(searched or [_reassurance(proposal, len(distinct))]), *sampled]),
        solutions=solutions,
        estimates=_estimates(run, samples, solution, solutions.index),
        blocks=_blocks(run, options),
        _draws=(samples, solution),
    )


def _masses(visited: np.ndarray, names: np.ndarray) -> dict[str, np.ndarray]:
    visits = [visited == name for name in names]
    errors = [np.sqrt(own.var() / effective_size(own)) for own in visits]
    return {"mass": np.array([own.mean() for own in visits]), "mcse": np.array(errors)}


def _entries(
    stacks: dict[str, np.ndarray], most: float = _MAX_ENTRIES
) -> dict[str, Float[np.ndarray, " rows"]]:
    entries = {}
    for name, stack in stacks.items():
        for _, index in zip(
            range(int(min(most, stack.size))), np.ndindex(stack.shape[1:]), strict=False
        ):
            entries[f"{name}{list(index) if index else ''}"] = stack[:, *index]
    return entries


def _estimates(run: Result, samples: PyTree, solution: np.ndarray, names: Any) -> "pd.DataFrame":
    import pandas as pd

    latent = {name: leaf for name, leaf in named(samples).items() if name in run.centers}
    flat = {name: leaf.reshape(solution.size, *leaf.shape[2:]) for name, leaf in latent.items()}
    draws = pd.DataFrame(_entries(flat), dtype=float).groupby(solution.ravel())
    columns = {"mean": draws.mean(), "sd": draws.std()}
    columns |= {f"{level:.1%}": draws.quantile(level) for level in _INTERVAL}
    seen = [name for name in names if name in columns["mean"].index]
    estimates = pd.DataFrame({title: part.loc[seen].stack() for title, part in columns.items()})
    return estimates.rename_axis(["solution", "entry"])


def _blocks(run: Result, options: np.ndarray | None) -> "pd.DataFrame | None":
    """A block is named by the unconstrained entries that it moves."""
    import pandas as pd

    blocks = run.proposal.folded[-1] if run.proposal.folded else None
    if options is None or not isinstance(blocks, Blocks) or blocks.is_exact.all():
        return None
    reals = {name: leaf for name, leaf in run.centers.items() if leaf.dtype.kind == "f"}
    names = list(_entries(reals, np.inf))
    names = np.array(names if len(names) == blocks.owners.size else range(blocks.owners.size), str)
    titles = [", ".join(names[blocks.owners == block][:3]) for block in range(blocks.size)]
    table = pd.DataFrame(options, pd.Index(titles, name="block")).add_prefix("option ")
    return table.loc[~np.asarray(blocks.is_exact)]


def _reassurance(proposal: Proposal, count: int) -> str:
    if (record := proposal.search) is None:
        return "The proposal holds no record of a search, so modes may be missing."
    found = "one solution" if count == 1 else f"{count} solutions"
    return (
        f"The search looks complete: {int(record.num_starts):,} starts found {found}. It would "
        f"very likely have found any mode whose basin holds {min(3 / record.num_starts, 1):.2%} of "
        "the prior, but one with a smaller basin could still be missing."
    )
