import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from mlflow import MlflowClient
from ruamel.yaml import YAML

from anialign import Condition, Generator
from anialign.config.dimensions import DIMENSIONS
from anialign.config.params import read_settings, write_settings
from anialign.io.video import read_frames
from anialign.workspace import PACKAGE

AFTER_BETA = [
    *(f"finetune@{slot}" for slot in ("gapo", "dpo", "sft")),
    "champion",
    "evaluate",
    "register",
]


def ran(done):
    """`code` always runs, to find out what has changed."""
    return re.findall(r"^Running stage '(?!code')(.+)':", done.stdout, re.MULTILINE)


def registry(folder):
    return MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")


def test_the_reports_hold_what_they_promise_and_claim_nothing_on_two_prompts(finished, load):
    evaluation, reward = load(finished / "reports/evaluation.json"), load(finished / "reports/reward.json")
    assert (evaluation["prompts"], evaluation["promoted"]) == (2, None)
    assert "too few test prompts" in evaluation["reasons"][0]
    assert set(evaluation["variants"]) == {"gapo", "dpo", "sft"}
    for results in evaluation["variants"].values():
        assert [results[key]["low"] for key in ("reward_gain", "win_rate", "motion_ratio", "truth_gain")] == [None] * 4
    assert (reward["ratings"], tuple(reward["dimensions"]), reward["probes"]["clips"]) == ("simulated", DIMENSIONS, 2)
    assert reward["dimensions"]["smoothness"]["spearman"]["mean"] > 0.5


def test_every_candidate_has_a_seed_of_its_own(finished, load):
    groups = load(finished / "artifacts/candidates/candidates.json")["groups"]
    assert len({candidate["seed"] for group in groups for candidate in group["candidates"]}) == 4 * 4


def test_neither_driver_repeats_finished_work(finished, shell):
    assert ran(shell("dvc", "repro", cwd=finished)) == []
    assert "Everything is up to date" in shell("anialign", "run", cwd=finished).stderr


def test_changing_beta_reruns_fine_tuning_and_what_follows_and_nothing_before(finished, copied, shell, load):
    params = (finished / "params.yaml").read_text()
    planned = shell("anialign", "run", "--dry-run", "--set", "finetune.beta=33", cwd=finished).stdout
    assert [line.partition(":")[0] for line in planned.partition("\n\n")[2].splitlines()] == AFTER_BETA
    assert "16 clips in 128 transformer passes" in planned
    assert (finished / "params.yaml").read_text() == params

    trained = set((copied / "samples/adapters").iterdir())
    write_settings(copied / "params.yaml", read_settings(copied / "params.yaml").changed({"finetune": {"beta": 33}}))
    assert ran(shell("dvc", "repro", "finetune@gapo", cwd=copied)) == ["finetune@gapo"]
    [new] = set((copied / "samples/adapters").iterdir()) - trained
    assert load(new / "adapter.json")["tuning"]["beta"] == 33


@pytest.mark.slow
def test_other_code_in_a_stage_and_another_algorithm_repeat_no_training(copied, shell, load):
    lock, trained = copied / "dvc.lock", set((copied / "samples/adapters").iterdir())
    lock.write_text(re.sub(r"(?m)^( +finetune): \w{24}$", r"\1: earlier", lock.read_text()))
    shutil.rmtree(copied / ".dvc/cache/runs")
    # Only a store that is complete can give the adapters back.
    shutil.rmtree(copied / "samples/adapters")
    write_settings(
        copied / "params.yaml", read_settings(copied / "params.yaml").changed({"finetune": {"algorithm": "dpo"}})
    )
    said = shell("dvc", "repro", "evaluate", cwd=copied).stderr
    assert (said.count("has been trained before"), set((copied / "samples/adapters").iterdir()) <= trained) == (2, True)
    evaluation = load(copied / "reports/evaluation.json")
    assert (evaluation["algorithm"], list(evaluation["variants"])) == ("dpo", ["sft", "dpo"])


@pytest.mark.slow
def test_dvc_repro_notices_a_replaced_lora_and_a_replaced_model_folder(copied, shell, tmp_path):
    model = shutil.copytree(PACKAGE / "models/generators/cogvideox/cel-tiny", tmp_path / "model")
    first, second = copied.glob("artifacts/adapters/[ds]*/pytorch_lora_weights.safetensors")
    lora = shutil.copy(first, tmp_path / "style.safetensors")
    changes = {"generator": {"model": str(model), "loras": [{"file": str(lora)}]}}
    write_settings(copied / "params.yaml", read_settings(copied / "params.yaml").changed(changes))
    shell("dvc", "repro", "calibrate", cwd=copied)
    shutil.copy(second, lora)
    assert ran(shell("dvc", "repro", "calibrate", cwd=copied)) == ["calibrate"]
    with (model / "vae/config.json").open("a") as file:
        file.write("\n")
    assert ran(shell("dvc", "repro", "calibrate", cwd=copied)) == ["calibrate"]


def test_the_blind_study_keeps_its_very_clips_when_the_samples_are_deleted(finished, copied, shell, load):
    cases = load(copied / "artifacts/test_clips.json")
    files = [name for case in cases for name in (case["image"], *case["clips"]["baseline"], *case["clips"]["gapo"])]
    shutil.rmtree(copied / "samples")
    assert "Everything is up to date" in shell("anialign", "run", cwd=copied).stderr
    assert len(files) == 6
    assert all((copied / name).read_bytes() == (finished / name).read_bytes() for name in files)


def test_a_versions_run_has_its_settings_data_hash_and_commit(finished):
    client = registry(finished)
    version = client.get_model_version("anime-generator", "1")
    run = client.get_run(version.run_id).data
    assert "too few test prompts" in version.tags["gate"]
    assert "champion" not in version.aliases
    assert run.tags["data_hash"] == YAML(typ="safe").load(finished / "data.dvc")["outs"][0]["md5"]
    assert (run.params["finetune.steps"], bool(run.tags["commit"])) == ("4", True)
    assert "reward_gain.mean" in run.metrics

    training = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")[0]
    assert {"loss", "margin", "pair_accuracy", "winner_error", "loser_error", "drift"} <= set(training.data.metrics)
    assert len(client.get_metric_history(training.info.run_id, "loss")) == 4
    assert training.info.run_name == "finetune@gapo #1 min_gap=0 steps=4 validations=1"
    assert f"[Training run](#/experiments/1/runs/{training.info.run_id})" in version.description


def test_sample_clips_in_mlflow_come_with_their_prompts(finished, load):
    client = registry(finished)
    version = client.get_model_version("anime-generator", "1")
    for run, file, split in (
        (version.run_id, "samples/prompt-0/prompt.txt", "test"),
        (version.tags["training_run"], "samples/step-00004/prompts.txt", "validation"),
    ):
        prompt = load(finished / f"artifacts/dataset/prompts/{split}.json")[0]["prompt"]
        assert Path(client.download_artifacts(run, file)).read_text().endswith(f"{prompt}\n")


def test_both_champions_of_a_moved_workspace_give_what_it_does(original, copied, shell, load, tmp_path):
    # Two prompts cannot earn a promotion, so this copy is told that they did.
    copy, versions = copied, len(registry(copied).search_model_versions())
    report = copy / "reports/evaluation.json"
    report.write_text(re.sub(r'"reasons": \[.*?\]', '"reasons": []', report.read_text(), flags=re.DOTALL))
    shell("anialign", "stage", "register", cwd=copy)
    assert len(registry(copy).search_model_versions()) == versions
    copy = copy.rename(tmp_path / "moved 移動")

    group = load(copy / "artifacts/scores.json")["groups"][0]
    candidate = group["candidates"][0]
    files = {name: str(copy / "artifacts/candidates" / candidate[name]) for name in ("clip", "image")}
    row = {"image": files["image"], "prompt": group["prompt"]}
    order, take = row | {"seed": candidate["seed"], "out": str(tmp_path / "made.mp4")}, row | {"clip": files["clip"]}
    # Nothing may be read from where the models were first written.
    program = (
        f"import sys; old = {str(original)!r}\n"
        "sys.addaudithook(lambda event, given: event == 'open' and old in str(given[0]) and sys.exit(9))\n"
        f"import mlflow; mlflow.set_tracking_uri('sqlite:///{copy}/mlflow.db'); load = mlflow.pyfunc.load_model\n"
        f"load('models:/anime-generator@champion').predict({[order]!r})\n"
        f"print(load('models:/anime-reward@champion').predict({[take]!r})['reward'][0])"
    )
    assert float(shell(sys.executable, "-c", program, cwd=tmp_path).stdout) == candidate["reward"]
    tuned = Generator.from_adapter(copy / "artifacts/adapters/gapo")
    [expected] = tuned.sample(Condition(group["prompt"], files["image"]), candidate["seed"])
    made = read_frames(tmp_path / "made.mp4").astype(int)
    assert abs(made - expected.frames).mean() < 0.5 < abs(made - read_frames(copy / files["clip"])).mean()

    options = "--prompt", group["prompt"], "--image", files["image"], "--out", "scores.csv"
    shell("anialign", "score", files["clip"], "--reward", "models:/anime-reward@champion", *options, cwd=copy)
    assert pd.read_csv(copy / "scores.csv")["reward"][0] == pytest.approx(candidate["reward"], abs=1e-6)


def test_a_version_is_promoted_by_hand_exported_and_its_workspace_restored(finished, shell, load, tmp_path):
    assert (
        "--adapter artifacts/adapters/" in shell("anialign", "export", tmp_path / "out", cwd=finished, status=2).stderr
    )
    number = load(finished / "reports/registry.json")["anime-generator"]["version"]
    assert "by_hand: approved" in shell("anialign", "promote", number, cwd=finished).stdout
    shell("anialign", "export", tmp_path / "out", cwd=finished)
    assert "now has no champion" in shell("anialign", "promote", "--rollback", cwd=finished).stderr
    weights = "pytorch_lora_weights.safetensors"
    assert (tmp_path / "out" / weights).read_bytes() == (finished / "artifacts/adapters/gapo" / weights).read_bytes()

    shell("anialign", "restore", number, tmp_path / "again", cwd=finished)
    assert (tmp_path / "again/data/ratings.csv").read_bytes() == (finished / "data/ratings.csv").read_bytes()
    planned = shell("anialign", "run", "--dry-run", cwd=tmp_path / "again").stdout
    assert re.findall(r"^(\S+):", planned, re.MULTILINE) == ["register"]


def test_a_second_run_in_one_workspace_is_refused(finished, shell):
    with FileLock(finished / ".work/run.lock"):
        assert "another run" in shell("anialign", "stage", "mine", cwd=finished, status=2).stderr
        assert "another run is using this workspace" in shell("anialign", "run", cwd=finished, status=2).stderr


def test_bad_rows_stop_the_run_before_any_training(drawn, shell, tmp_path):
    drawn(name="a.mp4")
    (tmp_path / "r.csv").write_text("clip,motion\na.mp4,3\n")
    shell("anialign", "init", "ws", "--ratings", "r.csv", cwd=tmp_path)
    with (tmp_path / "ws/data/ratings.csv").open("a") as file:
        file.write("gone.mp4,7\n")
    errors = shell("anialign", "run", cwd=tmp_path / "ws", status=2).stderr
    assert "data/ratings.csv, line 3: motion is 7" in errors
    assert "data/ratings.csv, line 3: data/gone.mp4: no such file" in errors
    assert "Traceback" not in errors
    assert not (tmp_path / "ws/artifacts/features").exists()


@pytest.mark.slow
def test_with_no_ratings_and_no_pairs_every_stage_says_why_and_nothing_is_promoted(drawn, shell, load, tmp_path):
    _, prompt, image = drawn()
    (tmp_path / "p.txt").write_text(f"{prompt}@@{image.name}\n")
    quick = "--set", "mine.min_gap=1", "--set", "generator.steps=2"
    shell("anialign", "init", "ws", "--prompts", "p.txt", *quick, cwd=tmp_path)
    shell("dvc", "repro", cwd=tmp_path / "ws")
    evaluation = load(tmp_path / "ws/reports/evaluation.json")
    assert evaluation["reasons"] == ["no group gave a usable pair", "no ratings stand behind the reward"]
    assert sum(load(tmp_path / "ws/reports/mining.json")["dropped"].values()) == 1
    assert load(tmp_path / "ws/reports/registry.json") == {"anime-reward": {"version": 1, "champion": False}}


@pytest.mark.slow
def test_real_ratings_and_real_images_go_through_every_stage(real_data, shell, load, tmp_path):
    tables = "--ratings", real_data / "fetv/ratings.csv", "--prompts", real_data / "animationbench/clips.csv"
    shell(
        "anialign",
        "init",
        tmp_path,
        *tables,
        "--set",
        "finetune.steps=2",
        "--set",
        "objectives={dpo: false, sft: false}",
    )
    assert "too few test prompts" in shell("anialign", "run", "--set", "reward.probe_clips=1", cwd=tmp_path).stdout
    reward = load(tmp_path / "reports/reward.json")
    assert reward["ratings"] == "people"
    assert load(tmp_path / "reports/registry.json")["anime-reward"]["champion"]
    assert reward["dimensions"]["smoothness"]["spearman"]["mean"] > 0.5
    assert reward["dimensions"]["motion"]["basis"] == "training-free measure"
    assert list(load(tmp_path / "reports/evaluation.json")["variants"]) == ["gapo"]

    clips = real_data / "anisora/clips.csv"
    shell("anialign", "score", clips, "--reward", tmp_path / "artifacts/reward", "--out", tmp_path / "scores.csv")
    table = pd.read_csv(tmp_path / "scores.csv")
    assert (table["reward"].between(0, 1).sum(), table["text_consistency"].count()) == (10, 8)


@pytest.mark.slow
def test_a_second_round_starts_from_the_champion_with_fresh_candidates_and_is_the_last_if_it_fails(copied, shell, load):
    def seeds():
        groups = load(copied / "artifacts/candidates/candidates.json")["groups"]
        return {candidate["seed"] for group in groups for candidate in group["candidates"]}

    first, weights = seeds(), "pytorch_lora_weights.safetensors"
    champion = (copied / "artifacts/adapters/gapo" / weights).read_bytes()
    assert "no round follows" in shell("anialign", "run", "--rounds", 3, cwd=copied).stderr
    shell("anialign", "promote", load(copied / "reports/registry.json")["anime-generator"]["version"], cwd=copied)
    shell("dvc", "repro", "-f", "-s", "register", cwd=copied)
    assert "Round 2 of at most 3" in shell("anialign", "run", "--rounds", 3, cwd=copied).stderr
    [kept] = (copied / "data/rounds").iterdir()
    assert (kept / weights).read_bytes() == champion
    assert (load(copied / "artifacts/adapters/gapo/adapter.json")["round"], seeds() & first) == (2, set())
    assert list(load(copied / "reports/evaluation.json")["variants"]) == ["gapo"]
