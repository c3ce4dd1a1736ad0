"""What is made of columns that are not ours."""

import pandas as pd
import pytest

from anialign.config.dimensions import DIMENSIONS
from anialign.data.table import read_table, refuse_problems
from anialign.reports.scores import SIZES, write_scores


@pytest.fixture
def read(sheet, capsys):
    """Returns a table's rows, and what is said of it."""

    def read(*lines, key="clip", settings=None):
        table = read_table(sheet("t.csv", *lines), key, settings)
        refuse_problems(table)
        return table.rows, capsys.readouterr().err

    return read


def test_unknown_columns_are_named_with_their_likely_meaning_by_every_command(anialign, drawn, sheet):
    drawn(1, "a.mp4")
    path = sheet("t.csv", "clip,Start Image,character,text,,motion", "a.mp4,scene-1.png,Mika,she waves,good,4")
    for command in (["validate"], ["init", "ws", "--ratings"], ["dataset", "add", "--ratings"]):
        said = anialign(*command, path)
        assert "left out: `Start Image` (is it `image`?), `character`, `text` (is it `prompt`?), `column 5`." in said
        assert "tables.columns={Start Image: image}" in said


def test_the_headings_that_score_prints_are_dimensions_where_they_hold_ratings(read):
    rows, said = read("clip,image,text,image,character", "a.mp4,a.png,1,2,3", "b.mp4,b.png,,4,5")
    assert rows[["image", "text_consistency", "image_consistency", "character_consistency"]].values.tolist() == [
        ["a.png", "1", "2", "3"],
        ["b.png", "", "4", "5"],
    ]
    assert "`image` holds numbers, so it is read as image_consistency" in said
    rows, _ = read("left,right,image,text", "a.mp4,b.mp4,Tie,left", key="left")
    assert rows[["image", "image_consistency", "text_consistency"]].values.tolist() == [["", "tie", "left"]]


def test_a_column_can_be_left_out_on_purpose(read, settings):
    rows, said = read("clip,character", "a.mp4,3", settings=settings('tables.columns={character: ""}').tables)
    assert (rows["character_consistency"].tolist(), said) == ([""], "")


def test_our_own_tables_draw_no_remark(read, tmp_path):
    columns = ["clip", *DIMENSIONS, "reward", *SIZES, "error"]
    write_scores(pd.DataFrame([dict.fromkeys(columns, 1)]), tmp_path / "scores.csv")
    assert read(*(tmp_path / "scores.csv").read_text().splitlines())[1] == ""
    cut = "prompt,image,clip,action,episode,prompt_from,action_from,first_frame", "a,b.png,c.mp4,d,e,yours,model,0"
    assert read(*cut, key="prompt")[1] == ""


def test_ratings_in_a_table_of_prompts_are_said_to_be_left_out(anialign, drawn, sheet):
    drawn(1)
    said = anialign("init", "ws", "--prompts", sheet("t.csv", "prompt,image,motion", "runs,scene-1.png,4"))
    assert "read as prompts, which leaves out `motion`" in said
