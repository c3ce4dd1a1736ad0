"""False motion must cost, and a little real acting must count."""

import cv2
import numpy as np
import pytest

from anialign import Reward, Sample
from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import backdrop, character, over
from anialign.demo.scene import Pose, Scene
from anialign.io.video import Reel, write_video
from anialign.models.evaluation.metrics.acting import measure_acting
from anialign.models.rewards.anime import corruptions, warps
from anialign.models.rewards.anime.acting import LEAST_ACTING
from anialign.models.rewards.anime.features.cuts import cut_times
from anialign.models.rewards.anime.features.footage import read_footage
from anialign.models.sampling.mining import Scored, mine_pair

SCENE, COUNT = Scene.numbered(4), 9
WALL = cv2.GaussianBlur(np.random.default_rng(0).integers(255, size=(192, 256, 3), dtype="u1"), (0, 0), 2)


@pytest.fixture(scope="module")
def reward():
    return Reward.load("small")


def cel(left=64):
    figure = np.zeros((192, 256, 4), np.uint8)
    figure[40:168, left : left + 128] = cv2.resize(character(SCENE, Pose()).pixels(), (128, 128))
    return over(figure, WALL).astype(np.uint8)


def talking(hold=3):
    opened = cv2.ellipse(cel(), (64 + 2 * SCENE.x, 118), (5, 4), 0, 0, 360, (120, 20, 30), -1)
    return [opened if index // hold % 2 else cel() for index in range(COUNT)]


def warped(frames, name):
    original = corruptions.Original(Reel(frames, 8), None, WALL)
    return corruptions.warping(getattr(warps, name))(original, np.random.default_rng(1), 1).pixels


def measured(frames, folder):
    write_video(folder / "clip.mp4", np.stack(frames), 8)
    return measure_acting(folder / "clip.mp4")


def test_a_held_cel_with_a_moving_mouth_beats_a_rippled_still_and_a_sliding_cut_out(reward):
    # This mouth is shut again every quarter of a second.
    clips = talking(hold=1), warped([cel()] * COUNT, "ripple"), [cel(40 + 5 * index) for index in range(COUNT)]
    table = reward.score([Sample(np.stack(frames), 8) for frames in clips])
    assert table["motion"][0] > 2 * table["motion"][1:].max()
    assert table["reward"][0] > table["reward"][1:].max() + 0.05


@pytest.mark.parametrize("name", ["ripple", "melt", "breathing_zoom", "swirl", "rocking"])
def test_false_motion_over_acting_lowers_the_motion_and_the_reward(reward, name):
    table = reward.score([Sample(np.stack(frames), 8) for frames in (talking(), warped(talking(), name))])
    assert (table.loc[1, ["motion", "reward"]] < table.loc[0, ["motion", "reward"]]).all()


def test_mining_and_the_gate_count_acting_and_not_a_ripple(tmp_path):
    acted, rippled = measured(talking(hold=1), tmp_path), measured(warped([cel()] * COUNT, "ripple"), tmp_path)
    assert acted["acting"] > 5 * LEAST_ACTING > rippled["acting"]
    assert acted["rigidity"] > 0.9 > 0.3 > rippled["rigidity"]
    group = [Scored("acted", 0.6, acted["acting"]), Scored("rippled", 0.9, rippled["acting"]), Scored("bad", 0.1, 0)]
    assert mine_pair(group, 0.02, 0.9)[0].latents == "acted"


def test_a_camera_move_that_the_prompt_asks_for_costs_less(reward):
    clip = Sample(np.stack(warped(talking(), "camera_drift")), 8)
    unasked, asked = reward.score([clip] * 2, ["a girl talks", "a girl talks as the camera zooms in"])["motion"]
    assert asked > unasked


def test_a_cut_is_flagged_and_is_no_acting_while_a_flash_is_no_cut(reward, tmp_path):
    stills = [cel()] * 4 + [cv2.resize(backdrop(SCENE).astype(np.uint8), (256, 192))] * 5
    with pytest.warns(UserWarning, match=r"it cuts at 0\.5 s"):
        assert "it cuts at 0.5 s" in reward.score(Sample(np.stack(stills), 8))["notes"][0]
    assert measured(stills, tmp_path)["acting"] < LEAST_ACTING
    frames = animate(SCENE, Faults())
    frames[5] = 255 - frames[5]
    assert cut_times(read_footage(Reel(list(frames), 8), 160, 1).stretches[0]) == []


def test_on_real_takes_a_ripple_and_a_slide_count_for_less_than_acting(real_data):
    quiet, wobble = (measure_acting(real_data / f"twins/{name}.mp4") for name in ("quiet", "wobble"))
    assert (wobble["acting"] < quiet["acting"], wobble["rigidity"] < quiet["rigidity"] - 0.3) == (True, True)
    slides, flaps = (measure_acting(real_data / f"animationbench/clips/{name}_bird2.mp4") for name in ("sora", "fp"))
    assert slides["acting"] < 0.1 * flaps["acting"]
