"""The stages that tune cel-tiny, run on each production generator."""

import shutil

import pytest
from mlflow import MlflowClient
from safetensors.torch import load_file
from tiny_pipelines import MODELS, SHAPE

from anialign import workspace
from anialign.cli.registry import Form, export
from anialign.files import read_json, write_json
from anialign.params import read_settings
from anialign.tasks import calibrate, champion, evaluate, finetune, generate, mine, score


@pytest.mark.parametrize("model", MODELS)
def test_generate_finetune_evaluate_and_export(finished, folder_of, stock_of, style_lora, tmp_path, monkeypatch, model):
    skipped = shutil.ignore_patterns(".dvc", ".work", "mlruns", "samples")
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "workspace", ignore=skipped))
    for split, count in (("train", 2), ("test", 1)):
        path = workspace.DATASET / "prompts" / f"{split}.json"
        write_json(path, read_json(path)[:count])
    styled = model == "wan2.2-a14b"
    style, quick = ([{"file": style_lora(stock_of(model).transformer, name)}] * styled for name in ("style", "faster"))
    settings = read_settings(workspace.PARAMS).changed(
        {
            "generator": {"model": str(folder_of(model)), "steps": 2, "loras": style, **SHAPE},
            "generate": {"candidates": 2},
            "mine": {"motion_floor": 0},
            "finetune": {"steps": 4, "pairs_per_step": 1, "learning_rate": 1e-2, "validations": 1},
            "objectives": {"dpo": False, "sft": False},
            "evaluate": {"truth": None, "render": {"steps": 1, "negative_prompt": "blur", "loras": quick}},
        }
    )
    for stage in (calibrate, generate, score, mine):
        stage.run(settings)
    for objective in ("gapo", "dpo", "sft"):
        finetune.run(settings, objective)
    champion.run(settings)
    evaluate.run(settings)
    [results] = read_json(workspace.EVALUATION)["variants"].values()
    assert (results["steps"], results["reward_gain"]["mean"] != 0) == (4, True)
    client = MlflowClient(workspace.tracking_uri())
    training = client.search_runs(["1"], "run_name = 'finetune@gapo'")[0].info.run_id
    assert [file.path for file in client.list_artifacts(training, "samples/step-00004")] != []

    export(tmp_path / "out", Form.COMFYUI, "artifacts/adapters/gapo")
    files, card = sorted((tmp_path / "out").glob("*.safetensors")), (tmp_path / "out/README.md").read_text()
    assert len(files) == 1 + styled
    assert any(tensor.any() for file in files for key, tensor in load_file(file).items() if "lora_B" in key)
    assert (model in card, "Needs the LoRA `style.safetensors`" in card, str(tmp_path) in card) == (True, styled, False)
