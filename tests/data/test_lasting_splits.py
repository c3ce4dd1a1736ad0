"""Tables in `data/` are edited by hand, and no row changes its split."""

import random
import shutil
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest

from anialign.config.settings import Settings
from anialign.data.records import read_split_prompts
from anialign.data.splits import SPLITS
from anialign.errors import UserError
from anialign.io.images import write_png

HEADER = "prompt,image,episode"


def write_prompts(rows, header=HEADER):
    """Each row is the number of its picture, and then its other cells."""
    for number, *_ in rows:
        if not (picture := Path(f"data/{number}.png")).exists():
            write_png(picture, np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8))
    lines = [",".join([f"prompt {number}", f"{number}.png", *cells]) for number, *cells in rows]
    Path("data/prompts.csv").write_text("\n".join([header, *lines]))


def splits():
    found = {split: read_split_prompts(Path("artifacts/dataset"), split) for split in SPLITS}
    return {int(Path(prompt.image).stem): split for split, prompts in found.items() for prompt in prompts}


@pytest.fixture
def validate(tmp_path, monkeypatch):
    """Writes the prompts, runs the stage in this process, and returns each picture's split."""
    from anialign.tasks import validate

    monkeypatch.chdir(tmp_path)
    # The stage then leaves its figures for a run to deliver, and does not start MLflow.
    monkeypatch.setenv("ANIALIGN_OWNER", "test")
    Path("data").mkdir()
    Path("data.dvc").write_text("outs: [{md5: none, path: data}]")

    def run(rows, header=HEADER, settings=None):
        write_prompts(rows, header)
        validate.run(settings or Settings())
        return splits()

    return run


@pytest.mark.parametrize("seed", range(2))
def test_no_row_moves_as_rows_are_added_anywhere_sorted_and_removed(validate, seed):
    rng, rows, seen = random.Random(seed), [], {}
    for step in range(6):
        for number in range(step**2, (step + 1) ** 2):
            episode = rng.choice(["", *(f"episode {earlier}" for earlier in range(step + 1))])
            rows.insert(rng.randint(0, len(rows)), (100 * seed + number, episode))
        if step % 2:
            rng.shuffle(rows)
        shown = rows[: len(rows) // 2] if step == 4 else rows
        placed = validate(shown)
        assert placed == {number: seen.setdefault(number, split) for number, split in placed.items()}
        assert len({(episode, placed[number]) for number, episode in shown if episode}) == len(
            {episode for _, episode in shown if episode}
        )
    assert set(seen.values()) == set(SPLITS)


def test_a_row_that_joins_two_splits_is_refused_until_each_row_says_where_it_goes(validate):
    rows = [(number, f"episode {number}") for number in range(3)]
    numbers = {split: number for number, split in validate(rows).items()}
    train, test = numbers["train"], numbers["test"]
    with pytest.raises(UserError, match=r"it has been in (train|test), but it now shares a source.*line 5"):
        validate([*rows, (train, f"episode {test}")])
    header = f"{HEADER},split"
    with pytest.raises(UserError, match=rf"line {train + 2}: it has been in train, .*line 5, which is test"):
        validate([*rows, (9, f"episode {train}", "test")], header)
    moved = [(*row, "test" if row[0] == train else "") for row in rows]
    assert validate([*moved, (9, f"episode {train}")], header)[9] == "test"


def test_a_source_that_training_lent_stays_lent_and_an_emptied_column_deals_again(validate):
    header, rows = f"{HEADER},split", [(number, "", "train") for number in range(30)]
    before = validate(rows[:2], header)
    assert sorted(before.values()) == ["train", "validation"]
    assert validate(rows, header) == dict.fromkeys(range(30), "train") | before
    assert set(validate([(number, "", "") for number in range(30)], header).values()) == set(SPLITS)


def test_a_retouched_picture_keeps_its_split(validate):
    rows = [(number, "") for number in range(12)]
    before = validate(rows)
    for number, _ in rows:
        write_png(Path(f"data/{number}.png"), np.full((16, 16, 3), number, np.uint8))
    assert validate(rows) == before


def test_an_episode_in_two_normal_forms_is_one_source_unless_rows_would_move(validate):
    placed = validate([(number, normalize(("NFC", "NFD")[number % 2], f"だい{number // 2}")) for number in range(20)])
    assert [placed[number] for number in range(0, 20, 2)] == [placed[number] for number in range(1, 20, 2)]
    rows = [(20, normalize("NFC", "ばん"), "train"), (21, normalize("NFD", "ばん"), "test")]
    assert validate([*rows, (22, "", "validation")], f"{HEADER},split") == {20: "train", 21: "test", 22: "validation"}


def test_a_new_version_of_the_data_holds_the_splits_of_the_last_dataset(validate, anialign):
    from anialign.flows.preparation import prepare_run

    Path("data.dvc").unlink()
    anialign("init", ".")
    rows = [(number, f"episode {number}") for number in range(6)]
    before = validate(rows)
    rows += [(number, f"episode {number % 6}") for number in range(6, 24)]
    write_prompts(rows)
    prepare_run(Settings())
    versioned = Path("data/splits.json").read_bytes()
    shutil.rmtree("artifacts")
    assert validate(rows) == {number: before[number % 6] for number in range(24)}
    assert Path("data/splits.json").read_bytes() == versioned


def test_dvc_alone_keeps_the_splits_of_a_dataset_with_no_record_and_a_copy_of_the_data_agrees(
    anialign, shell, tmp_path, monkeypatch
):
    from anialign.data.collection import Collection

    anialign("init", "ws")
    rows = [(number, f"episode {number}") for number in range(6)]
    write_prompts(rows)
    # What a workspace holds that was validated before splits were recorded. No hash would deal them like this.
    before = dict(zip(range(6), SPLITS * 2, strict=True))
    dataset = Path("artifacts/dataset")
    prompts = Collection.of_workspace(Settings()).rows("prompts")
    for split in SPLITS:
        rows_of_split = prompts[[before[number] == split for number in range(6)]]
        rows_of_split = rows_of_split.assign(
            image=rows_of_split["image_path"], content=rows_of_split["image_digest"], split=split
        )
        (dataset / "prompts").mkdir(parents=True, exist_ok=True)
        rows_of_split[["prompt", "image", "content", "split"]].to_json(
            dataset / f"prompts/{split}.json", orient="records"
        )
    Path("reports").mkdir()
    for name in ("validation.html", "validation.json", "clip_ratings.csv"):
        Path("reports", name).write_text("{}")
    shell("dvc", "commit", "--force", "validate")

    write_prompts([*((number, f"episode {number % 6}") for number in range(6, 24)), *rows])
    shell("dvc", "repro", "--single-item", "validate")
    expected = {number: before[number % 6] for number in range(24)}
    assert splits() == expected

    shutil.copytree("data", tmp_path / "clone/data")
    monkeypatch.chdir(tmp_path / "clone")
    cloned = Collection.of_workspace(Settings()).rows("prompts")
    assert {int(Path(row.image).stem): row.split for row in cloned.itertuples()} == expected
