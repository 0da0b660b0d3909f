"""Where the mass lies, and whether to believe it."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from ddhmc_jax.mcmc.proposal import DEFENSIVE, SearchRecord
from ddhmc_jax.sampling.diagnostics import effective_size
from ddhmc_jax.sampling.result import as_result

if TYPE_CHECKING:
    import pandas as pd

_MATTERS = 0.01
_FEW_SWITCHES = 20
_FEW_STARTS = 32
_SMALL_BASIN = 0.02
_MAX_ENTRIES = 100


@dataclass(frozen=True, repr=False)
class ModeSummary:
    """The result of :func:`mode_summary`. It prints as a table with the verdict below.

    Attributes:
        table: A row per mode, heaviest first, indexed by the ``candidate`` statistic. ``mass`` is
            the share of draws and ``mcse`` its Monte Carlo error; ``hits`` counts the search's
            ascents that ended there and ``switches`` the times that a chain arrived. The other
            columns give the mode's centre in the model's units, for up to 100 entries a site.
        elsewhere: The share of draws that lay in no mode.
        search_looks_complete: False if there is any sign of a missed mode.
        verdict: The same in words, with what to do.

    Example:
        >>> import pandas as pd, ddhmc_jax as dd
        >>> summary = dd.ModeSummary(pd.DataFrame({"mass": [0.7, 0.3]}), 0.0, True, "")
        >>> len(summary.table.query("mass > 0.5"))
        1
    """

    table: "pd.DataFrame"
    elsewhere: float
    search_looks_complete: bool
    verdict: str

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format, max_rows=30, max_cols=12)
        return f"{table}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.4g}".format, max_rows=30, max_cols=20)
        return f"{table}<p>{html.escape(self.verdict)}</p>"


def mode_summary(mcmc: Any) -> ModeSummary:
    """Report each mode's place and mass, and whether the search looks complete.

    It takes a :class:`Result` or a finished ``MCMC``. All chains share one search, so R-hat cannot reveal a mode that it missed. This can only
    weigh the evidence: a mode with a tiny basin may leave none.

    Example:
        >>> import numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model():
        ...     x = numpyro.sample("x", dist.Normal(0.5, 3.0))
        ...     numpyro.sample("y", dist.Normal(x**2, 0.5), obs=9.0)
        >>> sorted(dd.mode_summary(dd.sample(model)).table["x"].round())
        [-3.0, 3.0]
    """
    import pandas as pd

    run = as_result(mcmc)
    candidates = np.asarray(run.statistics["candidate"])
    modes = np.arange(1, run.proposal.num_modes + 1)
    record = run.proposal.search
    visits = [candidates == mode for mode in modes]
    columns = {
        "mass": np.array([visited.mean() for visited in visits]),
        "mcse": np.array([_standard_error(visited) for visited in visits]),
        "hits": np.zeros_like(modes) if record is None else np.asarray(record.hits)[modes],
        "switches": _switches(candidates, modes),
    }
    index = pd.Index(modes, name="mode")
    places = pd.DataFrame(_places(run.centers), index)
    places = places.rename(columns=lambda name: f"{name} (site)" if name in columns else name)
    table = pd.DataFrame(columns, index).join(places)

    elsewhere = float(np.mean(candidates == DEFENSIVE))
    doubts = _doubts(record, columns["mass"], columns["hits"], elsewhere)
    verdict = _verdict(record, len(modes), doubts) + _mixing_note(columns)
    table = table.sort_values("mass", ascending=False, kind="stable")
    return ModeSummary(table, elsewhere, not doubts, verdict)


def _standard_error(visited: np.ndarray) -> float:
    variance = visited.var()
    return float(np.sqrt(variance / effective_size(visited))) if variance else 0.0


def _switches(candidates: np.ndarray, modes: np.ndarray) -> Int[np.ndarray, " modes"]:
    """Arrivals from another mode, between kept draws. A stay outside the modes does not count."""
    paths = (chain[chain != DEFENSIVE] for chain in candidates)
    arrivals = np.concatenate([path[1:][path[1:] != path[:-1]] for path in paths])
    return np.bincount(arrivals, minlength=len(modes) + 1)[modes]


def _places(centers: dict[str, np.ndarray]) -> dict[str, Float[np.ndarray, " modes"]]:
    places = {}
    for name, value in centers.items():
        for _, index in zip(range(_MAX_ENTRIES), np.ndindex(value.shape[1:]), strict=False):
            places[f"{name}{list(index) if index else ''}"] = value[:, *index]
    return places


def _doubts(
    record: SearchRecord | None, mass: np.ndarray, hits: np.ndarray, elsewhere: float
) -> list[str]:
    if record is None:
        return ["the proposal holds no record of a search"]
    doubts = []
    if record.num_starts < _FEW_STARTS:
        doubts.append(f"it had too few starts to tell, {int(record.num_starts)}")
    if record.unseen_mass > _MATTERS:
        doubts.append(
            f"about {float(record.unseen_mass):.0%} of the mass is in modes that it seldom hit or "
            "had no room for, so more like them may remain"
        )
    from_random_start = np.asarray(record.from_random_start)[1 : len(mass) + 1]
    if np.any(from_random_start & (mass > 5 * _MATTERS) & (hits < _SMALL_BASIN * hits.max())):
        doubts.append("a heavy mode drew very few of the starts, so others may have drawn none")
    if elsewhere > 10 * _MATTERS:
        doubts.append(f"{elsewhere:.0%} of the draws lie outside every mode that it found")
    return doubts


def _verdict(record: SearchRecord | None, count: int, doubts: list[str]) -> str:
    if doubts:
        return (
            f"The search may be incomplete: {'; '.join(doubts)}. Pass `guesses=`, raise "
            "`num_starts=`, or compare runs with another `search_seed=`."
        )
    assert record is not None
    found = "one mode" if count == 1 else f"{count} modes"
    return (
        f"The search looks complete: {int(record.num_starts)} starts found {found}, and hit all "
        "that matter repeatedly. A mode with a much smaller basin could still be missing."
    )


def _mixing_note(columns: dict[str, np.ndarray]) -> str:
    mass, switches = columns["mass"], columns["switches"]
    if np.any((mass > _MATTERS) & (mass < mass.sum() - _MATTERS) & (switches < _FEW_SWITCHES)):
        return " The chains seldom switched modes, so the masses are unreliable: run longer."
    return ""
