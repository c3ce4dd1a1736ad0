"""A workspace that the first release wrote, with `tests/stored/write_workspace.py`."""

import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, strategies
from ruamel.yaml import YAML

from anialign.config.params import read_settings, write_settings
from anialign.flows.upgrade.graph import merged
from anialign.workspace import PACKAGE

ARCHIVE = Path(__file__).parents[1] / "stored/workspace-1.tar.xz"
OWN_STAGE = "  # Ours.\n  publish:\n    cmd: cp reports/report.html wiki.html\n    deps: [reports/report.html]\n"
WEIGHTS = "pytorch_lora_weights.safetensors"
LOADING = """
import mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
row = {"image": "data/images/scene-0000.png", "prompt": "a girl waves"}
mlflow.pyfunc.load_model("models:/anime-generator@champion").predict([{**row, "seed": 1, "out": "made.mp4"}])
print(mlflow.pyfunc.load_model("models:/anime-reward/1").predict([{**row, "clip": "made.mp4"}])["reward"][0])
"""


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "workspace"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_is_upgraded_loads_its_models_and_runs_on_without_sampling_again(released, shell, load):
    graph, samples = released / "dvc.yaml", contents(released / "samples")
    graph.write_text(graph.read_text().replace("deps: [data]", "deps: [data, params.yaml]") + OWN_STAGE)
    manifest = load(released / "artifacts/candidates/candidates.json")
    adapters = {name: (released / "artifacts/adapters" / name / WEIGHTS).read_bytes() for name in ("gapo", "dpo")}

    said = shell("anialign", "upgrade", cwd=released).stderr
    assert ("2 registered versions" in said, "score the rated clips" in said, "sample every" in said) == (
        True,
        True,
        False,
    )
    assert OWN_STAGE in graph.read_text()
    ours, current = (YAML(typ="safe").load(path)["stages"] for path in (graph, PACKAGE / "pipeline.yaml"))
    assert ours["validate"]["deps"] == ["data", "params.yaml"]
    assert ours["finetune"]["foreach"] == current["finetune"]["foreach"]
    assert 0 < float(shell(sys.executable, "-c", LOADING, cwd=released).stdout) < 1
    assert "nothing to upgrade" in shell("anialign", "upgrade", cwd=released).stderr

    assert "copy them from `tuning`" in said
    earlier = {"finetune": load(released / "artifacts/adapters/gapo/adapter.json")["tuning"]}
    write_settings(released / "params.yaml", read_settings(released / "params.yaml").changed(earlier))
    # Before the reward is made again, since another processor's scores differ in their last digits.
    for name, weights in adapters.items():
        assert "has been trained before" in shell("anialign", "stage", "finetune", name, cwd=released).stderr
        assert (released / "artifacts/adapters" / name / WEIGHTS).read_bytes() == weights

    # A clip that was sampled again would have its own bytes back.
    for group in manifest["groups"]:
        samples[path := released / "samples" / group["candidates"][0]["clip"]] += b"\0\0\0\x08free"
        path.unlink()
        path.write_bytes(samples[path])
    shell("dvc", "repro", cwd=released)
    assert load(released / "artifacts/candidates/candidates.json") == manifest
    assert samples.items() <= contents(released / "samples").items()
    assert (released / "wiki.html").exists()


def test_a_run_upgrades_first_but_leaves_a_teams_registry_alone(released, shell):
    before, server = contents(released / "mlruns"), {"MLFLOW_TRACKING_URI": f"sqlite:///{released}/mlflow.db"}
    said = shell("anialign", "run", "--dry-run", cwd=released, **server).stderr
    assert ("The workspace is upgraded" in said, "run `anialign upgrade`" in said) == (True, True)
    assert contents(released / "mlruns") == before
    assert "2 registered versions" in shell("anialign", "upgrade", cwd=released.parent, **server).stderr


def test_the_merge_of_an_untouched_graph_watches_all_that_the_current_one_does():
    def unordered(value):
        if isinstance(value, dict):
            return {key: unordered(item) for key, item in value.items()}
        return sorted(map(unordered, value), key=str) if isinstance(value, list) else value

    first, current = PACKAGE / "flows/upgrade/graph-1.yaml", PACKAGE / "pipeline.yaml"
    theirs, old, new = (YAML(typ="safe").load(path) for path in (first, first, current))
    assert unordered(merged(theirs, old, new)) == unordered(new)


@given(*[strategies.sets(strategies.sampled_from("abcdef"))] * 3)
def test_a_merge_keeps_what_the_user_added_or_removed_and_applies_our_changes(theirs, old, new):
    result = merged(sorted(theirs), sorted(old), sorted(new))
    assert sorted(result) == sorted((theirs - (old - new)) | (new - old))
