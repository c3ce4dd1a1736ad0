import cv2
import numpy as np
import pandas as pd
import pytest

from anialign.config.dimensions import JUDGED
from anialign.data.records import Prompt, RatedClip
from anialign.data.weaknesses import balance, clip_means, disputes, rater_figures, twins
from anialign.io.files import file_digest
from anialign.io.images import read_image, write_png
from anialign.io.video import read_frames, write_video


def ratings(clips, raters, values):
    empty = {f"{name}_value": np.nan for name in JUDGED}
    return pd.DataFrame({"clip_path": clips, "rater": raters, **empty, "motion_value": values})


def test_a_clips_interval_matches_the_published_example():
    # The NIST/SEMATECH e-Handbook, 1.3.5.2: 195 values with mean 9.261460 and standard deviation 0.022789.
    values = np.arange(195.0)
    values = 9.261460 + 0.022789 * (values - values.mean()) / values.std(ddof=1)
    [found] = clip_means(ratings("a", "", values)).to_dict("records")
    assert (found["low"], found["high"]) == pytest.approx((9.258242, 9.264679), abs=2e-6)


def test_raters_who_give_one_score_or_run_against_the_rest_are_named():
    truth = np.tile([1, 2, 3, 4, 5], 4)
    given = {"aki": truth, "ben": truth, "cho": np.minimum(truth + 1, 5), "flat": np.full(20, 3), "reversed": 6 - truth}
    found = rater_figures(
        ratings(np.tile(np.arange(20), 5), np.repeat(list(given), 20), np.concatenate(list(given.values())))
    )
    assert [text.split()[:2] for text in found["weaknesses"]] == [
        ["Raters", "agree"],
        ["flat", "always"],
        ["reversed", "runs"],
    ]


def panel(seed, clips=40, **habits):
    """Each rater's marks are the clips' quality with noise, put through the rater's habit."""
    rng = np.random.default_rng(seed)
    quality = rng.uniform(1, 5, clips)
    marks = [habit(np.clip(np.round(rng.normal(quality, 0.6)), 1, 5), rng) for habit in habits.values()]
    rows = ratings(np.tile(np.arange(clips), len(habits)), np.repeat(list(habits), clips), np.concatenate(marks))
    return rater_figures(rows)


def honest(marks, rng):
    return marks


def backwards(marks, rng):
    return 6 - marks


def careless(marks, rng):
    return rng.integers(1, 6, len(marks))


def faulty(found):
    return {name for name, habits in found["by_rater"].items() if habits["contrary"] or habits["random"]}


@pytest.mark.parametrize("seed", range(5))
def test_one_reversed_rater_does_not_make_the_good_ones_look_random(seed):
    found = panel(seed, aki=honest, ben=honest, rev=backwards)
    assert faulty(found) == {"rev"}
    correlations = {name: habits["correlation"] for name, habits in found["by_rater"].items()}
    assert min(correlations["aki"], correlations["ben"], -correlations["rev"]) > 0.6
    assert found["alpha"]["motion"] < 0 < 0.6 < found["alpha_of_reliable"]["motion"]


def test_a_rater_who_clicks_at_random_is_named_and_honest_ones_never_are():
    named = [faulty(panel(seed, 80, aki=honest, ben=honest, dice=careless, rev=backwards)) for seed in range(20)]
    assert all({"rev"} <= names <= {"dice", "rev"} for names in named)
    assert sum("dice" in names for names in named) >= 19
    assert not any(faulty(panel(seed, 12, aki=honest, ben=honest, cho=honest)) for seed in range(20))


def test_with_no_majority_no_one_side_is_blamed():
    assert faulty(panel(0, aki=honest, rev=backwards)) == {"aki", "rev"}
    assert faulty(panel(0, aki=honest, ben=honest, rev=backwards, two=backwards)) == {"aki", "ben", "rev", "two"}
    assert faulty(panel(0, aki=honest, dice=careless)) == set()


def test_a_wide_disagreement_is_more_disputed_than_a_narrow_one_among_fewer():
    found = disputes(ratings(list("aabbbccd"), list("xyxyzxyx"), [4, 5, 1, 5, 1, 3, 3, 2]))
    assert found["clip"].tolist() == ["b", "a"]


def test_where_no_rater_is_reliable_their_disputes_are_still_listed():
    marks = np.tile([1, 2, 3, 4, 5], 4)
    rows = ratings(np.tile(np.arange(20), 2), np.repeat(["aki", "rev"], 20), np.concatenate([marks, 6 - marks]))
    assert faulty(found := rater_figures(rows)) == {"aki", "rev"}
    assert len(disputes(rows, found["by_rater"])) == (marks != 3).sum()


def test_an_imbalance_is_named():
    assert balance(pd.Series(list("aaaaaaabbc") + [""] * 9), "actions") == (
        {"a": 7, "b": 2, "c": 1},
        ["The actions are out of balance: a has 70%."],
    )
    assert balance(pd.Series(list("aaabb")), "actions")[1] == []


def test_a_rescaled_and_recoded_copy_in_another_split_is_found(drawn, tmp_path):
    def record(path, split):
        return RatedClip(str(path), "", "", file_digest(path), "", "", "", split, split == "test")

    (clip, _, image), (other, _, other_image) = drawn(1), drawn(2)
    write_video(tmp_path / "copy.mp4", [cv2.resize(frame, (96, 96)) for frame in read_frames(clip)], 8, crf=26)
    write_png(tmp_path / "copy.png", (0.9 * cv2.resize(read_image(image), (80, 80))).astype(np.uint8))
    prompts = [
        Prompt("", str(path), file_digest(path), split)
        for path, split in ((image, "train"), (other_image, "test"), (tmp_path / "copy.png", "test"))
    ]
    found = twins([record(clip, "train"), record(other, "test"), record(tmp_path / "copy.mp4", "test")], prompts)
    assert [(twin["file"], twin["twin"]) for twin in found] == [
        (str(tmp_path / "copy.mp4"), str(clip)),
        (str(tmp_path / "copy.png"), str(image)),
    ]
    assert twins([record(clip, "train"), record(tmp_path / "copy.mp4", "train")], []) == []
