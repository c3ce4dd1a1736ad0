"""A studio's folders of kept and rejected takes, from `init` to the registry."""

import numpy as np
import pytest

from anialign import Reward
from anialign.demo.animation import Faults, animate
from anialign.demo.scene import FPS, Scene
from anialign.io.video import write_video

LOOKS = {"keep": np.array([1.0, 0.92, 0.75]), "reject": np.array([0.8, 0.95, 1.0])}
PLUGINS = """
def warm(samples):
    return [float(sample.frames[..., 0].max() > sample.frames[..., 2].max()) for sample in samples]

def cold(samples):
    return [1 - score for score in warm(samples)]
"""


def write_takes(folder, scenes):
    for number in scenes:
        for verdict, tint in LOOKS.items():
            frames = animate(Scene.numbered(number), Faults(weak_motion=0.3 * ((number + len(verdict) // 2) % 2)))
            write_video(folder / verdict / f"{number}.mp4", np.uint8(frames * tint), FPS)
    return [sorted((folder / verdict).iterdir()) for verdict in LOOKS]


@pytest.mark.slow
def test_a_dozen_sorted_takes_teach_a_look_that_holds_on_new_shots(tmp_path, shell, load):
    write_takes(tmp_path, range(6))
    options = "--keep", "keep", "--reject", "reject", "--set", "reward={backbones: small, probe_clips: 1}"
    shell("anialign", "init", "ws", *options, cwd=tmp_path)
    said = shell("anialign", "run", cwd=tmp_path / "ws").stderr
    overall = load(tmp_path / "ws/reports/reward.json")["overall"]
    assert (overall["training_clips"], overall["cross_validated"], overall["answers_wanted"] > 0) == (12, True, True)
    assert overall["pair_accuracy"]["mean"] > 0.8
    assert "It picks the preferred take in" in said

    reward = Reward.load(tmp_path / "ws/artifacts/reward")
    kept, rejected = map(reward.score, write_takes(tmp_path / "new", range(20, 28)))
    assert (kept[["taste", "reward"]] > rejected[["taste", "reward"]]).all(axis=None)


@pytest.mark.slow
def test_overall_answers_raise_the_weight_of_a_plug_in_that_agrees_with_them(tmp_path, shell, load):
    write_takes(tmp_path, range(6))
    plugins = "{warm: 'looks:warm', cold: 'looks:cold'}"
    shell("anialign", "init", "ws", "--keep", "keep", "--reject", "reject", cwd=tmp_path)
    (tmp_path / "ws/looks.py").write_text(PLUGINS)
    settings = f"reward={{backbones: small, probe_clips: 1, spoiled_copies: 0, plugins: {plugins}}}"
    shell("anialign", "run", "--set", settings, cwd=tmp_path / "ws")
    stored = load(tmp_path / "ws/artifacts/reward/reward.json")["plugins"]
    assert stored["warm"]["weight"] > 1 > stored["cold"]["weight"]
