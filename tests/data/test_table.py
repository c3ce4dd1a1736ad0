import csv
import io
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anialign.data.table import read_prompts, read_table
from anialign.errors import UserError

CLEAN = 'clip,prompt,text_consistency\na.mp4,"少女, 走る",4\nb.mp4,jumps,\n'


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv", "clip")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\u00a0"),
        "Ratings, week 3\n\n" + CLEAN + ",,\n\n",
        "sep=;\n Clip ;PROMPT;Text Consistency\na.mp4;少女, 走る;4\nb.mp4;jumps\n",
        "clip\tprompt\ttext-consistency\t\t\na.mp4\t少女, 走る\t4\t\t\nb.mp4\tjumps\t\t\t\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    table = read(tmp_path, content)
    rows = table.rows[["clip", "prompt", "text_consistency"]].values.tolist()
    assert (rows, table.problems) == ([["a.mp4", "少女, 走る", "4"], ["b.mp4", "jumps", ""]], [])


def test_lines_count_as_an_editor_shows_them(tmp_path):
    assert read(tmp_path, 'title\nclip,prompt\n\na,"two\nlines"\nb,x\n').rows.index.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("shift_jis"), "line 2: not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("video,motion\na,1\n", "no `clip` column"),
        ("clip,motion,Motion\na,1,2\n", "`motion` twice"),
        ('clip,prompt\na,"open\nb,x\n', "line 2: broken quoting"),
    ],
)
def test_an_unreadable_table_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_nothing_is_dropped_silently(tmp_path):
    problems = sorted(read(tmp_path, "clip,smoothnes\na,4,5\n").problems)
    assert [problem.line for problem in problems] == [1, 2]
    assert "Did you mean `smoothness`?" in problems[0].cause
    assert "3 cells" in problems[1].cause


def test_windows_paths_lead_to_the_same_file(tmp_path):
    assert read(tmp_path, CLEAN).locate(r".\clips\a.mp4") == tmp_path / "clips" / "a.mp4"


def test_a_prompt_list_keeps_its_commas_and_quotes(tmp_path):
    (tmp_path / "p.txt").write_text('she says "hi", then runs@@a.png\n\nno image\n')
    rows = read_prompts(tmp_path / "p.txt").rows
    assert rows[["prompt", "image"]].to_dict("index") == {
        1: {"prompt": 'she says "hi", then runs', "image": "a.png"},
        3: {"prompt": "no image", "image": ""},
    }


@given(st.lists(st.text("ab少 ,;\t|\"\n='"), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_prompts_survive_any_delimiter(tmp_path_factory, prompts, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("clip", "prompt"), *(("a.mp4", prompt) for prompt in prompts)])
    table = read(tmp_path_factory.mktemp("table"), text.getvalue())
    assert table.rows["prompt"].tolist() == [prompt.strip() for prompt in prompts]


@pytest.mark.parametrize("folder_form", ["NFC", "NFD"])
@pytest.mark.parametrize("table_form", ["NFC", "NFD"])
def test_a_name_finds_its_file_in_either_normal_form(tmp_path, folder_form, table_form):
    clip = tmp_path / normalize(folder_form, "ガール") / (normalize("NFD", "だんす") + normalize("NFC", "パン.mp4"))
    clip.parent.mkdir()
    clip.write_text("the clip")
    table = read(tmp_path, normalize(table_form, "clip\nガール/だんすパン.mp4\nガール/たんすパン.mp4\n"))
    there, missing = map(table.locate, table.rows["clip"])
    assert (there.read_text(), missing.exists()) == ("the clip", False)


@pytest.mark.parametrize("body", ["prompt,image\nruns,a.png", "runs@@a.png"])
def test_a_markdown_fence_is_no_row(sheet, body):
    assert read_prompts(sheet("p.txt", "```csv", body, "```")).rows["prompt"].tolist() == ["runs"]


def test_a_list_of_prompts_needs_no_quotes_around_its_commas(sheet):
    table = read_prompts(sheet("p.csv", "prompt", "runs, then; stops", '"waves, then bows"'))
    assert (table.rows["prompt"].tolist(), table.problems) == (["runs, then; stops", "waves, then bows"], [])


@pytest.mark.parametrize("character", [r"\u0000", r"\ud83d"])
def test_json_with_what_a_stored_table_cannot_hold_is_refused(sheet, character):
    with pytest.raises(UserError, match=r"p\.jsonl, line 2: .* not text"):
        read_prompts(sheet("p.jsonl", '{"prompt": "runs"}', f'{{"prompt": "waves{character}"}}'))
