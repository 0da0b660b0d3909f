"""The code in the docs, the docstrings and the examples runs, and imports follow the layout."""

import ast
import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import ddhmc_jax as dd
from ddhmc_jax.mcmc import config as mcmc
from ddhmc_jax.recognition import calibration
from ddhmc_jax.sampling import driver, verdict
from ddhmc_jax.search import config as search
from tests.problems.data import data_folder

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(p.read_text("utf-8"))
]
DOWNLOADS = {
    "epic203771098.csv": "radial-velocity/epic203771098.csv",
    "radon_mn.json.zip": "posteriordb/radon_mn.data.json.zip",
    **{name: f"cmu86/{name}" for name in ("86.asf", "86_01.amc", "86_09.amc")},
}
# Each folder may import those after it, and the private modules.
LAYERS = [
    "plots",
    "io",
    "recognition",
    "infer",
    "sampling",
    "search",
    "adaptation",
    "mcmc",
    "features",
    "lds",
    "clips",
]


@pytest.fixture
def run_example(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return names, capsys.readouterr().out

    yield run
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, monkeypatch, tmp_path):
    """A page's blocks share their names, and assert what the text claims."""
    monkeypatch.chdir(tmp_path)
    for name, source in DOWNLOADS.items():
        if f'"{name}"' in (text := page.read_text("utf-8")) or f"`{name}`" in text:
            if "DDHMC_DATA" not in os.environ:
                pytest.skip("DDHMC_DATA is not set")
            shutil.copy(data_folder() / source, name)
    exec("\n".join(BLOCK.findall(page.read_text("utf-8"))), {})
    pyplot.close("all")


@pytest.mark.quick
def test_thresholds_are_those_of_the_code():
    quoted = {
        "diagnostics": [
            f"under {search.FEW_STARTS} starts",
            f"Over {verdict.UNSEEN_MASS:.0%} of the mass",
            f"over {verdict.HEAVY:.0%} of the mass drew under {verdict.RARE_HITS:.0%}",
            f"over {verdict.STRAY_SHARE:.0%} of the draws",
            f"under {verdict.FEW_SWITCHES} times",
            f"Over {verdict.DIVERGENT_SHARE:.1%} did",
            f"Over {verdict.SATURATED_SHARE:.0%} took {2**mcmc.MAX_TREE_DEPTH - 1:,}",
            f"{verdict.STUCK_SHARE:.0%} of its draws, and at least {verdict.SHORTEST_STUCK}",
            f"R-hat passes {driver.UNMIXED_RHAT}",
            f"passes {verdict.ROUNDING_NOISE:g} nats",
            f"passed {mcmc.DIVERGENCE:,.0f}",
        ],
        "limits": [
            f"{search.ONE_MODE[0]} for one mode, {search.SEVERAL_MODES[0]} for several, "
            f"{search.MODES_MISSING[0]:,} while",
            f"| {search.MAX_COMPONENTS - 1}; fewer",
            f"| Exchangeable parts | {search.MOST_SLOTS} |",
            f"Always to {search.ALWAYS_DENSE} dimensions; to {search.MAX_DENSE}",
            f"{mcmc.MAX_ENUMERATED} an entry, or {search.LARGEST_TABLE:,} a site",
            f"groups of up to {search.LARGEST_GROUP} entries",
            f"it takes {search.LARGEST_BORDER} effects",
            f"over {verdict.DIVERGENT_SHARE:.1%} of its draws",
            f"| `guesses` | {search.MAX_GUESSES:,} |",
        ],
        "method": [f"a factor of {mcmc.SURROGATE_LIMIT:g}", f"over {search.ENOUGH_UNSEEN:.1%} of"],
        "recognition": [
            f"than {calibration._MATCHED_SHARE:.0%} of them",
            f"as {calibration._RATIO_SHARE:.0%} of them",
        ],
        "sample": [
            f"R-hat at most {driver.MAX_RHAT}",
            f"{driver.DRAWS_PER_ESS} draws or {driver.GRADIENTS_PER_ESS:,} gradients",
            f"more than {search.FLOAT32_NOISE} nats",
        ],
    }
    for page, phrases in quoted.items():
        text = " ".join((ROOT / f"docs/{page}.md").read_text("utf-8").split())
        assert [phrase for phrase in phrases if phrase not in text] == [], page


@pytest.mark.quick
def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(
                r"^#+ (.*)", target.read_text("utf-8") if anchor else "", re.MULTILINE
            )
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (page.name, anchor)


@pytest.mark.parametrize("name", [n for n in dd.__all__ if ">>>" in getattr(dd, n).__doc__])
def test_docstrings(name):
    example = doctest.DocTestParser().get_doctest(getattr(dd, name).__doc__, {}, name, None, 0)
    assert example.examples and doctest.DocTestRunner().run(example).failed == 0
    pyplot.close("all")


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"auto\w+:: (\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert sorted(listed) == sorted(dd.__all__)


def test_quickstart(run_example, tmp_path):
    masses = run_example("quickstart.py")[0]["masses"]
    assert np.abs(masses["DDHMC"] - masses["exact"]).sum() / 2 < 0.03
    assert (tmp_path / "quickstart.png").exists()


def test_variable_selection(run_example):
    used = run_example("variable_selection.py")[0]["used"]
    assert np.all(used[:, 0] | used[:, 1])
    assert 0.1 < used[:, 1].mean() < 0.9


def test_mixture_evidence(run_example):
    evidence = run_example("mixture_evidence.py")[0]["evidence"]
    assert evidence[3].value > evidence[2].value + 10


def test_recognise_clips(run_example, tmp_path):
    names, printed = run_example("recognise_clips.py")
    assert printed.startswith("wave/quick Recognition(") and names["shares"][5:10].sum() > 0.9
    assert (tmp_path / "recognise_clips.png").exists()


def test_spike_times(run_example):
    times = run_example("spike_times.py")[0]["mcmc"].get_samples()["time"]
    np.testing.assert_allclose(np.median(times, axis=0), [10, 14, 50], atol=0.5)


def test_radial_velocity(run_example, tmp_path):
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 200, 40))
    rows = np.stack([t, rng.normal(10 * np.sin(2 * np.pi * t / 17.0), 1), np.ones(40)], axis=1)
    lines = (";".join(map(str, row)).replace(".", ",") for row in rows)
    (tmp_path / "star.csv").write_text("A star\n\nTime;RV;Err\n" + "\n".join(lines))
    printed = run_example("radial_velocity.py", "star.csv")[1]
    assert float(re.search(r"^period +(\S+)", printed, re.MULTILINE)[1]) == pytest.approx(
        17, abs=0.1
    )


def test_imports_point_down_the_layout():
    for path in ROOT.glob("ddhmc_jax/*/**/*.py"):
        folder = path.relative_to(ROOT).parts[1]
        allowed = {"_jax", "_checks", "_padding", "_progress"}
        allowed |= set(LAYERS[LAYERS.index(folder) :] if folder in LAYERS else ())
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        for module in (node.module for node in nodes if isinstance(node, ast.ImportFrom)):
            package, _, rest = module.partition(".")
            assert package != "ddhmc_jax" or rest.split(".")[0] in allowed, path
            assert package != "numpyro" or folder == "infer" or not rest, path


def test_importing_changes_no_setting():
    code = (
        "import jax, numpyro, optax, scipy.optimize, tqdm.auto, warnings;"
        "before = dict(jax.config.values), list(warnings.filters);"
        "import ddhmc_jax;"
        "assert before == (jax.config.values, warnings.filters);"
        "jax.config.update('jax_num_cpu_devices', 3)"  # Refused once a backend has started.
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
