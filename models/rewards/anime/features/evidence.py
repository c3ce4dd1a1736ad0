"""A dimension takes a clip's extracted features as an `Observation`, and returns its head's input as `Evidence`."""

from dataclasses import dataclass

import numpy as np

from anialign.io.cache import Arrays

PHRASES = {
    "characters": (
        "a cartoon character",
        "an anime character",
        "a person",
        "a face",
        "a girl",
        "a boy",
        "a cartoon animal",
        "a robot",
    ),
    "scenery": (
        "a background",
        "an empty landscape",
        "the sky",
        "the ground",
        "a wall",
        "a building",
        "trees and plants",
        "water",
        "text",
        "a vehicle",
        "furniture",
        "a blank surface",
        "the sun",
    ),
    "appealing": (
        "a beautiful, high quality picture",
        "a sharp, clear picture",
        "a well drawn, clean picture",
        "good photo",
    ),
    "spoiled": (
        "an ugly, low quality picture",
        "a blurry, noisy picture",
        "a distorted, deformed picture",
        "bad photo",
    ),
    "acts": (
        "a character moves with large, lively movements",
        "running, jumping and fighting",
        "a character stands still and does not move",
        "a still picture",
    ),
    "right": ("moves right", "walks to the right"),
    "left": ("moves left", "walks to the left"),
    "down": ("moves down", "falls or sits down"),
    "up": ("moves up", "jumps or flies up"),
}


@dataclass(frozen=True)
class Observation:
    """This holds the features of a clip, of its prompt and start image if it has them, and of `PHRASES`."""

    clip: Arrays
    prompt: Arrays | None
    image: Arrays | None
    phrases: dict[str, Arrays]

    def direction(self, towards: str, away_from: str) -> np.ndarray:
        """Return the vector from the mean embedding of one set of phrases to that of another."""
        return self.phrases[towards]["image_text"].mean(axis=0) - self.phrases[away_from]["image_text"].mean(axis=0)

    @property
    def has_unread_prompt(self) -> bool:
        return self.prompt is not None and "image_text" not in self.prompt

    @property
    def embedding(self) -> np.ndarray:
        """Return the clip's mean embeddings from every network, concatenated."""
        spaces = [space for space in ("summary", "image_text", "video_text") if space in self.clip]
        return np.concatenate([np.atleast_2d(self.clip[space]).mean(axis=0) for space in spaces])


@dataclass(frozen=True)
class Evidence:
    """This is the input of one dimension's head for one clip."""

    cues: dict[str, float]
    """Cues are features where more is better. A head never gives one a negative weight.

    Stored heads know them by their order, so a new one goes last.
    """
    embedding: np.ndarray
    timeline: tuple[np.ndarray, dict[str, np.ndarray]]
    """The timeline has times in seconds, and the values around each of the cues that vary."""
    gate: float = 1.0
    """The gate multiplies the score, so that no head can forgive a frozen clip."""


def mostly_worst(values: np.ndarray) -> float:
    """Return the average of the mean and the lowest third's mean, so that a bad stretch cannot hide in a good clip."""
    ordered = np.sort(values)
    return float((ordered.mean() + ordered[: max(len(ordered) // 3, 1)].mean()) / 2)
