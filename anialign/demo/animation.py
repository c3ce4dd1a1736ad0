"""This module animates a scene, with graded versions of the faults that video generators make."""

import random
from dataclasses import dataclass

import cv2
import numpy as np

from anialign.demo.drawing import FINE, backdrop, character, over
from anialign.demo.scene import ACTIONS, FRAMES, HAIR, Colour, Scene

MURK: Colour = (104, 150, 104)


@dataclass(frozen=True)
class Faults:
    """Each grade runs from 0 (absent) to 1 (as bad as it gets)."""

    flicker: float = 0
    colour_drift: float = 0
    melting: float = 0
    weak_motion: float = 0
    wrong_action: str | None = None

    @classmethod
    def draw(cls, scene: Scene, rng: random.Random) -> Faults:
        def grade() -> float:
            return rng.uniform(0.25, 1) if rng.random() < 0.45 else 0

        others = [action for action in ACTIONS if action != scene.action]
        return cls(grade(), grade(), grade(), grade(), rng.choice(others) if rng.random() < 0.08 else None)


def animate(scene: Scene, faults: Faults) -> np.ndarray:
    """Return frames as uint8 [frame, height, width, 3]. The first is always the clean start image."""
    background = backdrop(scene)
    act = ACTIONS[faults.wrong_action or scene.action]
    frames = []
    for index in range(FRAMES):
        time = index / (FRAMES - 1)
        drift = 0.9 * faults.colour_drift * time
        cel = character(
            scene, act(time, 1 - faults.weak_motion), _fade(HAIR[scene.hair], drift), _fade(scene.shirt, drift)
        )
        if faults.melting:
            cel.rgba = _melt(cel.rgba, faults.melting * time)
        light = 1 - 0.22 * faults.flicker * (index % 2)
        frames.append(np.rint(over(cel.pixels(), background) * light).astype(np.uint8))
    return np.stack(frames)


def _fade(colour: Colour, amount: float) -> Colour:
    red, green, blue = (round(level + amount * (murk - level)) for level, murk in zip(colour, MURK, strict=True))
    return red, green, blue


def _melt(rgba: np.ndarray, amount: float) -> np.ndarray:
    """Return the figure with each row slid sideways along a wave, so that it buckles."""
    rows, columns = np.indices(rgba.shape[:2], dtype=np.float32)
    shifts = np.rint(4.5 * FINE * amount * np.sin(2 * np.pi * np.arange(len(rgba)) / (20 * FINE)))
    return cv2.remap(rgba, columns + shifts[:, None].astype(np.float32), rows, cv2.INTER_NEAREST)
