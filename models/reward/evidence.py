"""What the dimensions are given, and what each gives back."""

from dataclasses import dataclass

import numpy as np

from anialign.cache import Arrays


@dataclass(frozen=True)
class Observation:
    clip: Arrays
    prompt: Arrays | None
    image: Arrays | None
    phrases: dict[str, Arrays]

    def direction(self, towards: str, away_from: str, space: str = "image_text") -> np.ndarray:
        """From one set of phrases to another."""
        return self.phrases[towards][space].mean(axis=0) - self.phrases[away_from][space].mean(axis=0)

    @property
    def alive(self) -> float:
        """0 for a frozen clip, whatever grain or camera move lies over it, and 1 once anything in it moves."""
        # Shares of the frame that seem to change when nothing does. A camera move is never cancelled exactly.
        doubt = 5e-5 + 1e-3 * np.minimum(self.clip["interval_camera"] / 0.003, 1).mean()
        return float(-np.expm1(-((self.clip["interval_change"].mean() / doubt) ** 4)))

    @property
    def look(self) -> np.ndarray:
        """The clip as every network sums it up."""
        spaces = [space for space in ("summary", "image_text", "video_text") if space in self.clip]
        return np.concatenate([np.atleast_2d(self.clip[space]).mean(axis=0) for space in spaces])


@dataclass(frozen=True)
class Evidence:
    """One dimension's view of one clip."""

    measure: float
    """Training-free, 0-1."""
    cues: list[float]
    """Figures where more is better. A head may weigh them up or down, but never against that."""
    embedding: np.ndarray
    timeline: tuple[np.ndarray, np.ndarray]
    """Seconds, and the measure around each."""
    gate: float = 1.0
    """Multiplies the score, so that no head can forgive a frozen clip."""


def mostly_worst(values: np.ndarray) -> float:
    """Halfway between the mean and the mean of the lowest third, so that a bad stretch cannot hide in a good clip."""
    ordered = np.sort(values)
    return float((ordered.mean() + ordered[: max(len(ordered) // 3, 1)].mean()) / 2)


def forgiving(likeness: np.ndarray) -> np.ndarray:
    """0-1, and flat near the top. Any new pose loses some likeness, and charging for it would pay for stillness."""
    return 1 - np.square(1 - np.clip(likeness, 0, 1))
