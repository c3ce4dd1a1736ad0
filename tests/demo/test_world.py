from pathlib import Path

import cv2
import numpy as np
import pytest
from ruamel.yaml import YAML

from anialign.config.params import read_settings
from anialign.config.settings import Settings
from anialign.demo.animation import Faults, animate
from anialign.demo.dataset import DEMO_SETTINGS, write_demo_data
from anialign.demo.scene import Scene
from anialign.demo.truth import quality_parts

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize(
    ("fault", "part"),
    [("flicker", "steadiness"), ("colour_drift", "colour"), ("melting", "shape"), ("weak_motion", "action")],
)
def test_true_quality_falls_with_each_grade_of_a_fault(number, fault, part):
    scene = Scene.numbered(number)
    clean, mild, bad = (quality_parts(animate(scene, Faults(**{fault: grade})), scene)[part] for grade in (0, 0.4, 0.9))
    assert clean == pytest.approx(1, abs=0.01)
    assert clean > mild > bad


def test_true_quality_sees_a_smeared_character_and_a_wrong_action():
    scene = Scene.numbered(4)
    smeared = np.stack([cv2.GaussianBlur(frame, (0, 0), 2) for frame in animate(scene, Faults())])
    assert quality_parts(smeared, scene)["shape"] < 0.8
    assert quality_parts(animate(scene, Faults(wrong_action="jumps up")), scene)["action"] == 0


def test_the_checkout_holds_the_demos_data_hash_and_settings(tmp_path, shell):
    write_demo_data(tmp_path / "data")
    shell("anialign", "init", tmp_path)
    ours, committed = (YAML(typ="safe").load(folder / "data.dvc") for folder in (tmp_path, CHECKOUT))
    assert ours == committed
    assert read_settings(CHECKOUT / "params.yaml").generate == Settings().generate
    assert read_settings(CHECKOUT / "params.yaml").evaluate == Settings().changed(DEMO_SETTINGS).evaluate


@pytest.mark.slow
def test_the_training_command_gives_a_pipeline_built_like_the_shipped_one(tmp_path, load):
    from anialign.demo.pretrain.__main__ import main
    from anialign.models.generators.cogvideox import CEL_TINY

    main(tmp_path / "out", tmp_path / "checkpoints", vae_steps=2, steps=2, clips=4)
    assert load(tmp_path / "out/transformer/config.json") == load(CEL_TINY / "transformer/config.json")
    assert sum(path.stat().st_size for path in CEL_TINY.rglob("*")) < 15e6
