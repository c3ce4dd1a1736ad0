"""An in-betweened clip must end on its last image, and get there without a jump."""

import cv2
import numpy as np
import pytest

from anialign import Sample
from anialign.io.images import write_png
from anialign.io.video import Video, write_video
from anialign.models.rewards.anime.arrival import arrival
from anialign.models.rewards.base import Take

TIMES = np.linspace(0, 1, 33)


def crossing(places):
    """A small figure at each of these shares of its way over still scenery."""
    scenery = cv2.resize(np.random.default_rng(0).integers(60, 200, (3, 4, 3), np.uint8), (192, 108))
    return np.stack([cv2.circle(scenery.copy(), (round(40 + 110 * at), 60), 14, (250, 40, 90), -1) for at in places])


FIRST, LAST = crossing([0, 1])


def score(frames, last=LAST):
    return arrival(Sample(np.asarray(frames), 16, image=FIRST, last_image=last))


@pytest.mark.parametrize(
    "places",
    [TIMES, TIMES**2 * (3 - 2 * TIMES), np.ceil(TIMES * 11) / 11, np.clip(3 * TIMES - 1, 0, 1)],
    ids=["evenly", "eased", "on threes", "between two holds"],
)
def test_any_timing_that_gets_there_scores_high(places):
    assert score(crossing(places)) > 0.9


@pytest.mark.parametrize(
    ("places", "most"),
    [
        (0 * TIMES, 0.01),
        (TIMES / 2, 0.2),
        (TIMES == 1, 0.01),
        (TIMES > 0.5, 0.01),
        (np.where(TIMES < 1, TIMES / 2, 1), 0.5),
    ],
    ids=["frozen", "stops short", "snaps at the end", "cuts in the middle", "sets out, then snaps"],
)
def test_a_clip_that_misses_or_jumps_scores_low(places, most):
    assert score(crossing(places)) < most


def test_nearer_is_better_and_a_loop_has_to_close():
    assert score(crossing(0.99 * TIMES)) > score(crossing(0.95 * TIMES)) > score(crossing(0.85 * TIMES))
    there_and_back = np.sin(np.pi * TIMES)
    assert score(crossing(there_and_back), FIRST) > 0.9 > 0.1 > score(crossing(TIMES), FIRST)


def test_bars_and_a_last_image_of_another_size_do_not_count_as_a_miss(tmp_path):
    write_video(tmp_path / "barred.mp4", np.pad(crossing(TIMES), ((0, 0), (18, 18), (0, 0), (0, 0))), 16)
    write_png(tmp_path / "first.png", FIRST)
    write_png(tmp_path / "last.png", cv2.resize(LAST, None, fx=3, fy=3))
    assert arrival(Take(tmp_path / "barred.mp4", "", tmp_path / "first.png", tmp_path / "last.png")) > 0.9


@pytest.mark.slow
def test_real_clips_beat_their_copies_that_stop_short_or_snap(real_data):
    """Prints the figures of docs/method.md, with `pytest -s`."""
    found = {}
    for file in sorted(path for name in ("anisora", "animationbench") for path in (real_data / name).rglob("*.mp4")):
        video = Video(file)
        size = 256, 256 * video.height // video.width
        frames = np.stack(
            [
                cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
                for frame in video.frames(range(min(len(video), 81)))
            ]
        )
        order = np.arange(len(frames))
        early, share = order < len(order) - 2, (order / order[-1])[:, None, None, None]
        copies = {
            "real": frames,
            "stops halfway": frames[order // 2],
            "holds, then snaps": frames[np.where(early, 0, -1)],
            "gets halfway, then snaps": frames[np.where(early, order // 2, -1)],
            "dissolves": ((1 - share) * frames[0] + share * frames[-1]).astype(np.uint8),
        }
        for name, copy in copies.items():
            found.setdefault(name, []).append(arrival(Sample(copy, video.fps, "", frames[0], frames[-1])))
    lower = {name: np.less(scores, np.subtract(found["real"], 0.02)) for name, scores in found.items()}
    for name, scores in found.items():
        print(f"{name}: {np.mean(scores):.2f}, lower for {lower[name].sum()} of {len(scores)}")
    assert np.mean(found["real"]) > 0.9
    assert min(lower["stops halfway"].mean(), lower["holds, then snaps"].mean()) > 0.9
    assert lower["gets halfway, then snaps"].mean() > 2 / 3
