from pathlib import Path

import numpy as np
import pytest
from comfyui_files import node, wan_graph, write_take

from anialign.config.settings import Settings
from anialign.data.assembly import write_dataset
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables
from anialign.data.takes import read_takes, read_unrated_takes
from anialign.demo.animation import Faults, animate
from anialign.demo.scene import Scene
from anialign.io.images import read_image, write_png
from anialign.io.video import read_frames

BOTH = "start_image", "end_image"


def frames(scene, weak_motion=0.0):
    return animate(Scene.numbered(scene), Faults(weak_motion=weak_motion))


@pytest.fixture
def take(tmp_path, monkeypatch):
    """Writes a take under ComfyUI's next name, in a folder beside the workspace, which is the working directory."""
    (tmp_path / "ws").mkdir()
    monkeypatch.chdir(tmp_path / "ws")

    def write(folder, scene, graph, end=None):
        number = len(list(tmp_path.glob("*/*.mp4"))) + 1
        shown = frames(scene, number / 20)
        shown = shown if end is None else np.concatenate([shown, frames(end)[:1]])
        return write_take(tmp_path / folder / f"ComfyUI_{number:05}_.mp4", shown, graph)

    return write


def add(*folders, **tables):
    takes = read_takes(*(Path("..", name) if name in folders else None for name in ("keep", "reject")))
    takes += read_unrated_takes(Path("../new"), "wan") if "new" in folders else []
    checked = {kind: checked_file(kind, path, Settings()) for kind, path in tables.items()}
    return "\n".join(add_tables(checked, Settings(), takes=takes))


def dataset():
    """Return the clips by the numbers in their names, and the prompts by their text."""
    clips, prompts = write_dataset(Path("out"), Collection.of_workspace(Settings()))
    assert len(prompts) == len({prompt.prompt for prompt in prompts})
    return {int(Path(clip.clip).name[8:13]): clip for clip in clips}, {prompt.prompt: prompt for prompt in prompts}


def test_sorted_takes_alone_give_marks_and_prompts(take):
    kept = take("keep", 1, wan_graph("waves"))
    take("reject", 1, wan_graph("waves"))
    bowing = take("reject", 1, wan_graph("bows"))
    take("keep", 2, wan_graph("rain", ()))
    take("reject", 3, wan_graph("rain", ()))
    unclear = take("reject", 4, wan_graph(("llm", 0)) | {"llm": node("TextGenerate")})
    said = add("keep", "reject")
    assert "6 new takes in 3 shots" in said
    assert "5 takes had the prompt in ComfyUI's metadata" in said
    assert "by a TextGenerate node): ../reject/ComfyUI_00006_.mp4" in said

    unclear.with_suffix(".txt").write_text("sleeps")
    take("keep", 1, wan_graph("waves"))
    assert "data/prompts.csv: 1 row added, 1 was there already" in add("keep", "reject")
    clips, prompts = dataset()
    assert " ".join(clips[number].prompt for number in range(1, 8)) == "waves waves bows rain rain sleeps waves"
    assert set(prompts) == {"waves", "bows", "rain", "sleeps"}
    assert (prompts["waves"].image, prompts["bows"].image) == (clips[1].image, clips[3].image)
    for text, clip in (("waves", kept), ("bows", bowing)):
        assert np.array_equal(read_image(prompts[text].image_path), read_frames(clip)[0])
    assert (prompts["rain"].image, clips[4].image, clips[4].source) == ("", "", clips[5].source)
    assert all(clip.split == prompts[clip.prompt].split for clip in clips.values())


def test_clips_to_rate_are_matched_by_first_frame_and_never_by_comfyuis_counter(take, tmp_path, sheet, stored):
    for scene, name in ((1, "ComfyUI_00002_.png"), (2, "ComfyUI_00001_.png"), (3, "end.png")):
        write_png(tmp_path / name, frames(scene)[0])
    rows = "waves,ComfyUI_00002_.png,,waving,train", "turns,ComfyUI_00001_.png,end.png,turning,test"
    take("new", 1, {})
    take("new", 2, wan_graph("turns slowly", BOTH))
    take("new", 3, wan_graph("runs"))
    take("new", 4, wan_graph("jumps"))
    said = add("new", prompts=sheet("p.csv", "prompt,image,last_image,action,split", *rows))
    assert "3 of a known start image, 0 of earlier clips, 1 new" in said
    assert "started like no other clip: ../new/ComfyUI_00004_.mp4" in said

    clips, prompts = dataset()
    assert [clips[number].prompt for number in range(1, 5)] == ["waves", "turns slowly", "runs", "jumps"]
    assert (clips[1].image, clips[2].image) == (prompts["waves"].image, prompts["turns"].image)
    assert clips[2].last_image == clips[3].image == prompts["turns"].last_image
    assert clips[3].held_out
    assert set(prompts) == {"waves", "turns"}
    assert stored("clips")[0]["action"] == "waving"


@pytest.mark.slow
def test_in_betweens_that_share_a_key_frame_share_a_split_and_none_joins_two_splits(take, stored):
    take("keep", 1, wan_graph("first", BOTH), end=2)
    take("reject", 1, wan_graph("first", BOTH), end=2)
    take("keep", 2, wan_graph("second", BOTH), end=3)
    take("keep", 5, wan_graph("apart"))
    assert "2 prompts for in-betweening" in add("keep", "reject")
    clips, prompts = dataset()
    assert prompts["first"].last_image == prompts["second"].image
    assert clips[1].source == clips[2].source == clips[3].source
    assert clips[1].split != clips[4].split

    take("keep", 3, wan_graph("third"))
    take("keep", 5, wan_graph("bridge", BOTH), end=1)
    assert "key frames lie in two splits: ../keep/ComfyUI_00006_.mp4" in add("keep")
    later, prompts = dataset()
    assert (later[5].source, "bridge" in prompts) == (later[1].source, False)
    assert all(later[number].split == clip.split for number, clip in clips.items())


@pytest.mark.slow
def test_the_users_prompts_bring_the_real_start_image_and_takes_then_add_no_prompts(take, tmp_path, sheet):
    take("keep", 1, wan_graph("waves"))
    add("keep")
    write_png(tmp_path / "key.png", frames(1)[0])
    add(prompts=sheet("p.csv", "prompt,image", "bows,key.png"))
    take("keep", 2, wan_graph("runs"))
    assert "holds your own prompts" in add("keep")
    clips, prompts = dataset()
    assert (set(prompts), clips[1].prompt) == ({"waves", "bows"}, "waves")
    assert clips[1].image == prompts["waves"].image == prompts["bows"].image
