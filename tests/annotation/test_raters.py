"""A lead sees how each rater is doing, and can remove one."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from anialign import workspace
from anialign.cli import app
from anialign.config.settings import Settings
from anialign.data.answers import Answer, AnswerLog, standing_answers
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables
from anialign.errors import UserError

CLIPS = ("wan_bird2.mp4", "veo_bird2.mp4", "hy_bird2.mp4")


def dataset(*arguments):
    return CliRunner().invoke(app, ["dataset", *arguments], catch_exceptions=False).stdout


def log():
    return AnswerLog(workspace.answer_log(), workspace.ANSWERS)


@pytest.fixture(autouse=True)
def in_a_workspace(studio):
    workspace.GRAPH.write_text("anialign stage")


@pytest.fixture
def judged():
    """These made-up judgements have Ren in the imported tables and on the page, and Mika on the page only."""
    workspace.CLIPS.write_text("clip\n" + "\n".join((*CLIPS, "fp_bird2.mp4")))
    # Three clips in four dimensions are enough marks to have an agreement.
    rated = ("smoothness", "motion", "appeal", "text_consistency")
    rows = [f"{clip},Ren{f',{mark}' * len(rated)}\n" for clip, mark in zip(CLIPS, (1, 3, 5), strict=True)]
    workspace.RATINGS.write_text(f"clip,rater,{','.join(rated)}\n" + "".join(rows))
    workspace.VOTES.write_text(f"left,right,rater,overall\n{CLIPS[0]},{CLIPS[1]},Ren,left\n")
    ratings = [
        Answer("rate", "Mika", clip, {"about": {"clip": clip}, "scores": dict.fromkeys(rated, score)}, False, time)
        for clip, score, time in zip(CLIPS, (0.25, 0.5, 0.75), (100, 108, 120), strict=True)
    ]
    duel = {"about": {"left": CLIPS[1], "right": CLIPS[0]}, "duel": {"outcome": -1}}
    study = {"duel": {"left": "a", "right": "b", "outcome": 1}}
    others = Answer("duel", "Mika", "d", duel, False, 5000), Answer("rate", "Mika", "s", {}, False, 5001)
    log().add([*ratings, *others, Answer("compare", "Ren", "c", study, False)])
    log().synchronised()


def counting():
    collection = Collection.of_workspace(Settings())
    rows = [name for kind in ("ratings", "votes") for name in collection.rows(kind)["rater"]]
    return rows.count("Ren"), sum(answer.rater == "Ren" for answer in standing_answers(workspace.ANSWERS))


def test_the_list_has_each_raters_progress_speed_and_agreement(judged):
    mika, ren = json.loads(dataset("raters", "--json"))
    assert (mika["answers"], mika["skipped"], mika["seconds"]) == ({"rate": 3, "duel": 1}, 1, {"rate": 10})
    assert (ren["answers"], ren["imported"], ren["left_to_rate"]) == ({"compare": 1}, 4, 1)
    assert (mika["correlation"], mika["same_votes"]) == (pytest.approx(1), None)
    row = dataset("raters").splitlines()[1]
    assert (row.startswith("Mika"), "3 (10.0 s)" in row, row.split()[-2:]) == (True, True, ["+1.00", "–"])


def test_agreement_in_votes_is_given_from_ten_shared_pairs_on(judged):
    def share(pair, outcome):
        for name, vote in (("Mika", 1), ("Ren", outcome)):
            duel = {"left": f"x{pair}", "right": f"y{pair}", "outcome": vote}
            log().add([Answer("compare", name, f"pair {pair}", {"duel": duel}, False)])

    # They also agree on one pair already, which Mika saw on the page with its sides swapped.
    for pair in range(8):
        share(pair, 1 if pair > 1 else -1)
    assert [rater["same_votes"] for rater in json.loads(dataset("raters", "--json"))] == [None, None]
    share(8, 1)
    assert [row.split()[-1] for row in dataset("raters").splitlines()[1:3]] == ["80%", "80%"]


def test_a_removal_covers_imported_rows_outlives_an_import_and_a_checkout_and_can_be_undone(judged):
    earlier = workspace.ANSWERS.read_bytes()
    assert counting() == (4, 1)
    assert "1 answer and 4 imported rows" in dataset("remove", "--rater", "ren")
    assert counting() == (0, 0)
    Path("more.csv").write_text(f"clip,rater,motion\ndata/{CLIPS[0]},Aoi,2\n")
    add_tables({"ratings": checked_file("ratings", Path("more.csv"), Settings())}, Settings())
    workspace.ANSWERS.write_bytes(earlier)
    assert [rater["flags"] for rater in json.loads(dataset("raters", "--json"))] == [[], [], ["removed"]]
    assert counting() == (0, 0)
    dataset("restore", "--rater", "Ren")
    assert counting() == (4, 1)
    with pytest.raises(UserError, match="no rater is called 'Rem'"):
        dataset("remove", "--rater", "Rem")


def test_lines_deleted_from_the_copy_come_back_with_a_word_on_how_to_remove_them(judged, capsys):
    assert "Put back" not in capsys.readouterr().err
    lines = workspace.ANSWERS.read_text().splitlines(keepends=True)
    workspace.ANSWERS.write_text("".join(line for line in lines if "Mika" not in line))
    log().synchronised()
    said = capsys.readouterr().err
    assert ("5 answers" in said, "dataset remove --rater" in said) == (True, True)


def test_a_pick_and_a_duel_on_one_pair_are_one_vote():
    about = {"left": CLIPS[0], "right": CLIPS[1]}
    given = (("pick", 1), ("duel", -1))
    log().add(Answer(mode, "Mika", mode, {"about": about, "duel": {"outcome": won}}, True) for mode, won in given)
    log().synchronised()
    assert Collection.of_workspace(Settings()).rows("votes")["overall"].tolist() == ["right"]


@pytest.mark.slow
def test_a_removed_rater_is_told_and_their_clips_go_to_others_without_a_restart(rater):
    mika = rater(mode="Pick")
    mika.keys("1", "2")
    dataset("remove", "--rater", "Mika")
    expect(rater("Ren", mode="Pick").page.locator("#count")).to_have_text("0 done, 2 left")
    mika.keys("1", "2")
    expect(mika.message).to_contain_text("removed this name")
