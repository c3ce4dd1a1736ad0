"""Follows docs/walk-through.md in a simulated studio. `pytest -s -m slow` prints the output that the page quotes."""

import re
from pathlib import Path

import pandas as pd
import pytest
from comfyui_files import wan_graph, write_take
from safetensors.numpy import load_file

from anialign import Condition, Generator
from anialign.demo.drawing import start_image
from anialign.demo.scene import FRAMES, SIZE, Scene
from anialign.demo.truth import true_quality
from anialign.io.images import write_png
from anialign.io.video import read_frames

PAGE = Path(__file__).parents[1] / "docs/walk-through.md"
STUDIO_MODEL, TINY_MODEL = "generator.model=wan2.2-5b", "generator.model=cel-tiny --set ratings.simulated=true"
SHOTS, SORTED_SHOTS, TAKES, NEW_SHOT = 120, 30, 4, 200


def key_frame(studio, number):
    scene, image = Scene.numbered(number), studio / f"key-frames/scene-{number:04}.png"
    write_png(image, start_image(scene))
    return Condition(scene.prompt, image)


@pytest.fixture
def studio(tmp_path):
    """Key frames with prompts, and cel-tiny's takes. The truly best take of each old shot is kept."""
    (tmp_path / "key-frames").mkdir()
    shots = [key_frame(tmp_path, number) for number in range(SHOTS)]
    rows = [{"prompt": shot.prompt, "image": f"key-frames/{Path(shot.image).name}"} for shot in shots]
    pd.DataFrame(rows).to_csv(tmp_path / "prompts.csv", index=False)
    generator = Generator("cel-tiny")
    for number, shot in enumerate([*shots[:SORTED_SHOTS], key_frame(tmp_path, NEW_SHOT)]):
        counters = range(TAKES * number + 1, TAKES * (number + 1) + 1)
        takes = generator.sample([shot] * TAKES, seeds=counters)
        best = max(takes, key=lambda take: true_quality(take.frames, shot.prompt, Path(shot.image)))
        for counter, take in zip(counters, takes, strict=True):
            folder = "new" if number == SORTED_SHOTS else "keep" if take is best else "reject"
            write_take(tmp_path / folder / f"ComfyUI_{counter:05}_.mp4", take.frames, wan_graph(shot.prompt))
    return tmp_path


@pytest.mark.slow
def test_sorted_takes_lead_to_a_ranking_a_champion_a_clip_and_a_lora(studio, shell):
    workspace, said = studio / "ws", ""
    for block in re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        commands = "exec 2>&1\n" + block.replace(STUDIO_MODEL, TINY_MODEL)
        output = shell("bash", "-ec", commands, cwd=workspace if workspace.exists() else studio).stdout
        print(f"$ {block}{output}", flush=True)
        said += output

    assert f"{SORTED_SHOTS * TAKES} takes had the prompt in ComfyUI's metadata" in said
    assert all(take.name in (workspace / "ranked.html").read_text() for take in (studio / "new").iterdir())
    assert "with models:/anime-generator/1" in said
    assert read_frames(workspace / "tuned.mp4").shape == (FRAMES, SIZE, SIZE, 3)
    (lora,) = (workspace / "lora").glob("*.safetensors")
    assert all(tensor.any() for tensor in load_file(lora).values())
