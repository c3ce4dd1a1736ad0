"""What the stages do with cel-tiny, done with each production generator: train, evaluate and export."""

import pytest
from mlflow import MlflowClient
from safetensors.torch import load_file
from tiny_pipelines import MODELS, SHAPE

from anialign import Condition, Generator, evaluate, train, workspace
from anialign.cli.registry import Form, export
from anialign.io.files import read_json

TRAINING = {
    "generate": {"candidates": 2},
    "mine": {"min_gap": 0, "motion_floor": 0},
    "finetune": {"steps": 4, "pairs_per_step": 1, "learning_rate": 1e-2, "validations": 1},
}


@pytest.mark.parametrize("preset", MODELS)
def test_train_evaluate_and_export(folder_of, stock_of, style_lora, drawn, brightness, tmp_path, preset):
    *training, validation, test = (Condition(*drawn(number)[1:]) for number in range(4))
    styled = preset == "wan2.2-a14b"
    style, quick = (
        [{"file": style_lora(stock_of(preset).transformer, name)}] if styled else [] for name in ("style", "faster")
    )
    generator = Generator(folder_of(preset), steps=2, loras=style, **SHAPE)
    tuned = train(generator, brightness, training, tmp_path / "adapter", validation=[validation], settings=TRAINING)
    assert read_json(tmp_path / "adapter/adapter.json")["validation_gain"] not in (None, 0)
    render = {"steps": 1, "negative_prompt": "blur", "loras": quick}
    [results] = evaluate(tuned, brightness, [test], settings={"evaluate": {"render": render}})["variants"].values()
    assert (results["steps"], results["reward_gain"]["mean"] != 0) == (4, True)

    export(tmp_path / "out", Form.COMFYUI, str(tmp_path / "adapter"))
    files, card = sorted((tmp_path / "out").glob("*.safetensors")), (tmp_path / "out/README.md").read_text()
    assert len(files) == 1 + styled
    assert any(tensor.any() for file in files for key, tensor in load_file(file).items() if "lora_B" in key)
    assert (preset in card, "Needs the LoRA `style.safetensors`" in card) == (True, styled)
    assert str(tmp_path.parent) not in card


def test_the_finetune_stage_logs_its_validation_clips(finished, monkeypatch):
    monkeypatch.chdir(finished)
    client = MlflowClient(workspace.tracking_uri())
    runs = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")
    assert any(client.list_artifacts(run.info.run_id, "samples/step-00004") for run in runs)
