"""Calibration and previews, through the stages that use them."""

import shutil

import pytest
import torch
from diffusers import CogVideoXTransformer3DModel

from anialign import workspace
from anialign.config.params import read_settings
from anialign.flows.preparation import prepare_run
from anialign.io.files import read_json, write_json
from anialign.io.video import read_frames
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling import calibration
from anialign.tasks import calibrate, generate, mine, score
from anialign.tasks.runtime.inputs import CHOSEN_SHORTCUTS, read_shortcuts
from anialign.tasks.runtime.outputs import restore_store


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


def test_previews_finish_two_of_each_group_as_they_would_have_been_and_again_only_if_asked(passes, capsys):
    clips = {sample["seed"]: workspace.SAMPLES / sample["clip"] for group in candidates() for sample in group}
    in_full = {seed: read_frames(clip) for seed, clip in clips.items()}
    for path in clips.values():
        path.unlink()
    settings = run([calibrate, generate, score, mine], generate={"preview": 1})
    groups = candidates()
    assert {len(group) for group in groups} == {2}
    # Four steps, all guided.
    assert len(passes) == 16 * 2 + len(groups) * 2 * 6
    for sample in (sample for group in groups for sample in group):
        assert abs(read_frames(workspace.SAMPLES / sample["clip"]).astype(int) - in_full[sample["seed"]]).mean() < 0.5
    assert read_json(workspace.PAIRS)["pairs"]

    # As on another machine, after `dvc pull`.
    passes.clear()
    shutil.rmtree(workspace.SAMPLES)
    prepare_run(settings)
    retrain_the_reward()
    run([calibrate, generate], generate={"preview": 1})
    assert (candidates(), passes) == (groups, [])
    assert "4 groups keep the clips that an earlier reward chose" in capsys.readouterr().err

    for expected in ("4 groups are previewed again", ""):
        passes.clear()
        run([generate], generate={"preview": 1, "renew_choices": True})
        said = capsys.readouterr().err
        assert (expected in said, "earlier reward" in said, len(passes) >= 16 * 2) == (True, *[bool(expected)] * 2)


@pytest.mark.slow
def test_a_verdict_is_reached_once_and_outlasts_new_ratings_fewer_prompts_and_a_pull(passes, monkeypatch):
    monkeypatch.setattr(calibration, "GROUPS", 2)
    monkeypatch.setattr(calibration, "FEWEST_PROMPTS", 4)
    longer = {"generator": {"steps": 6}}
    settings = run([calibrate], **longer)
    assert 0 < len(passes) <= calibration.most_cost(settings, GeneratorSpec(settings.generator), 4)
    [record] = workspace.SHORTCUTS.glob("calibrations/*")
    evidence = set(read_json(record)["evidence"])
    assert {"candidates_of_12_passes", "candidates_of_6_passes", "gap_kept_by_preview"} <= evidence

    # A colleague's verdict arrives, and the next stage to run keeps it.
    write_json(record, read_json(record) | {"shortcuts": {"steps": 5}})
    restore_store()
    passes.clear()
    retrain_the_reward()
    monkeypatch.setattr(calibration, "FEWEST_PROMPTS", 5)
    run([calibrate], seed=1, generate={"candidates": 3}, **longer)
    assert (read_shortcuts(), passes) == (Shortcuts(steps=5), [])


def test_groups_that_were_sampled_in_full_still_serve_once_there_are_shortcuts(passes):
    before = candidates()
    (workspace.SAMPLES / before[0][0]["clip"]).unlink()
    write_json(CHOSEN_SHORTCUTS, {"steps": 2, "guided_share": 0.5})
    run([generate])
    assert (candidates()[1:], len(passes)) == (before[1:], 4 * 3)


def test_a_preview_that_is_nan_is_not_chosen(passes):
    def overflow(module, _inputs, output):
        if isinstance(module, CogVideoXTransformer3DModel) and len(output[0]) == 4:
            output[0][1] = float("nan")

    prompts = workspace.DATASET / "prompts/train.json"
    write_json(prompts, read_json(prompts)[:2])
    with torch.nn.modules.module.register_module_forward_hook(overflow):
        run([calibrate, generate], seed=3, generate={"preview": 2})
    choices = [read_json(path)["kept"] for path in workspace.CANDIDATES.glob("choices/*")]
    assert any(choices)
    assert not any(1 in choice for choice in choices)
