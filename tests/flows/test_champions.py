"""Who holds the alias, and what is said of it, through the commands."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mlflow import MlflowClient
from safetensors.numpy import load_file, save_file

WEIGHTS = ("cue_weights", "embedding_weights")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def registry(copied):
    """An empty one, whatever other tests have registered."""
    (copied / "mlflow.db").unlink()
    return MlflowClient(f"sqlite:///{copied / 'mlflow.db'}")


def champion(registry, name):
    number = registry.get_registered_model(name).aliases.get("champion")
    return number and int(number)


def test_a_choice_by_hand_outlasts_the_next_evaluation_and_nothing_claims_otherwise(copied, registry, shell):
    def register(against):
        # Two prompts cannot earn a promotion, so this copy is told that they did.
        edit(copied / "reports/evaluation.json", promoted="gapo", reasons=[], champion=against)
        return shell("anialign", "stage", "register", cwd=copied).stderr

    register(None)
    adapters = copied / "artifacts/adapters"
    weights = "pytorch_lora_weights.safetensors"
    (adapters / "gapo" / weights).write_bytes((adapters / "dpo" / weights).read_bytes())
    register("1")
    shell("dvc", "commit", "--force", cwd=copied)
    shutil.rmtree(copied / ".dvc/cache/runs")
    assert "GAPO is promoted: version 2" in shell("anialign", "run", cwd=copied).stdout

    shell("anialign", "promote", 1, cwd=copied)
    printed = shell("anialign", "run", cwd=copied).stdout
    assert ("is promoted" in printed, "but version 1 is the champion" in printed) == (False, True)
    assert "is promoted" not in registry.get_model_version("anime-generator", "2").description

    (copied / "dvc.lock").write_text((copied / "dvc.lock").read_text().replace(" register:", " forgotten:"))
    assert "version 2: not the champion; it was set aside by hand" in shell("anialign", "run", cwd=copied).stderr
    assert champion(registry, "anime-generator") == 1
    with closing(sqlite3.connect(copied / ".work/prefect/prefect.db")) as prefect:
        [shown] = prefect.execute("SELECT data FROM artifact WHERE key = 'evaluation' ORDER BY created DESC").fetchone()
    assert ("is promoted" in shown, "version 1 was the champion" in shown) == (False, True)

    # The demo does not so much as fetch a studio's champion.
    registry.set_model_version_tag("anime-generator", "1", "ratings", "people")
    shell("anialign", "stage", "champion", cwd=copied)
    assert [path.name for path in (copied / "artifacts/champion").iterdir()] == ["champion.json"]
    assert "simulated ratings never displace" in (copied / "artifacts/champion/champion.json").read_text()


def test_a_reward_must_beat_chance_match_the_champion_and_not_put_simulated_over_real(copied, registry, shell):
    folder = copied / "artifacts/reward"
    trained = json.loads((folder / "reward.json").read_text())
    heads = {name: load_file(folder / f"{name}.safetensors") for name in trained["heads"]}

    def register(ratings, spoiled=(), **changes):
        for name, head in heads.items():
            # This head scores high what it should score low.
            inverse = {"intercept": np.array(1 - head["intercept"])} | {key: -head[key] for key in WEIGHTS}
            save_file(head | (inverse if name in spoiled else {}), folder / f"{name}.safetensors")
        edit(folder / "reward.json", **trained | {"ratings": ratings} | changes)
        edit(copied / "reports/reward.json", ratings=ratings)
        return shell("anialign", "stage", "register", cwd=copied).stderr

    assert len(heads) >= 3
    assert "cannot be told from chance" in register("people", heads)
    assert champion(registry, "anime-reward") is None
    assert "anime-reward version 2: champion" in register("people")
    assert "the present champion's is" in register("people", list(heads)[:1])
    assert "its ratings are simulated, and those of version 2 are not" in register("simulated")
    assert champion(registry, "anime-reward") == 2

    # A champion with other backbones cannot use this workspace's features, and looks at the clips itself.
    register("people", heads=[], backbones=trained["backbones"] | {"key_frames": 3})
    shell("anialign", "promote", "--reward", 5, cwd=copied)
    assert "the present champion's is" in register("people", list(heads)[:2])
