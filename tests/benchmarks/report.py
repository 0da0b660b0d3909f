"""Run benchmarks, and write their tables to the manual's appendix.

python -m tests.benchmarks.report ["command" ...]

With no command it runs them all, which takes hours. Other sections keep their tables.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

APPENDIX = Path(__file__).parents[2] / "docs/appendix.md"
TOP = """# Appendix: every table

`python -m tests.benchmarks.report` writes this page. Each heading is a command, which runs as
`python -m tests.benchmarks.COMMAND`. [Benchmarks](benchmarks.md) gives the machine and the summary.
"""
SECTIONS = {
    "posteriors": "This is the time to 4,000 effective draws on eight posteriors from posteriordb, in "
    "float64. The peers are NumPyro's NUTS on two host devices, and nutpie. Each runs for just the "
    "draws that a pilot says it needs. One that would pass 15 s or the best so far has infinite "
    "seconds, and one whose pilot was stopped has no row. Errors are in reference deviations.",
    "many_modes errors": "`dd.sample` runs to 4,000 effective draws on five seeds, each of which "
    "changes the data, the search and the chains. The error is the largest in any known probability. "
    "The seeds share a process, so only the first time includes all the compiling. The last two "
    "columns give the evidence's worst error in nats, and the runs within 0.1 nats or three standard "
    "errors. Other jobs shared the cores.",
    "many_modes mcmc": "These are the same problems under NumPyro's `MCMC`, with four chains of "
    "10,000 draws. Another job shared the cores.",
    "many_modes peers": "Each cell is an error and the seconds, on one seed. A peer tries larger "
    "settings until it reaches 0.03, and is stopped at three times DDHMC's time, within 15 to 45 s.",
    "many_modes rough": "These densities have walls, steps or NaN gradients. They run under `MCMC` in "
    "float32, while another job shares the cores.",
    "many_modes doubts": "The search is cut short on purpose, or the modes have tiny basins.",
    "hierarchies real": "DDHMC runs each model as written, on three seeds, to 4,000 effective draws. "
    "The expert is the better of diagonal and dense NUTS on the non-centred form, on two devices. An "
    "expert that would pass 45 s counts as 45 s. The error is the largest in a quantile's level.",
    "hierarchies simulated": "NUTS runs on the same form, for 1,000 draws on each of two devices.",
    "hierarchies scaling": "This is the time of a draw once compiled and warmed up, as the groups of a "
    "logistic regression or the steps of a volatility model grow.",
    "clips": "The first model has ten segments of HDM05 against 2,000 clips, with uncertain "
    "boundaries and a shared tempo. The second warps a query onto one of 20,000 clips at each "
    "evaluation. The error is the largest in a probability, against the exact answer. The first row "
    "is the time to compute the weights, which the named kernels need beforehand.",
    "recognition styles": "On Bandai Namco, one style is left out to score the content, and one content "
    "to score the style. The control is a logistic regression on statistics in the body's frame.",
    "recognition actions": "One actor is left out of all that is learned from labels. The later rows "
    "use one pathway each.",
    "recognition gait": "KTH's walking masks show 25 people, matched within a scenario and across two. "
    "The columns count the queries that are matched by that rank.",
    "recognition unknown": "The query's actor is left out of the gallery, and for an unknown action, "
    "its class too. Up to five actors take turns.",
    "recognition timelines": "`annotate` labels chains of ten HDM05 clips by an actor outside the "
    "gallery, and then each CMU trial against stretches of the other two. The last row gives the "
    "seconds and peak megabytes for an hour against 200 clips, the gallery included.",
    "recognition search": "One query meets 10,000 clips. The peer takes the same features through the "
    "faster of dtaidistance and aeon, with a plain Euclidean cost. The shortlist holds 300 clips.",
    "warping": "DTW runs through the public call, packing included, beside the fastest of "
    "dtaidistance, aeon and tslearn in float64. All have both cores. The first three rows are one query "
    "against 999 series of about 150 frames, and the last three against 200.",
    "overview hes action table BVH": "These inputs are made up. MB is the rise in peak memory over the "
    "first call. On small inputs, the fixed cost of a call into JAX decides.",
    "features viewpoint": "HDM05 is filmed from 6 m, against a gallery filmed from the front. The "
    "distances are medians of the HES pathway's.",
    "spikes solvers": "These are the seconds to a certified gap of 1e-6 on the paper's problem. The "
    "peers' matrices are built beforehand.",
    "spikes calcium": "Simulated calcium traces have raw units and a baseline. The correlation with the "
    "true spikes is a mean over ten seeds.",
    "spikes segments": "This is the share of frames that `segment` gets right in three CMU trials, once "
    "labels are matched with actions. The paper's lenient score lets many labels share an action.",
    "large_jobs races refusals": "Two jobs start together in one folder, and input past each limit is "
    "tried under a cap of 2 GB.",
}


def write(command, output):
    """Replace one section with the tables in a command's output."""
    parts = re.split(r"^## `(.*)`\n", APPENDIX.read_text() if APPENDIX.exists() else "", flags=re.M)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    tables = re.findall(r"(?:^\|.*\n)+", re.sub(r"^[^|\n].*\n", "", output, flags=re.M), re.M)
    sections[command] = "\n".join(["", textwrap.fill(SECTIONS[command], 100) + "\n", *tables, ""])
    body = "".join(f"## `{name}`\n{sections[name]}" for name in SECTIONS if name in sections)
    APPENDIX.write_text(f"{TOP}\n{body.rstrip()}\n\n")


if __name__ == "__main__":
    for command in sys.argv[1:] or SECTIONS:
        module, *arguments = command.split()
        call = [sys.executable, "-m", f"tests.benchmarks.{module}", *arguments]
        write(command, subprocess.check_output(call, text=True))
