"""The manual's three plug-ins, each in one module outside the package, through a whole run."""

import re

import pandas as pd
import pytest
from manual_plugins import MANUAL, write_plugins
from mlflow import MlflowClient


@pytest.mark.slow
def test_a_reward_an_algorithm_and_a_family_go_through_a_whole_run(copied, shell, load):
    write_plugins(copied)
    [settings] = re.findall(r"^```yaml\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    (copied / "plugins.yaml").write_text(settings)
    clips = set((copied / "samples/clips").iterdir())
    shell("anialign", "run", "--settings", "plugins.yaml", "--set", "objectives={dpo: false, sft: false}", cwd=copied)

    # The family is part of every clip's name.
    candidates = [c for group in load(copied / "artifacts/scores.json")["groups"] for c in group["candidates"]]
    assert len(candidates) == 16
    assert not {copied / "samples" / candidate["clip"] for candidate in candidates} & clips
    for candidate in candidates:
        dimensions = [v for name, v in candidate.items() if re.search("smooth|motion|appeal|consistency", name) and v]
        assert candidate["reward"] == pytest.approx(
            (sum(dimensions) + 2 * candidate["even_light"]) / (len(dimensions) + 2)
        )

    evaluation = load(copied / "reports/evaluation.json")
    assert (evaluation["algorithm"], list(evaluation["variants"])) == ("hinge", ["hinge"])
    assert "even_light" in evaluation["variants"]["hinge"]["gains"]
    assert "studio.rewards:even_light" in (copied / "reports/report.html").read_text()
    # The hinge starts at 1, where DPO starts at ln 2.
    assert load(copied / "artifacts/adapters/plugin/history.json")[0]["loss"] == pytest.approx(1)
    number = load(copied / "reports/registry.json")["anime-generator"]["version"]
    version = MlflowClient(f"sqlite:///{copied}/mlflow.db").get_model_version("anime-generator", str(number))
    assert version.tags["algorithm"] == "hinge"

    # From another folder, where the plug-in's package is not.
    clip, image = (copied / "samples" / candidates[0][kind] for kind in ("clip", "image"))
    options = "--image", image, "--out", copied / "s.csv", "--html", copied / "s.html"
    shell("anialign", "score", clip, "--reward", copied / "artifacts/reward", *options, cwd=copied.parent)
    assert pd.read_csv(copied / "s.csv")["even_light"][0] == pytest.approx(candidates[0]["even_light"], abs=1e-6)
    assert "even_light" in (copied / "s.html").read_text()

    rewards = copied / "studio/rewards.py"
    rewards.write_text(rewards.read_text().replace("Score how", "Tell how"))
    assert "Everything is up to date" in shell("anialign", "run", "--dry-run", cwd=copied).stdout
    rewards.write_text(rewards.read_text().replace("float(np.exp", "7 + float(np.exp"))
    said = shell("dvc", "repro", cwd=copied, status=255).stderr
    assert re.search(
        r"data/clips/\S+mp4: the reward plug-in even_light \(studio.rewards:even_light\) returned \d", said
    )
    assert "Traceback" not in said


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (
            "reward.plugins.x.use=studio.rewards:even_ligt",
            "reward.plugins.x.use is studio.rewards:even_ligt, which cannot",
        ),
        ("reward.plugins.motion=studio.rewards:even_light", "'motion' is taken"),
        ("finetune.algorithm=studio.rewards:even_light", "not a subclass of anialign.Algorithm"),
        ("finetune.algorithm=grpo", "Name one of sft, dpo, gapo, online, or yours"),
        ("generator.family=studio.losses:Hinge", "not a subclass of anialign.Family"),
    ],
)
def test_a_wrong_plug_in_is_refused_before_anything_is_made(tmp_path, shell, setting, cause):
    write_plugins(tmp_path)
    assert cause in shell("anialign", "init", ".", "--set", setting, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "params.yaml").exists()
