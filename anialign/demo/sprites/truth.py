"""A take's true quality is its likeness to the nearest of its shot's real clips. Nothing trains on it or selects by it.

It is the product of two parts, so a frozen take and one whose character fades away both score 0, and a real clip 1.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from anialign.demo.sprites.shots import HOLD

RIGHT_ACTION = 0.8
"""A take gives an answer when its action is at least this like the answer's."""
# In pixels. Action is judged on shapes, and drawing on the lines and patches within them.
SHAPES, LINES = 1.5, 0.6


@dataclass(frozen=True)
class Match:
    """How like one of the real clips a take is. Each part runs from 0 to 1."""

    answer: int
    action: float
    """The likeness of what changes from the first frame, and when."""
    drawing: float
    """The likeness of each frame's detail to that of the nearest real frame, whenever that comes."""

    @property
    def quality(self) -> float:
        return self.action * self.drawing


def true_quality(frames: np.ndarray, prompt: str, image: Path) -> float:
    """Return the likeness to the nearest real clip, 0-1. This is the world's `evaluate.truth`."""
    return match_for(frames, image).quality


def inbetween_quality(frames: np.ndarray, prompt: str, image: Path) -> float:
    """Return the likeness of the frames before the last drawing. That one is given, and the reward looks for it."""
    with np.load(answers_file(image)) as stored:
        return nearest_answer(frames[:-HOLD], stored["answers"][:, :-HOLD], stored["scenery"]).quality


def match_for(frames: np.ndarray, image: Path) -> Match:
    with np.load(answers_file(image)) as stored:
        return nearest_answer(frames, stored["answers"], stored["scenery"])


def answers_file(image: Path) -> Path:
    return image.with_suffix(".npz")


def nearest_answer(frames: np.ndarray, answers: np.ndarray, scenery: np.ndarray) -> Match:
    # Away from where the character ever is, the autoencoder's grain would count against every take alike.
    near = cv2.dilate((answers != scenery).any(axis=(0, 1, 4)).astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)

    def changes_and_detail(clip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        figure = clip.astype(np.float32) - scenery
        shapes, lines = (np.stack([cv2.GaussianBlur(one, (0, 0), side) for one in figure]) for side in (SHAPES, LINES))
        return (shapes[1:] - shapes[0])[:, near], (lines - shapes)[:, near].reshape(len(clip), -1)

    changes, detail = changes_and_detail(frames)
    real_changes, real_detail = map(np.stack, zip(*map(changes_and_detail, answers), strict=True))
    actions = _likeness(changes.reshape(1, -1), real_changes.reshape(len(answers), -1))[0]
    drawings = _likeness(detail[1:], np.concatenate(real_detail)).max(axis=1)
    return Match(int(actions.argmax()), float(actions.max()), float(drawings.mean()))


def right_variety(shots: Iterable[Sequence[Match]]) -> float:
    """Return the chance that two takes of a shot give different answers, where both give one. Even chances give 3/4."""
    alike = pairs = 0
    for matches in shots:
        counts = Counter(match.answer for match in matches if match.action >= RIGHT_ACTION)
        alike += sum(count * (count - 1) for count in counts.values())
        pairs += counts.total() * (counts.total() - 1)
    return 1 - alike / pairs if pairs else np.nan


def _likeness(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return Dice's coefficient of each row with each other. Unlike a correlation, it falls for a fainter copy."""
    energies = np.square(rows).sum(axis=1)[:, None] + np.square(others).sum(axis=1)
    return np.clip(2 * rows @ others.T / (energies + 1e-6), 0, 1)
