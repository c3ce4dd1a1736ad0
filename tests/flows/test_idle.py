import json
import re

import pytest
from mlflow import MlflowClient


@pytest.mark.slow
def test_a_ratings_only_run_is_quiet_and_a_failed_plug_in_leaves_its_reward(drawn, shell, tmp_path):
    drawn(name="a.mp4")
    drawn(5, name="b.mp4")
    (tmp_path / "r.csv").write_text("clip,motion\na.mp4,3\nb.mp4,4\n")
    quick = "--set", "reward={backbones: small, probe_clips: 1, spoiled_copies: 0}"
    shell("anialign", "init", "ws", "--ratings", "r.csv", *quick, cwd=tmp_path)
    folder, busy = tmp_path / "ws", {"validate", "features", "train_reward", "reward", "register"}
    assert "None has run yet" in shell("anialign", "status", cwd=folder).stdout
    assert "nothing to free" in shell("anialign", "clean", cwd=folder).stdout
    said = shell("anialign", "run", cwd=folder).stderr
    assert set(re.findall(r"▸ (\w+)", said)) - {"code"} == busy
    assert not re.search("adapter|candidates|pairs from", said)
    runs = MlflowClient(f"sqlite:///{folder}/mlflow.db").search_runs(["1"])
    assert {run.data.tags["stage"].partition("@")[0] for run in runs} == {
        *busy - {"reward", "register"},
        "anime-reward",
    }
    assert set(json.loads(shell("dvc", "status", "--json", cwd=folder).stdout)) == {"code"}
    assert "Rank new takes" in shell("anialign", "status", cwd=folder).stdout

    def reward():
        return {
            path: path.read_bytes() for path in (*folder.glob("artifacts/reward/*"), folder / "reports/reward.json")
        }

    before = reward()
    (folder / "studio.py").write_text("def broken(samples):\n    return 1 / 0\n")
    said = shell("anialign", "run", "--set", "reward.plugins.x=studio:broken", cwd=folder, status=2).stderr
    assert ("ZeroDivisionError" in said, len(before) > 1, reward()) == (True, True, before)
