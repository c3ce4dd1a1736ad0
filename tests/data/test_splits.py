from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anialign.data.splits import Row, assign_splits
from anialign.errors import UserError

names = st.sampled_from(["", "", *"abcdefgh"])
rows = st.lists(st.builds(Row, st.just(""), names, names, names, st.tuples(st.sampled_from("stuvwxyz"))), max_size=12)


def groups(count):
    return [Row("", group=str(number)) for number in range(count)]


@given(rows, rows)
def test_rows_that_share_a_group_an_image_or_a_clip_never_straddle_splits(ratings, prompts):
    placed = assign_splits([ratings, prompts], 0.2, 0.1)
    seen = {}
    for row, (_, split) in zip(ratings + prompts, placed[0] + placed[1], strict=True):
        for shared in (("group", row.group), ("image", row.image), ("clip", row.clips[0])):
            assert not shared[1] or seen.setdefault(shared, split) == split


def test_shares_come_out_as_set_and_new_rows_move_no_old_ones():
    [before], [after] = assign_splits([groups(100)], 0.2, 0.1), assign_splits([groups(2000)], 0.2, 0.1)
    assert after[:100] == before
    counts = Counter(split for _, split in after)
    assert (counts["test"], counts["validation"]) == (pytest.approx(400, rel=0.15), pytest.approx(200, rel=0.2))


@given(st.sets(st.text("abc", min_size=1), min_size=1, max_size=6))
def test_a_handful_of_sources_fills_train_then_test_then_validation(sources):
    [placed] = assign_splits([[Row("", group=name) for name in sources]], 0.2, 0.1)
    assert {split for _, split in placed} == set(["train", "test", "validation"][: len(sources)])


def test_a_stated_split_holds_for_its_whole_source_and_may_not_clash():
    stated = Row("a.csv, line 2", image="x", split="test")
    assert assign_splits([[stated], [Row("", image="x")]], 0.2, 0.1)[1][0][1] == "test"
    with pytest.raises(UserError, match=r"b.csv, line 9: .* a.csv, line 2"):
        assign_splits([[stated], [Row("b.csv, line 9", image="x", split="train")]], 0.2, 0.1)


def test_ratings_that_come_later_move_no_prompt():
    prompts = [Row("", image=str(number), prompt="runs") for number in range(100)]
    ratings = [Row("", group=f"shot {number}", image=str(number), clips=(f"c{number}",)) for number in range(100)]
    assert assign_splits([ratings, prompts], 0.2, 0.1)[1] == assign_splits([[], prompts], 0.2, 0.1)[1]


def test_a_prompt_without_an_image_is_one_source_in_every_table():
    ratings, votes = [Row("", group="7", prompt="runs", clips=("a",))], [Row("", prompt="runs", clips=("b", "c"))]
    rated, voted = assign_splits([ratings, votes], 0.2, 0.1)
    assert rated == voted


def test_stating_only_train_and_test_still_leaves_something_to_measure_drift_on():
    rows = [Row("", image=str(number), split="test" if number < 5 else "train") for number in range(10)]
    assert Counter(split for _, split in assign_splits([rows], 0.2, 0.1)[0]) == {"test": 5, "train": 4, "validation": 1}
