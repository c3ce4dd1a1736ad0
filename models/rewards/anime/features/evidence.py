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
    "appealing": ("a beautiful, high quality picture", "a sharp, clear picture", "a well drawn, clean picture"),
    "spoiled": ("an ugly, low quality picture", "a blurry, noisy picture", "a distorted, deformed picture"),
    "moving": ("a character moves with large, lively movements", "running, jumping and fighting"),
    "still": ("a character stands still and does not move", "a still picture"),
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

    def direction(self, towards: str, away_from: str, space: str = "image_text") -> np.ndarray:
        """Return the vector from the mean embedding of one set of phrases to that of another."""
        return self.phrases[towards][space].mean(axis=0) - self.phrases[away_from][space].mean(axis=0)

    @property
    def alive(self) -> float:
        """Return 0 for a frozen clip, whatever grain or camera move lies over it, and 1 once anything in it moves."""
        # Shares of the frame that seem to change when nothing does. A camera move is never cancelled exactly.
        noise_floor = 5e-5 + 1e-3 * np.minimum(self.clip["interval_camera"] / 0.003, 1).mean()
        return float(-np.expm1(-((self.clip["interval_change"].mean() / noise_floor) ** 4)))

    @property
    def embedding(self) -> np.ndarray:
        """Return the clip's mean embeddings from every network, concatenated."""
        spaces = [space for space in ("summary", "image_text", "video_text") if space in self.clip]
        return np.concatenate([np.atleast_2d(self.clip[space]).mean(axis=0) for space in spaces])


@dataclass(frozen=True)
class Evidence:
    """This is the input of one dimension's head for one clip."""

    measure: float
    """The measure is the training-free score, from 0 to 1."""
    cues: list[float]
    """Cues are features where more is better. A head never gives one a negative weight."""
    embedding: np.ndarray
    timeline: tuple[np.ndarray, np.ndarray]
    """The timeline has times in seconds, and the measure around each."""
    gate: float = 1.0
    """The gate multiplies the score, so that no head can forgive a frozen clip."""


def mostly_worst(values: np.ndarray) -> float:
    """Return the average of the mean and the lowest third's mean, so that a bad stretch cannot hide in a good clip."""
    ordered = np.sort(values)
    return float((ordered.mean() + ordered[: max(len(ordered) // 3, 1)].mean()) / 2)


def forgiving(likeness: np.ndarray) -> np.ndarray:
    """Return a likeness mapped to 0-1 by a curve that is flat near the top.

    Any new pose loses some likeness, and charging for that would reward stillness.
    """
    return 1 - np.square(1 - np.clip(likeness, 0, 1))
