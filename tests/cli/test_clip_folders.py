"""What a folder of clips stands for, and what the commands that read one may overwrite."""

import json
import shutil
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from made_clips import encode, numbered, numbers
from PIL import Image

from anialign.cli.clips import compare, score, validate
from anialign.config.settings import Settings
from anialign.data.importing import add_tables
from anialign.data.listing import list_clips
from anialign.data.pool import clips_to_rate
from anialign.data.takes import read_unrated_takes
from anialign.errors import BadMedia, UserError
from anialign.io.video import Video, read_frames

SMALL = ["reward.backbones=small"]
RELEASED_SCORES = (
    "clip,smoothness,motion,appeal,text_consistency,image_consistency,character_consistency,reward,frames,width,height,error\n"
    "a.mp4,0.900000,0.500000,0.400000,,,,0.600000,9,64,64,\n"
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame_folder(name, frames, pattern="ComfyUI_{:05}_.png"):
    Path(name).mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(Path(name, pattern.format(number)))
    return Path(name)


def test_frames_play_in_the_order_of_their_numbers_at_the_stated_rate():
    folder = frame_folder("take", numbered(12), "v2_{}.tga")
    assert (Video(folder).fps, numbers(read_frames(folder))) == (16, list(range(12)))
    (folder / "fps.txt").write_text("24000/1001\n")
    assert Video(folder).fps == pytest.approx(23.976, abs=0.001)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "3.png").unlink(), "2.png is followed by 4.png"),
        (lambda folder: Image.new("RGB", (9, 9)).save(folder / "3.png"), "3.png: it is 9×9, but 1.png is 128×64"),
        (lambda folder: (folder / "3.png").write_text("no"), "3.png: not an image"),
        (lambda folder: (folder / "fps.txt").write_text("fast"), "fps.txt: it holds no frame rate"),
        (lambda folder: [shutil.copy(folder / "1.png", folder / f"b{n}.png") for n in (1, 2)], "two runs of frames"),
    ],
)
def test_frames_that_make_no_clip_are_refused_with_the_cause(damage, cause):
    damage(folder := frame_folder("take", numbered(5), "{}.png"))
    with pytest.raises(BadMedia, match=cause):
        read_frames(folder)


def test_a_folder_stands_for_every_form_of_clip_and_names_what_it_leaves_out(drawn, capsys):
    frames = read_frames(drawn()[0])
    frame_folder("out/frames", frames)
    frame_folder("out/starts", [read_frames(drawn(number)[0])[0] for number in range(6)], "scene-{:04}.png")
    # Some savers put each take's first frame beside it, and takes of one prompt start alike.
    frame_folder("out/takes", frames[[0] * 6], "take_{:05}.png")
    for name in ("takes/take_00001.mp4", "a.MTS", "a.wmv"):
        encode(Path("out", name), frames, "wmv2" if name == "a.wmv" else "libx264")
    first, *rest = map(Image.fromarray, frames)
    for name in ("ComfyUI_00001_.png", "ComfyUI_00002_.png", "ComfyUI_00003_.webp"):
        first.save(f"out/{name}", save_all=True, append_images=rest, duration=125)
    Path("out/a.exr").touch()

    found = {listed.name.removeprefix("out/") for listed in list_clips([Path("out")], "", None)}
    animated = {"ComfyUI_00001_.png", "ComfyUI_00002_.png", "ComfyUI_00003_.webp"}
    assert found == {"frames", "takes/take_00001.mp4", "a.MTS", "a.wmv", *animated}
    said = capsys.readouterr().err
    for words in (
        "starts/scene-0006.png",
        "takes/take_00002.png",
        "a.exr",
        "out/frames: taken as the frames of one clip",
    ):
        assert words in said
    assert "ComfyUI_00004_.png" not in said
    with pytest.raises(UserError, match="there are no clips in it"):
        list_clips([Path("out/starts")], "", None)


def test_validate_reads_a_folder_of_frames_and_does_not_hide_a_dropped_column(capsys):
    frame_folder("take", numbered(5))
    Path("r.csv").write_text("clip,motion,mood\ntake,3,calm\n")
    validate(Path("r.csv"))
    printed = capsys.readouterr()
    assert "mood" in printed.err
    assert "No problems." not in printed.out
    validate(Path("r.csv"), as_json=True)
    assert "mood" in json.loads(capsys.readouterr().out)["notes"][0]


def test_clips_to_rate_find_their_prompts_whatever_system_spelled_their_names(drawn):
    clip, _, _ = drawn()
    Path("data").mkdir()
    # It is another scene's picture, so that only the name can match.
    shutil.copy(drawn(5)[2], "data/がっこう.png")
    Path("data/prompts.csv").write_text("prompt,image\nshe waves,がっこう.png\n")
    frame_folder(unicodedata.normalize("NFD", "takes/がっこう_2"), read_frames(clip))
    shutil.copy(clip, unicodedata.normalize("NFD", "takes/がっこう.mp4"))
    add_tables({}, Settings(), takes=read_unrated_takes(Path("takes"), "wan"))
    assert [row["prompt"] for row in clips_to_rate(Settings())] == ["she waves"] * 2


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        ("out", "ratings.csv", "clip,motion\na.mp4,4\n"),
        ("out", "rated.csv", RELEASED_SCORES.replace("0.500000", "4")),
        ("out", "noted.csv", RELEASED_SCORES.replace("error", "error,note")),
        ("out", "workflow.json", '{"nodes": []}'),
        ("html", "index.html", "<title>My page</title>"),
        ("compare", "report.html", "<title>My report</title>"),
        ("compare", "evaluation.json", '{"promoted": "gapo", "variants": {}, "measures": {}}'),
    ],
)
def test_a_users_file_is_refused_as_a_destination_before_any_scoring(option, name, content):
    Path(name).write_text(content)
    Path("clips.csv").write_text("clip,generator\na.mp4,old\nb.mp4,new\n")
    # Loading this reward would fail with another message.
    with pytest.raises(UserError, match=f"{name} is not .* so it is not overwritten"):
        if option == "compare":
            compare(Path("clips.csv"), Path(), reward="missing")
        else:
            score([Path("a.mp4")], reward="missing", **{option: Path(name)})
    assert Path(name).read_text() == content


def test_our_own_scores_are_replaced(drawn):
    folder = frame_folder("take", read_frames(drawn()[0]))
    Path("s.csv").write_text(RELEASED_SCORES)
    for out in ("s.csv", "s.json", "s.json"):
        score([folder], out=Path(out), html=Path("s.html"), assignments=SMALL)
    assert pd.read_csv("s.csv")[["clip", "frames"]].values.tolist() == [["take", 9]]


def test_compare_matches_names_across_systems_and_forms_and_replaces_its_own_report(drawn, load, capsys):
    clip, prompt, image = drawn()
    frame_folder(unicodedata.normalize("NFD", "new/がっこう"), read_frames(clip))
    Path(unicodedata.normalize("NFD", "new/がっこう/fps.txt")).write_text("8")
    Path("old").mkdir()
    for name in ("がっこう.mp4", "spare.mp4"):
        shutil.copy(clip, unicodedata.normalize("NFD", f"old/{name}"))
    Path("p.csv").write_text(f"clip,prompt,image\nがっこう.mp4,{prompt},{image.name}\n")
    for _ in range(2):
        compare(Path("p.csv"), Path("out"), [Path("old"), Path("new")], assignments=SMALL)
    assert load("out/evaluation.json")["variants"]["new"]["reward_gain"]["mean"] == 0
    assert "spare.mp4" in capsys.readouterr().err
