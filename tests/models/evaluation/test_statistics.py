import numpy as np
import pytest

from anialign.models.evaluation.statistics import gain, ratio, win_rate

ZEROS = np.zeros((20, 1))


def test_the_interval_is_students_over_prompts_and_not_over_clips():
    # Ten prompts at 0 and ten at 2: mean 1, standard error sqrt(1/19), and t(19) is 2.093.
    gains = np.repeat([[0.0], [2.0]], 10, axis=0).repeat(5, axis=1)
    assert gain(gains, ZEROS) == pytest.approx({"mean": 1, "low": 0.5198, "high": 1.4802}, abs=1e-4)


def test_fewer_than_twenty_prompts_give_no_interval():
    assert gain(np.ones((19, 4)), np.zeros((19, 4))) == {"mean": 1, "low": None, "high": None}


def test_a_tie_counts_half():
    assert win_rate(np.array([[1.0], [1], [0], [-1]]), np.zeros((4, 1)))["mean"] == 0.625


def test_the_motion_ratio_is_a_ratio_of_means_whose_interval_covers_the_truth():
    assert ratio(np.array([[1.0], [5]]), np.array([[0.0], [8]]))["mean"] == pytest.approx(0.75)
    rng = np.random.default_rng(0)
    baselines = rng.gamma(4, size=(400, 64, 1))
    intervals = [ratio(0.9 * baseline * rng.gamma(9, 1 / 9, (64, 1)), baseline) for baseline in baselines]
    assert 0.91 < np.mean([interval["low"] < 0.9 < interval["high"] for interval in intervals]) < 0.99
