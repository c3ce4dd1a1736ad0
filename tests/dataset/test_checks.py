import pytest

from anialign.dataset.assembly import summarise, write_dataset
from anialign.dataset.checks import check_prompts, check_ratings, check_votes
from anialign.dataset.importing import copy_table
from anialign.dataset.records import read_clips, read_split_prompts, read_votes
from anialign.settings import Settings


@pytest.fixture
def table(drawn, tmp_path):
    drawn(1, "a.mp4"), drawn(2, "b.mp4")
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "a.mp4").read_bytes()[:2000])

    def write(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return tmp_path / "t.csv"

    return write


def assert_problems(checked, expected):
    assert [problem.line for problem in sorted(checked.problems)] == list(expected)
    for problem in checked.problems:
        assert expected[problem.line] in problem.cause


def test_every_bad_rating_is_listed_with_its_line_and_cause(table):
    path = table(
        "clip,rater,motion,image,prompt",
        "a.mp4,x,3",
        "a.mp4,y,7",
        "b.mp4,x,good",
        "./a.mp4,x,2",
        "gone.mp4,x,2",
        "cut.mp4,x,2",
        ",x,2",
        "b.mp4,y,nan",
        "b.mp4,z,2,,another {prompt}",
    )
    expected = {
        3: "motion is 7, but the scale is 1–5",
        4: "'good', which is not a number",
        5: "same rater on line 2",
        6: "gone.mp4: no such file",
        7: "cut short",
        8: "clip is empty",
        9: "not a number",
        10: "another prompt on line 4",
    }
    assert_problems(check_ratings(path, [1, 5]), expected)


def test_hundreds_of_bad_rows_are_all_listed(table):
    path = table("clip,rater,motion", *(f"a.mp4,{rater},9" for rater in range(300)))
    assert [problem.line for problem in sorted(check_ratings(path, [1, 5]).problems)] == list(range(2, 302))


def test_an_empty_cell_is_not_a_zero_and_a_comma_is_a_decimal_point(table):
    checked = check_ratings(table("clip;motion;appeal", "a.mp4;4,5;", "b.mp4;\uff11;5"), [1, 5])
    assert summarise(checked, [1, 5]) == {
        "clips": 2,
        "ratings": 2,
        "raters": 0,
        "groups": 0,
        "means": {"motion": 0.4375, "appeal": 1.0},
        "problems": [],
    }


def test_bad_prompts_are_listed(table):
    path = table("prompt,image", "runs,scene-1.png", "runs,scene-1.png", ",scene-1.png", "hops,a.mp4", "hops,")
    assert_problems(check_prompts(path), {3: "same as line 2", 4: "prompt is empty", 5: "image", 6: "image is empty"})


def test_bad_votes_are_listed(table):
    path = table(
        "left,right,rater,motion", "a.mp4,b.mp4,x,Left", "a.mp4,b.mp4,x,tie", "a.mp4,a.mp4,x,", "b.mp4,a.mp4,y,A"
    )
    assert_problems(check_votes(path), {3: "on line 2 too", 4: "the same clip", 5: "motion is 'a'"})


def test_votes_name_the_clips_that_they_were_about(table, tmp_path):
    votes = check_votes(table("left,right,motion,appeal", "a.mp4,b.mp4,right,", "b.mp4,a.mp4,tie,left"))
    write_dataset(tmp_path / "out", None, votes, None, Settings())
    names = [clip.clip[-5] for clip in read_clips(tmp_path / "out")]
    found = [(names[vote.left], names[vote.right], vote.outcome) for vote in read_votes(tmp_path / "out", "motion")]
    assert found == [("a", "b", -1), ("b", "a", 0)]


def test_a_table_of_clips_gives_each_prompt_once(table, tmp_path):
    prompts = check_prompts(table("clip,prompt,image", "a.mp4,runs,scene-1.png", "b.mp4,runs,scene-1.png"))
    write_dataset(tmp_path / "out", None, None, prompts, Settings())
    assert [prompt.prompt for prompt in read_split_prompts(tmp_path / "out", "train")] == ["runs"]


def test_a_copied_table_stands_without_its_original(table, tmp_path):
    original = check_ratings(table("clip;image;motion", "a.mp4;scene-1.png;4,5", "b.mp4;;2"), [1, 5])
    copy_table(original, tmp_path / "data" / "ratings.csv")
    (tmp_path / "a.mp4").unlink()
    copied = check_ratings(tmp_path / "data" / "ratings.csv", [1, 5])
    columns = ["clip_digest", "image_digest", "motion_value"]
    assert (copied.problems, copied.rows[columns].values.tolist()) == ([], original.rows[columns].values.tolist())
