"""The built-in measures against values worked by hand."""

import cv2
import numpy as np
import pytest

from anialign.config.settings import EvaluateSettings
from anialign.demo.sprites.shots import Shot, right_answers
from anialign.io.video import read_frames, write_video
from anialign.models.evaluation.metrics.built_in import (
    BuiltIn,
    interpolation,
    is_moving,
    over_time,
    steadiness,
    with_image,
)
from anialign.models.evaluation.metrics.variety import differences, diversity, soundness, thumbnails

TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(256, size=(32, 96, 3), dtype=np.uint8), (384, 128), interpolation=cv2.INTER_CUBIC
)


def at(*degrees):
    return np.array([[np.cos(angle), np.sin(angle)] for angle in np.radians(degrees)])


def greys(*levels):
    return [np.full((64, 64, 3), level, np.uint8) for level in levels]


def panning(speed, count=9):
    return [TEXTURE[:, speed * number :][:, :128].copy() for number in range(count)]


def test_consistency_follows_vbenchs_two_formulas():
    # Neighbours' cosines are 1/2, 1 and 0 (floored from -1/2); with the first frame, 1/2, 1/2 and 0.
    frames = at(0, 60, 60, 180)
    assert over_time(frames) == pytest.approx((0.5 + 0.75 + 0) / 3)
    assert with_image(at(-60)[0], frames) == pytest.approx(0.4 * 0.5 + 0.3 * 0.5 + 0.3 * 0)


def test_flicker_and_smoothness_are_mean_errors_over_255():
    assert steadiness(greys(100, 151, 100)) == pytest.approx(1 - 51 / 255)
    assert interpolation(greys(100, 151, 100, 110, 120)) == pytest.approx(1 - (51 + 0) / 2 / 255)
    assert interpolation(panning(1)) > 0.995 > 0.96 > steadiness(panning(1))


def test_a_clip_moves_when_a_quarter_of_it_passes_6_pixels_in_256_at_8_frames_a_second():
    # At 128 pixels, the threshold is 3.
    assert (is_moving(panning(2), 8), is_moving(panning(4), 8), is_moving(panning(2), 16)) == (False, True, True)
    assert not is_moving(panning(4, 2) + panning(4, 2)[-1:] * 7, 8)
    assert is_moving(panning(4, 3) + panning(4, 3)[-1:] * 6, 8)


def test_diversity_is_the_mean_difference_between_seeds_and_flicker_adds_none(tmp_path):
    flat, halves = np.stack(greys(100, 100)), np.stack(greys(80, 80))
    halves[:, 32:] = 120
    for name, frames in (("flat", flat), ("halves", halves), ("flickering", np.stack(greys(60, 150)))):
        write_video(tmp_path / f"{name}.mp4", frames, 8)
    flat, halves, flickering = (thumbnails(tmp_path / f"{name}.mp4") for name in ("flat", "halves", "flickering"))
    assert (diversity([flat, halves]), diversity([flat, flickering])) == pytest.approx((0.2, 0), abs=0.01)


def test_variety_is_another_action_and_not_the_same_one_with_faults(drawn):
    faults = [{}, {"flicker": 0.7}, {"colour_drift": 0.5}, {"melting": 0.4}, {"wrong_action": "jumps up"}]
    numbers = [number for number in range(12) if "jumps" not in drawn(number)[1]]
    *faulty, other = np.mean([differences([thumbnails(drawn(n, **one)[0]) for one in faults])[:4] for n in numbers], 0)
    assert (max(faulty) < 0.2, other > 0.8) == (True, True), (faulty, other)


def test_an_animators_four_answers_differ(real_data, tmp_path):
    def takes(number):
        for frames in right_answers(Shot.numbered(number), real_data / "duelyst"):
            write_video(tmp_path / "take.mp4", frames, 8)
            yield thumbnails(tmp_path / "take.mp4")

    assert np.mean([differences(list(takes(number))) for number in range(8)]) > 0.6


def test_takes_that_score_far_apart_count_less_towards_variety():
    alike, usual, faulty = soundness([(0.7, 0.7), (0.6, 0.7), (0.2, 0.7)])
    assert alike > usual > 10 * faulty


def test_a_still_of_the_start_image_is_wholly_consistent_and_does_not_move(drawn, tmp_path):
    clip, _, image = drawn()
    write_video(tmp_path / "still.mp4", read_frames(clip)[[0] * 9], 8)
    measure = BuiltIn(EvaluateSettings().network)
    still, moving, strange = measure(tmp_path / "still.mp4", image), measure(clip, image), measure(clip, drawn(7)[2])
    assert still == pytest.approx(dict.fromkeys(still, 1) | {"dynamic_degree": 0, "flow": 0, "acting": 0}, abs=0.015)
    assert moving["subject_over_time"] < still["subject_over_time"] - 0.01
    for part in ("subject", "background"):
        assert strange[f"{part}_with_image"] < moving[f"{part}_with_image"] - 0.03
