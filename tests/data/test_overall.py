import json
from pathlib import Path

import pytest

from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.answers import Answer, feedback_tables
from anialign.data.assembly import write_dataset
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables, rescale
from anialign.data.merging import merge_rows
from anialign.data.rating_words import rating
from anialign.data.records import Vote, read_ratings, read_votes
from anialign.data.splits import SPLITS
from anialign.data.table import Table
from anialign.errors import UserError

OUT = Path("out")


@pytest.fixture
def clips(drawn, tmp_path, monkeypatch):
    """Two clips lie in `data/` of the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for number, name in enumerate("ab"):
        drawn(number, f"data/{name}.mp4")


def test_words_are_the_ends_of_the_scale_however_they_are_typed():
    top = ["up", "Thumbs Up", ":thumbsup:", "YES", "\uff39", "Keep", "good!", "True", "👍🏽", "✔️", "OK"]
    bottom = ["Down", "thumbs-down", "No.", "REJECTED", "bad", "FALSE", "👎", "NG", "×"]
    assert [rating(cell, [0, 10]) for cell in top + bottom] == [10] * len(top) + [0] * len(bottom)
    assert [rating(cell, [0, 10]) for cell in ("7,5", "x", "maybe", "not good", "yes?", "")] == [7.5, *[None] * 5]


def test_overall_marks_and_votes_reach_the_dataset_and_a_reworded_sheet_adds_nothing(clips, sheet):
    stored = sheet("data/ratings.csv", "clip,Overall,motion", "a.mp4,👍,no", "b.mp4,down,")
    task = {"left": "a.mp4", "right": "b.mp4", "overall": [{"selected": "right"}], "annotator": 1}
    ratings = checked_file("ratings", stored, Settings())
    votes = checked_file("votes", sheet("data/export.json", json.dumps([task])), Settings())
    write_dataset(OUT, Collection(Settings(), [("ratings", ratings), ("votes", votes)]))
    assert [[mark.value for mark in read_ratings(OUT, name)] for name in ("overall", "motion")] == [[1, 0], [0]]
    assert read_votes(OUT, "overall") == [Vote(0, 1, -1)]

    rescale(ratings, [1, 5], [1, 10])
    old = ratings.rows[["clip", "overall"]]
    _, summary = merge_rows("ratings", old, old.assign(overall=["Yes", "no"]), ratings)
    assert summary == "0 rows added, 2 were there already."


def test_an_ambiguous_cell_is_refused_with_its_cause(clips, sheet):
    path = sheet("new.csv", "clip,overall,motion,appeal", "data/a.mp4,no,bad,yes", "data/b.mp4,1,OK,")
    table = checked_file("ratings", path, Settings())
    motion, overall = sorted(table.problems)
    assert "line 3: motion is 'OK', which beside `bad` may be the top of the scale or its middle" in str(motion)
    assert "line 3: overall is '1', which beside `no` may mean yes" in str(overall)
    assert "appeal has only `yes` and empty cells" in table.notes[0]


@pytest.mark.slow
def test_a_stored_overall_column_of_another_meaning_keeps_its_mapping_or_is_told_the_way_out(clips, sheet, settings):
    sheet("data/ratings.csv", "clip,motion,overall", "a.mp4,4,90")
    with pytest.raises(UserError, match=r"overall is 90, but the scale is 1–5.*rename it"):
        Collection.of_workspace(Settings())

    left_out = settings('tables.columns={overall: ""}')
    add_tables(
        {"ratings": checked_file("ratings", sheet("new.csv", "clip,motion", "data/b.mp4,2"), left_out)}, left_out
    )
    marks = checked_file("ratings", sheet("new.csv", "clip,overall", "data/b.mp4,2"), Settings())
    with pytest.raises(UserError, match="gives `overall` another meaning"):
        add_tables({"ratings": marks}, left_out)

    mapped = settings("tables.columns={overall: appeal}", "ratings.scale=[0,100]")
    write_dataset(OUT, Collection.of_workspace(mapped))
    assert [mark.value for mark in read_ratings(OUT, "appeal")] == [0.9]
    assert read_ratings(OUT, "overall") == []


def test_a_pick_is_an_overall_vote_only():
    pick = Answer("pick", "aki", "1", {"about": {"left": "a.mp4", "right": "b.mp4"}}, False)
    [(kind, table)] = feedback_tables([pick], Path("answers.jsonl"), [1, 5])
    assert (kind, table.rows.loc[1, "overall"]) == ("votes", "left")
    assert set(table.rows.loc[1, list(DIMENSIONS)]) == {""}


def checked(kind, rows):
    """Return a table as the checks leave it, for files that need not exist."""
    table = Table.of(Path(f"{kind}.csv"), rows)
    for name in ("image", "last_image") if kind == "prompts" else ("clip", "image", "last_image"):
        table.rows[f"{name}_path"] = table.rows[f"{name}_digest"] = table.rows[name]
    table.rows = table.rows.assign(**{f"{name}_value": 3.0 for name in (*DIMENSIONS, "overall")})
    return kind, table


@pytest.mark.parametrize(("sources", "each", "all_held"), [(5, 6, True), (4, 9, False), (29, 1, False)])
def test_a_dealt_test_split_is_held_out_only_where_it_is_large_or_holds_a_prompt(tmp_path, sources, each, all_held):
    def rows(images, count, **cells):
        return [
            {"clip": f"{image}-{n}", "image": image, "overall": "3", **cells} for image in images for n in range(count)
        ]

    def clips_of(*tables):
        return write_dataset(tmp_path, Collection(Settings(), list(tables)))[0]

    dealt = clips_of(checked("ratings", rows(map(str, range(200)), 1)))
    train, validation, test = ([clip.image for clip in dealt if clip.split == split] for split in SPLITS)
    others = train[0], validation[0]
    ratings = checked("ratings", rows(test[:sources], each) + rows(others, 1))
    prompts = checked("prompts", [{"prompt": "runs", "image": image} for image in (test[0], *others)])
    waiting = checked("clips", rows([test[1], *others], 40, overall=""))
    held = {clip.image for clip in clips_of(ratings, prompts, waiting) if clip.held_out}
    assert held == set(test[: sources if all_held else 1])


def test_a_stated_test_split_is_held_out_but_not_one_that_adding_wrote_down(clips, sheet, drawn):
    def held_out():
        found, _ = write_dataset(OUT, Collection.of_workspace(Settings()))
        return {Path(clip.clip).stem: clip.held_out for clip in found if clip.split == "test"}

    sheet("data/ratings.csv", "clip,overall", "a.mp4,up", "b.mp4,down")
    [(dealt, held)] = held_out().items()
    assert not held
    drawn(2, "data/c.mp4")
    stated = sheet("new.csv", "clip,overall,split", "data/c.mp4,up,test")
    add_tables({"ratings": checked_file("ratings", stated, Settings())}, Settings())
    assert held_out() == {dealt: False, "c": True}
