"""What is saved opens whole, now and in later releases. What is damaged is refused."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from blackjax.util import run_inference_algorithm

import ddhmc_jax as dd
from tests.helpers import assert_mean
from tests.problems import stored
from tests.problems.galleries import gesture

# Never rewrite these files: they stand for what users have stored.
VERSION_1, VERSION_2 = (Path(__file__).parent / "stored" / f"version_{n}" for n in (1, 2))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def holds_all_of(later, earlier):
    """A later format may add fields."""
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(holds_all_of, later, earlier))
    if not isinstance(earlier, dict):
        return later == earlier
    return all(key in later and holds_all_of(later[key], item) for key, item in earlier.items())


@pytest.mark.contract
@pytest.mark.quick
@pytest.mark.parametrize(
    "path", sorted(VERSION_1.parent.glob("*/*.ddhmc")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_stored_files_open_and_lose_nothing(path, tmp_path):
    dd.save(dd.load(path), tmp_path / "again")
    again, first = members(tmp_path / "again"), members(path)
    manifests = [json.loads(contents.pop("manifest.json")) for contents in (again, first)]
    assert again == first and holds_all_of(*(manifest["content"] for manifest in manifests))


def test_version_1_values_work():
    opened = {kind: dd.load(VERSION_1 / f"{kind}.ddhmc") for kind in stored.MAKERS}
    assert opened["gallery"].classes == tuple(stored.LABELS)
    assert dd.recognize(gesture("kick", 9), opened["gallery"]).label == "$5 or $6"
    np.testing.assert_array_equal(opened["clip"].masks, stored.silhouettes().masks)
    np.testing.assert_array_equal(opened["system"].A, stored.system().A)
    for fit in (opened["fit"], *opened["body"].parts.values()):
        np.testing.assert_allclose(fit.synthesize(), fit.reconstruction, atol=1e-9)
    sampler = dd.ddhmc(stored.logdensity, opened["proposal"])
    _, (states, _) = run_inference_algorithm(jax.random.key(0), sampler, 5000, None, (0, 0, 0.0))
    assert_mean(states.position[0][None], 2 / 3)


def test_version_2_values_work(tmp_path):
    result = dd.load(VERSION_2 / "result.ddhmc")
    summary = dd.mode_summary(result)
    assert summary.solutions["copies"].tolist() == [24] and summary.draws()["mean"].std(0).max() < 1
    assert result.to_arviz().posterior["effect"].shape == (4, 50, 5)
    again = dd.sample(dd.DDHMC(stored.structured, proposal=result.proposal))
    assert_mean(np.log(again.get_samples(True)["scale"]) ** 2, 1)
    assert abs(dd.log_evidence(again).value - dd.log_evidence(result).value) < 0.5

    folder = shutil.copytree(VERSION_2 / "run", tmp_path / "run")
    first = dd.open_run(folder).posterior["x"].values
    dd.run_to_disk(longer := stored.mcmc(1000), folder, jax.random.key(0), stored.Y)
    np.testing.assert_array_equal(longer.get_samples(True)["x"][:, :40], first)
    assert_mean(longer.get_samples(True)["x"] > 0, 0.5)


def test_a_gallery_keeps_its_features_and_temperatures(tmp_path):
    calls = []
    mean = dd.Pathway(
        "mean", lambda c: calls.append(1) or c.positions.std(0), lambda a, b: abs(a - b).sum()
    )
    gallery, query = stored.gallery(pathways=["hes", mean]), gesture("nod", 9)
    dd.save(gallery, tmp_path / "g")
    with pytest.raises(ValueError, match=r"\['mean'\] as `pathways`"):
        dd.load(tmp_path / "g")
    with pytest.raises(ValueError, match="does not give the saved features"):
        dd.load(
            tmp_path / "g", pathways=[dd.Pathway("mean", lambda c: c.positions[0], mean.distance)]
        )
    calls.clear()
    opened = dd.load(tmp_path / "g", pathways=[mean])
    assert len(calls) == 1
    assert (opened.temperatures, opened.groups) == (gallery.temperatures, gallery.groups)
    np.testing.assert_array_equal(opened.distances(query), gallery.distances(query))
    assert len(opened.extended([query], ["new"], [3])) == 7


def test_any_changed_byte_or_cut_is_refused_or_harmless(tmp_path):
    path, whole = tmp_path / "system", (VERSION_1 / "system.ddhmc").read_bytes()
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                leaves = jax.tree.leaves(dd.load(path))
            except dd.ReadError as error:
                assert str(error).startswith(str(path))
            else:
                jax.tree.map(
                    np.testing.assert_array_equal, leaves, jax.tree.leaves(stored.system())
                )


def test_newer_versions_other_classes_and_pickles_are_refused(tmp_path):
    path, contents = tmp_path / "file", members(VERSION_1 / "system.ddhmc")
    manifest = json.loads(contents["manifest.json"])
    rewrite(path, contents | {"manifest.json": json.dumps(manifest | {"version": 99})})
    with pytest.raises(dd.ReadError, match=r"format version 99.*Upgrade"):
        dd.load(path)
    manifest["content"]["type"] = "Path"
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for change in (
        {"manifest.json": json.dumps(manifest)},
        {"float64.npy": (tmp_path / "objects.npy").read_bytes()},
    ):
        rewrite(path, contents | change)
        with pytest.raises(dd.ReadError, match="damaged"):
            dd.load(path)


def test_a_full_disk_leaves_the_last_save(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    dd.save(stored.system(), tmp_path / "system")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*earlier saves are unchanged"):
        dd.save(stored.silhouettes(), tmp_path / "system")
    assert os.listdir(tmp_path) == ["system"] and dd.load(tmp_path / "system").order == 2


def test_saving_keeps_a_files_permissions_and_its_links(tmp_path):
    (target := tmp_path / "private.ddhmc").touch(0o600)
    (link := tmp_path / "link.ddhmc").symlink_to(target)
    dd.save(stored.system(), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(dd.load(target).A, stored.system().A)
