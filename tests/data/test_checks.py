import pytest

from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.weaknesses import summarise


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
        "b.mp4,x,fair",
        "./a.mp4,x,2",
        "gone.mp4,x,2",
        "cut.mp4,x,2",
        ",x,2",
        "b.mp4,y,nan",
        "b.mp4,z,2,,another {prompt}",
    )
    expected = {
        3: "motion is 7, but the scale is 1–5",
        4: "'fair', which is not a number",
        5: "same rater on line 2",
        6: "gone.mp4: no such file",
        7: "cut short",
        8: "clip is empty",
        9: "not a number",
        10: "another prompt on line 4",
    }
    assert_problems(checked_file("ratings", path, Settings()), expected)


def test_hundreds_of_bad_rows_are_all_listed(table):
    path = table("clip,rater,motion", *(f"a.mp4,{rater},9" for rater in range(300)))
    assert [problem.line for problem in sorted(checked_file("ratings", path, Settings()).problems)] == list(
        range(2, 302)
    )


def test_an_empty_cell_is_not_a_zero_and_a_comma_is_a_decimal_point(table):
    checked = checked_file("ratings", table("clip;motion;appeal", "a.mp4;4,5;", "b.mp4;\uff11;5"), Settings())
    assert summarise(checked, [1, 5]) == {
        "clips": 2,
        "ratings": 2,
        "raters": 0,
        "groups": 0,
        "means": {"motion": 0.4375, "appeal": 1.0},
        "alpha": {"motion": None, "appeal": None},
        "alpha_interval": {"motion": None, "appeal": None},
        "by_rater": {},
        "weaknesses": [],
        "problems": [],
    }


def test_bad_prompts_are_listed(table):
    path = table("prompt,image", "runs,scene-1.png", "runs,scene-1.png", ",scene-1.png", "hops,a.mp4", "hops,")
    checked = checked_file("prompts", path, Settings())
    assert_problems(checked, {3: "same as line 2", 4: "prompt is empty", 5: "image"})
    assert "1 prompt with no start image (line 6)" in checked.notes[0]


def test_bad_votes_are_listed(table):
    path = table(
        "left,right,rater,motion", "a.mp4,b.mp4,x,Left", "a.mp4,b.mp4,x,tie", "a.mp4,a.mp4,x,", "b.mp4,a.mp4,y,A"
    )
    assert_problems(
        checked_file("votes", path, Settings()), {3: "on line 2 too", 4: "the same clip", 5: "motion is 'a'"}
    )
