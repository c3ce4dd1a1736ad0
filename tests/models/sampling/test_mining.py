from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anialign.io.video import read_frames
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.evaluation.metrics.optical_flow import flow_in
from anialign.models.sampling.mining import NO_MOTION, SMALL_GAP, STILL_BEST, Scored, mine_pair


def group(*candidates):
    return [Scored(str(number), reward, acting) for number, (reward, acting) in enumerate(candidates)]


def test_best_is_set_against_worst():
    candidates = group((0.5, 0.01), (0.9, 0.01), (0.2, 0.01), (0.6, 0.01))
    assert mine_pair(candidates, 0.05, 0.8) == (candidates[1], candidates[2])


def test_a_frozen_clip_never_wins_its_group():
    candidates = group((0.9, 0.0), (0.6, 0.01), (0.2, 0.01))
    assert mine_pair(candidates, 0.05, 0) == (candidates[1], candidates[2])


@pytest.mark.parametrize(
    ("candidates", "cause"),
    [
        (group((0.5, 0.01), (0.51, 0.01)), SMALL_GAP),
        (group((0.9, 0.0), (0.2, 0.0)), NO_MOTION),
        (group((0.9, 0.002), (0.2, 0.01)), STILL_BEST),
    ],
)
def test_a_dropped_group_says_why(candidates, cause):
    assert mine_pair(candidates, 0.05, 0.8) == cause


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.1)), min_size=2, max_size=6), st.floats(0, 0.3), st.randoms())
def test_any_mined_pair_keeps_the_gap_and_the_floor_in_any_order(values, gap, rng):
    candidates = group(*values)
    mined = mine_pair(candidates, gap, 0.8)
    assert mined == mine_pair(rng.sample(candidates, len(candidates)), gap, 0.8)
    if not isinstance(mined, str):
        won, lost = mined
        assert won.reward - lost.reward >= gap
        assert won.reward > lost.reward == min(reward for reward, _ in values)
        assert won.acting >= 0.8 * fmean(acting for _, acting in values) - 1e-9


def test_optical_flow_measures_a_known_slide():
    import cv2

    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(255, size=(128, 128, 3), dtype="u1"), (0, 0), 1.5)
    assert flow_in(np.roll(texture, 2 * step, axis=1) for step in range(5)) == pytest.approx(2 / 128, rel=0.1)


def test_flicker_is_neither_acting_nor_optical_flow(drawn):
    flickering, acted = drawn(weak_motion=1, flicker=1)[0], drawn()[0]
    assert acting_of(flickering) < 0.1 * acting_of(acted)
    assert flow_in(read_frames(flickering)) < 0.1 * flow_in(read_frames(acted))
