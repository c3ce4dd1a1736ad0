import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from anialign.config.settings import Settings
from anialign.data.assembly import write_dataset
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables
from anialign.data.listing import list_clips
from anialign.data.records import read_clips, read_split_prompts
from anialign.data.splits import SPLITS, Placement, Row, assign_splits
from anialign.errors import UserError
from anialign.io.images import write_png


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    """Writes 0.png to 3.png beside the workspace, which is the working directory."""
    (tmp_path / "ws").mkdir()
    monkeypatch.chdir(tmp_path / "ws")
    for number in range(4):
        write_png(tmp_path / f"{number}.png", np.random.default_rng(number).integers(0, 255, (16, 16, 3), np.uint8))
    return [(tmp_path / f"{number}.png").read_bytes() for number in range(4)]


def test_last_images_are_copied_in_and_reach_the_dataset_and_other_rows_gain_no_field(pictures, drawn, sheet):
    drawn(1, "a.mp4"), drawn(2, "b.mp4")
    files = {
        "prompts": sheet("p.csv", "prompt,image,last_image", "turns,0.png,1.png", "turns,0.png,2.png", "rain,,"),
        "ratings": sheet("r.csv", "clip,image,Last Image,overall", "a.mp4,1.png,3.png,keep", "b.mp4,,,reject"),
    }
    add_tables({kind: checked_file(kind, path, Settings()) for kind, path in files.items()}, Settings())
    write_dataset(out := Path("out"), Collection.of_workspace(Settings()))

    found = [prompt for split in SPLITS for prompt in read_split_prompts(out, split)]
    rain, *turns = sorted(found, key=lambda prompt: (prompt.prompt, prompt.last_image))
    assert (rain.image_path, rain.last_image_path) == (None, None)
    assert [prompt.last_image_path.read_bytes() for prompt in turns] == pictures[1:3]
    clip = read_clips(out)[0]
    assert Path(clip.last_image).parent == Path("data/media")
    assert (Path(clip.last_image).read_bytes(), clip.split) == (pictures[3], turns[0].split)
    assert " ".join(json.loads((out / "clips.json").read_text())[1]) == (
        "clip prompt image content image_content source generator split held_out"
    )
    assert [listed.last_image for listed in list_clips([files["ratings"]], "", None)] == [
        files["ratings"].with_name("3.png"),
        None,
    ]


def test_a_last_image_is_checked_like_a_start_image(pictures, drawn, sheet):
    drawn(1, "a.mp4"), drawn(2, "b.mp4")
    rows = "a.mp4,mika,0.png,4", "a.mp4,ren,1.png,4", "b.mp4,mika,gone.png,4"
    table = checked_file("ratings", sheet("r.csv", "clip,rater,last_image,motion", *rows), Settings())
    other, missing = sorted(table.problems)
    assert (other.line, missing.line) == (3, 4)
    assert "another last_image on line 2" in other.cause
    assert "gone.png" in missing.cause


def test_a_misnamed_image_column_does_not_pass_for_text_to_video(pictures, sheet, settings):
    path = sheet("p.csv", "prompt,Start Frame", "turns,0.png")
    with pytest.raises(UserError, match="If `Start Frame` holds the start images"):
        checked_file("prompts", path, Settings())
    table = checked_file("prompts", path, settings('tables.columns={start_frame: ""}'))
    assert not table.problems
    assert "1 prompt with no start image (line 2)" in table.notes[0]


@pytest.mark.parametrize("seed", range(5))
def test_no_key_frame_lies_in_two_splits(seed):
    chance = random.Random(seed)
    rows = [Row("", image=str(chance.randrange(300)), last_image=str(chance.randrange(300))) for _ in range(80)]
    [placed] = assign_splits([rows], 0.3, 0.2)
    seen = {
        (frame, split) for row, (_, split) in zip(rows, placed, strict=True) for frame in (row.image, row.last_image)
    }
    assert len(seen) == len(dict(seen))
    assert {split for _, split in seen} == set(SPLITS)


@pytest.mark.parametrize(
    ("old", "change"),
    [
        ([Row("a", image="1"), Row("b", image="2")], {"last_image": "2"}),
        ([Row("a", prompt="rain"), Row("b", prompt="snow")], {"group": "weather"}),
    ],
)
def test_a_new_cell_cannot_move_a_row_to_another_split(old, change):
    earlier = {
        key: Placement(split, "") for row, split in zip(old, ("train", "test"), strict=True) for key in row.identities()
    }
    with pytest.raises(UserError, match="has been in test"):
        assign_splits([[replace(row, **change) for row in old]], 0.2, 0.1, earlier)
