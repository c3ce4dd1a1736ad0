import re
from types import SimpleNamespace

import pytest

from anialign.io import progress


@pytest.fixture
def told(monkeypatch):
    """Goes through items that take these seconds. Returns the time left as it was said, and as it turned out."""

    def go_through(seconds):
        clock, lines = [0], []
        monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
        monkeypatch.setattr(progress, "say", lambda line: lines.append((line, sum(seconds) - clock[0])))
        for taken in progress.track(seconds, "work"):
            clock[0] += taken
        assert all(progress.PROGRESS_LINE.fullmatch(line) for line, _ in lines)
        said = ((re.search(r"(\d+):(\d+):(\d+) left", line), true) for line, true in lines)
        return [(int(left[1]) * 3600 + int(left[2]) * 60 + int(left[3]), true) for left, true in said if left]

    return go_through


@pytest.mark.parametrize(
    "seconds",
    [[90] + [2] * 100, [20, 0, 0, 0] * 30, [0.001] * 900 + [8] * 40],
    ids=["a model to load", "four threads", "cached items first"],
)
def test_time_left_is_true(told, seconds):
    estimates = told(seconds)
    assert len(estimates) > 20
    assert all(said == pytest.approx(true, rel=0.05, abs=15) and said for said, true in estimates)


def test_time_left_recovers_from_many_cached_items(told):
    estimates = [(said, true) for said, true in told([0.01] * 2000 + [8] * 40) if true < 8 * 40]
    assert len(estimates) > 30
    assert all(said == pytest.approx(true, rel=0.05) for said, true in estimates)


def test_one_slow_validation_is_not_taken_for_the_pace(told):
    assert max(said for said, _ in told([6] * 50 + [600] + [6] * 49)) < 1000
