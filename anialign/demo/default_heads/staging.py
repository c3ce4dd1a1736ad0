"""Clean clips are staged from sprite animations and painted backgrounds, or taken from the drawn world."""

import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageSequence

from anialign.demo.animation import Faults, animate
from anialign.demo.scene import FPS, Scene
from anialign.demo.sprites.art import read_characters
from anialign.errors import UserError
from anialign.io.images import read_image, write_png
from anialign.io.video import write_video
from anialign.models.rewards.anime.copies import Subject

SIZES = ((480, 272), (360, 360), (432, 288))
SECONDS = 2
# In the other clips the camera pans, so that no head learns that it never may.
STATIC_SHARE = 0.74
ACTIONS = {
    "attack": "attacks",
    "run": "runs",
    "walk": "walks",
    "roll": "rolls",
    "jump": "jumps",
    "guard": "raises a guard",
    "idle": "stands and sways",
    "breathing": "stands and breathes",
}
TRAVELLING = ("run", "walk", "roll")


@dataclass(frozen=True)
class Sprite:
    who: str
    action: str
    cels: list[np.ndarray]
    """These are RGBA, and of one size."""


def stage_clips(duelyst: Path, sprites: Path, folder: Path, count: int) -> list[Subject]:
    """Write the clips and their start images into a folder. Every sixth is from the drawn world."""
    casts, backgrounds = (_duelyst(duelyst), _superpowers(sprites)), sorted(sprites.glob("backgrounds/*.png"))
    subjects = []
    for number in range(count):
        rng, clip, image = np.random.default_rng(number), folder / f"{number}.mp4", folder / f"{number}.png"
        if number % 6 == 5:
            frames, fps, prompt = animate(Scene.numbered(number), Faults()), FPS, Scene.numbered(number).prompt
        else:
            cast, fps = casts[number % 2], int(rng.choice([8, 12]))
            actors = [cast[index] for index in rng.choice(len(cast), 1 + (rng.random() < 0.3))]
            painting = read_image(backgrounds[rng.integers(len(backgrounds))])
            frames = _staged(actors, painting, SECONDS * fps + 1, number >= STATIC_SHARE * count, rng)
            prompt = " and ".join(f"{actor.who} {ACTIONS[actor.action]}" for actor in actors)
        write_video(clip, frames, fps, crf=18)
        write_png(image, frames[0])
        subjects.append(Subject(clip, prompt, image, str(number)))
    return subjects


def _staged(actors: list[Sprite], painting: np.ndarray, count: int, pans: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the actors in front of a part of the painting, from a long shot to a close one."""
    (width, height), zoom = SIZES[rng.integers(len(SIZES))], rng.uniform(0.8, 1.3)
    scaled = Image.fromarray(painting).resize((round(640 * zoom), round(480 * zoom)))
    left, top = rng.integers(scaled.width - width), rng.integers(scaled.height - height) // 2
    farthest = 0 if 2 * left > scaled.width - width else scaled.width - width
    lefts = np.linspace(left, farthest if pans else left, count).round().astype(int)
    frames = [scaled.crop((place, int(top), place + width, int(top) + height)) for place in lefts]
    for actor in actors:
        scale, facing = rng.uniform(0.25, 0.85) * height / len(actor.cels[0]), rng.choice([-1, 1])
        travel = facing * rng.uniform(0.1, 0.35) * width * (actor.action in TRAVELLING)
        x, y = rng.uniform(0.3, 0.7) * width - travel / 2, rng.uniform(0.5, 0.6) * height
        for index, frame in enumerate(frames):
            drawing = np.ascontiguousarray(actor.cels[index % len(actor.cels)][:, ::facing])
            cel = Image.fromarray(cv2.resize(drawing, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST))
            frame.paste(cel, (round(x + travel * index / count - cel.width / 2), round(y - cel.height / 2)), cel)
    # Generated clips are softer than pixel art.
    softness = rng.uniform(0.3, 1)
    return np.stack([cv2.GaussianBlur(np.asarray(frame), (0, 0), softness) for frame in frames])


def _duelyst(folder: Path) -> list[Sprite]:
    return [
        Sprite("a pixel art fantasy creature", action, _trimmed(cels))
        for animations in read_characters(folder).values()
        for action, cels in animations.items()
        if action in ACTIONS
    ]


def _superpowers(folder: Path) -> list[Sprite]:
    found = []
    for row in _animations(folder / "clips.csv"):
        cels = list(map(_rgba, ImageSequence.Iterator(Image.open(folder / row["clip"]))))
        found.append(Sprite(f"a cartoon {row['character']}", row["action"], _trimmed(cels)))
    return found


def _animations(table: Path) -> list[dict[str, str]]:
    if not table.is_file():
        raise UserError(f"{table}: no such file. docs/method.md describes the two folders.")
    return [row for row in csv.DictReader(table.read_text().splitlines()) if row["action"] in ACTIONS]


def _rgba(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("RGBA"))


def _trimmed(cels: list[np.ndarray]) -> list[np.ndarray]:
    left, top, width, height = cv2.boundingRect(np.max([cel[..., 3] for cel in cels], axis=0))
    return [cel[top : top + height, left : left + width].copy() for cel in cels]
