"""A shot is a character in a place, with a prompt. Each prompt has four right answers, made of the animators' cels."""

import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from anialign.demo.drawing import backdrop, over
from anialign.demo.scene import FRAMES, GROUND, SIZE, Scene
from anialign.demo.sprites.art import Animations, read_characters

CHARACTERS = 16
SOFTNESS = 0.7
"""The blur on the cels, in pixels. No autoencoder of this size could keep single pixels."""
HOLD = 2
"""The frames for which each drawing is shown. Anime, too, is mostly drawn on twos."""
DRAWINGS = (FRAMES - 1) // HOLD
STRIDE = 4
"""The pixels that a runner covers from one drawing to the next."""


@dataclass(frozen=True)
class Answer:
    animation: str
    turns: bool
    waits: bool


def _either_way(animation: str) -> list[Answer]:
    return [Answer(animation, turns, waits) for turns in (False, True) for waits in (False, True)]


ANSWERS = {
    "the creature runs": _either_way("run"),
    "the creature attacks": _either_way("attack"),
    "the creature is struck": [Answer(name, False, waits) for name in ("hit", "death") for waits in (False, True)],
}


@dataclass(frozen=True)
class Shot:
    character: int
    mirrored: bool
    scenery: int
    prompt: str

    @classmethod
    def numbered(cls, number: int, characters: int = CHARACTERS) -> Shot:
        rng = random.Random(f"shot {number}")
        return cls(rng.randrange(characters), rng.random() < 0.5, number, rng.choice(list(ANSWERS)))


def right_answers(shot: Shot, art: Path) -> np.ndarray:
    """Return the shot's real clips, as uint8 [answer, frame, height, width, 3]. They share their first frame."""
    return np.stack([render(shot, answer, art) for answer in ANSWERS[shot.prompt]])


def scenery(shot: Shot) -> np.ndarray:
    return backdrop(Scene.numbered(shot.scenery))


def render(shot: Shot, answer: Answer, art: Path) -> np.ndarray:
    animations = _cast(art)[shot.character]
    standing, cels = animations["breathing"][0], animations[answer.animation]
    if answer.animation == "run":
        drawings = [_moved(cels[len(cels) * count // DRAWINGS], STRIDE * (count + 1)) for count in range(DRAWINGS)]
    elif answer.animation == "hit":
        drawings = [cels[0], cels[len(cels) // 2], cels[-1], standing]
    else:
        # An attack ends as it began, and a death in an empty cel, so the last part of each is left out.
        drawings = [cels[int(share * len(cels))] for share in np.linspace(0.25, 0.7, DRAWINGS)]
    drawings = [standing] * (DRAWINGS // 2 * answer.waits) + [one[:, ::-1] if answer.turns else one for one in drawings]
    behind = scenery(shot)
    frames = [over(one[:, ::-1] if shot.mirrored else one, behind) for one in (standing, *drawings[:DRAWINGS])]
    return np.repeat(frames, [1] + [HOLD] * DRAWINGS, axis=0)


@cache
def _cast(art: Path) -> list[Animations]:
    """Return the characters in a fixed shuffled order, with their cels framed."""
    needed = {"breathing", *(answer.animation for answers in ANSWERS.values() for answer in answers)}
    whole = [animations for _, animations in sorted(read_characters(art).items()) if needed <= animations.keys()]
    random.Random(0).shuffle(whole)
    return [_framed({name: animations[name] for name in needed}) for animations in whole]


def _framed(animations: Animations) -> Animations:
    """Premultiply the cels, and stand the character on the ground in the middle of the frame."""
    left, top, width, height = cv2.boundingRect((animations["breathing"][0][..., 3] > 127).astype(np.uint8))
    placing = np.array([[1, 0, SIZE // 2 - left - width // 2], [0, 1, GROUND - top - height]], float)

    def framed(cel: np.ndarray) -> np.ndarray:
        placed = cv2.warpAffine(cv2.cvtColor(cel, cv2.COLOR_RGBA2mRGBA), placing, (SIZE, SIZE))
        return cv2.GaussianBlur(placed, (0, 0), SOFTNESS)

    return {name: list(map(framed, cels)) for name, cels in animations.items()}


def _moved(cel: np.ndarray, pixels: int) -> np.ndarray:
    return np.pad(cel, ((0, 0), (pixels, 0), (0, 0)))[:, :SIZE]
