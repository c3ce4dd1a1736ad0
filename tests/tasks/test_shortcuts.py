"""Calibration and previews, through the stages that use them."""

import shutil

import pytest
import torch
from diffusers import CogVideoXTransformer3DModel

from anialign import workspace
from anialign.files import read_json, write_json
from anialign.flows.preparation import prepare_run
from anialign.params import read_settings
from anialign.tasks import calibrate, generate, mine, score
from anialign.tasks.sampling import chosen_shortcuts
from anialign.video import read_frames


@pytest.fixture
def passes(copied, monkeypatch):
    """In a copy of the workspace: the transformer's passes, one entry for each clip."""
    monkeypatch.chdir(copied)
    counted = []

    def count(module, _inputs, output):
        if isinstance(module, CogVideoXTransformer3DModel):
            counted.extend([1] * len(output[0]))

    with torch.nn.modules.module.register_module_forward_hook(count):
        yield counted


def run(stages, **changes):
    settings = read_settings(workspace.PARAMS).changed(changes)
    for stage in stages:
        stage.run(settings)
    return settings


def candidates():
    return [group["candidates"] for group in read_json(workspace.CANDIDATES / "candidates.json")["groups"]]


def retrain_the_reward():
    manifest = read_json(workspace.REWARD / "reward.json")
    write_json(workspace.REWARD / "reward.json", manifest | {"weights": manifest["weights"] | {"motion": 50}})


def test_previews_finish_two_of_each_group_as_they_would_have_been_and_never_again(passes):
    in_full = {each["seed"]: read_frames(workspace.SAMPLES / each["clip"]) for own in candidates() for each in own}
    for path in (workspace.SAMPLES / each["clip"] for own in candidates() for each in own):
        path.unlink()
    settings = run([calibrate, generate, score, mine], generate={"preview": 1})
    groups = candidates()
    assert {len(group) for group in groups} == {2}
    # Four steps, all guided.
    assert len(passes) == 16 * 2 + len(groups) * 2 * 6
    for each in (each for group in groups for each in group):
        assert abs(read_frames(workspace.SAMPLES / each["clip"]).astype(int) - in_full[each["seed"]]).mean() < 0.5
    assert read_json(workspace.PAIRS)["pairs"]

    # As on another machine, after `dvc pull`.
    passes.clear()
    shutil.rmtree(workspace.SAMPLES)
    prepare_run(settings)
    retrain_the_reward()
    run([calibrate, generate], generate={"preview": 1})
    assert (candidates(), passes) == (groups, [])


def test_calibration_runs_once_and_its_groups_serve_as_candidates(passes, monkeypatch):
    monkeypatch.setattr(calibrate, "GROUPS", 2)
    monkeypatch.setattr(calibrate, "FEWEST_PROMPTS", 4)
    longer = {"generator": {"steps": 6}}
    settings = run([calibrate], **longer)
    [record] = map(read_json, workspace.SHORTCUTS.glob("calibrations/*"))
    assert {"candidates_of_12_passes", "candidates_of_6_passes", "gap_kept_by_preview"} <= set(record["evidence"])
    shortcuts = chosen_shortcuts()

    passes.clear()
    shutil.rmtree(workspace.SAMPLES / "calibrations")
    prepare_run(settings)
    retrain_the_reward()
    run([calibrate], seed=1, **longer)
    assert (chosen_shortcuts(), passes) == (shortcuts, [])

    run([generate], **longer)
    each = round((shortcuts.steps or 6) * (1 + shortcuts.guided_share))
    # Two of the four groups, and one validation clip.
    assert 12 < len(passes) <= 2 * 4 * each + 12
