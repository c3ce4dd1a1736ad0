"""The demo's `data/` has drawn clips with simulated ratings, and prompts with start images. Its bytes never vary."""

import csv
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import start_image
from anialign.demo.raters import BIASES, simulate_ratings
from anialign.demo.scene import FPS, Scene
from anialign.errors import UserError
from anialign.io.files import atomic_write, write_text
from anialign.io.images import write_png
from anialign.io.video import write_video

DEMO_SETTINGS: dict[str, Any] = {
    "ratings": {"simulated": True},
    "objectives": {"dpo": True, "sft": True},
    "evaluate": {"truth": "anialign.demo.truth:true_quality"},
}
RATED_SCENES = {"train": 56, "test": 14}
CLIPS_PER_SCENE = 4
PROMPTS = {"validation": 32, "test": 64, "train": 64}
NOTICE = "SIMULATED.md"


def holds_demo_data(folder: Path) -> bool:
    """Return whether a folder holds the demo's data, or False if it is empty. Raise if it holds anything else."""
    if (folder / NOTICE).is_file():
        return True
    if folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"{folder} holds data that is not the demo's. Give the demo a folder of its own.")
    return False


def write_demo_data(
    folder: Path, rated_scenes: Mapping[str, int] = RATED_SCENES, prompts: Mapping[str, int] = PROMPTS
) -> None:
    """Write the demo's `data/` folder. `rated_scenes` and `prompts` give the count for each split."""
    scenes = _distinct_scenes()
    with atomic_write(folder) as partial:
        (partial / "images").mkdir(parents=True)
        rated = [(next(scenes), split) for split, count in rated_scenes.items() for _ in range(count)]
        write_csv(partial / "ratings.csv", [row for scene in rated for row in _rated_clips(partial, *scene)])
        rows = [_prompt(partial, next(scenes), split) for split, count in prompts.items() for _ in range(count)]
        write_csv(partial / "prompts.csv", rows)
        write_text(partial / NOTICE, "anialign drew these clips, and simulated their ratings. No person rated them.\n")


def _distinct_scenes() -> Iterator[int]:
    """Yield the numbers of scenes whose start images all differ."""
    drawn = set()
    for number in itertools.count():
        if (picture := replace(Scene.numbered(number), action="")) not in drawn:
            drawn.add(picture)
            yield number


def _prompt(folder: Path, number: int, split: str) -> dict[str, str]:
    scene, image = Scene.numbered(number), f"images/scene-{number:04}.png"
    write_png(folder / image, start_image(scene))
    return {"prompt": scene.prompt, "image": image, "split": split}


def _rated_clips(folder: Path, number: int, split: str) -> Iterator[dict[str, object]]:
    scene, prompt, rng = Scene.numbered(number), _prompt(folder, number, split), random.Random(f"ratings {number}")
    for take in range(CLIPS_PER_SCENE):
        faults, clip = Faults.draw(scene, rng), f"clips/scene-{number:04}-{take}.mp4"
        blur = rng.random() if rng.random() < 0.6 else 0
        write_video(folder / clip, _blurred(animate(scene, faults), blur), FPS)
        for rater in BIASES:
            ratings = simulate_ratings(faults, blur, rater, rng)
            yield {"clip": clip, **prompt, "group": f"scene-{number}", "generator": "drawn", "rater": rater, **ratings}


def _blurred(frames: np.ndarray, grade: float) -> np.ndarray:
    """Return blurred frames. Generated clips are softer than drawn ones, and a reward must be trained on that."""
    return np.stack([cv2.GaussianBlur(frame, (7, 7), 0.3 + grade) for frame in frames]) if grade else frames


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
