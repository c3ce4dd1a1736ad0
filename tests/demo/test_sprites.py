"""The sprite world's measure of true quality, on the real animations."""

import cv2
import numpy as np
import pytest

from anialign.demo.sprites.shots import Shot, right_answers, scenery
from anialign.demo.sprites.truth import RIGHT_ACTION, Match, nearest_answer, right_variety


@pytest.mark.parametrize("number", range(6))
def test_each_real_clip_is_its_own_answer_and_every_fault_scores_less(real_data, number):
    shot = Shot.numbered(number)
    answers, behind = right_answers(shot, real_data / "duelyst"), scenery(shot)
    assert (answers[:, 0] == answers[0, 0]).all()
    matches = [nearest_answer(real, answers, behind) for real in answers]
    assert [(match.answer, round(match.quality, 3)) for match in matches] == [(0, 1), (1, 1), (2, 1), (3, 1)]
    faults = {
        "frozen": (answers[0, [0] * 9], 0.01),
        "vanishing": (np.stack([answers[0, 0], *[behind] * 8]), 0.01),
        "all answers at once": (answers.mean(axis=0), 0.7),
        "blurred": (np.stack([cv2.GaussianBlur(frame, (0, 0), 2) for frame in answers[0]]), 0.7),
    }
    assert [name for name, (take, most) in faults.items() if nearest_answer(take, answers, behind).quality > most] == []


def test_only_right_takes_count_as_variety():
    right, wrong = ([Match(answer, action, 1) for answer in range(4)] for action in (RIGHT_ACTION, 0.3))
    assert [right_variety([takes]) for takes in (right, [right[0]] * 4, [right[0], right[0], *wrong])] == [1, 0, 0]
