"""A drawn clip's true quality is measured from its pixels alone. Nothing trains on it or selects by it.

Each frame is matched with clean drawings of its scene in every pose. The match says what the character did, and what is
left over says how well it was drawn.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from anialign.demo.drawing import backdrop, character, joints, over
from anialign.demo.scene import ACTIONS, FRAMES, Pose, Scene

# Of every action: each frame's pose, at each of these efforts.
EFFORTS = (0.3, 0.45, 0.6, 0.8, 1.0, 1.15)
# Errors, in levels out of 255, at which a part of the measure reaches zero.
WORST_COLOUR = 50
WORST_FLICKER = 40


@dataclass(frozen=True)
class _Drawings:
    """This holds a scene in every pose; the first axis runs over the poses."""

    pixels: np.ndarray
    masks: np.ndarray
    lines: np.ndarray
    joints: np.ndarray


def true_quality(frames: np.ndarray, prompt: str, image: Path) -> float:
    """Return the mean of shape, colour, steadiness and action, 0-1. This is the demo's `evaluate.truth`."""
    scene = Scene.numbered(int(image.stem.removeprefix("scene-")))
    if scene.prompt != prompt:
        raise ValueError(f"{image} shows {scene.prompt!r}, not {prompt!r}")
    return float(np.mean(list(quality_parts(frames, scene).values())))


def quality_parts(frames: np.ndarray, scene: Scene) -> dict[str, float]:
    drawings = _drawings(scene)
    lines = np.stack([_lines(frame) for frame in frames]).reshape(len(frames), -1)
    near = drawings.masks.any(axis=0).ravel()
    candidates = drawings.lines.reshape(len(drawings.lines), -1)
    best = (_standardised(lines[:, near]) @ _standardised(candidates[:, near]).T).argmax(axis=1)

    shape, colour, light = [], [], []
    for frame, frame_lines, match in zip(frames.astype(np.float32), lines, best, strict=True):
        mask, clean = drawings.masks[match], drawings.pixels[match].astype(np.float32)
        around = cv2.dilate(mask.astype(np.uint8), np.ones((7, 7), np.uint8)).astype(bool)
        shape.append(_standardised(frame_lines[around.ravel()]) @ _standardised(candidates[match, around.ravel()]))
        light.append(frame[~around].mean() / clean[~around].mean())
        # Blurred, so that a line one pixel off counts against shape and not against colour too.
        colour.append(np.abs(cv2.GaussianBlur(frame / max(light[-1], 0.1) - clean, (0, 0), 1.5))[mask].mean())

    intended = np.stack([_joints(scene, ACTIONS[scene.action](time, 1)) for time in np.linspace(0, 1, len(frames))])
    missed = np.linalg.norm(drawings.joints[best] - intended, axis=-1).mean()
    missed_when_frozen = np.linalg.norm(intended[0] - intended, axis=-1).mean()
    parts = {
        "shape": np.mean(shape[1:]),
        "colour": 1 - np.mean(colour[1:]) / WORST_COLOUR,
        "steadiness": 1 - np.abs(np.diff(light)).mean() * backdrop(scene).mean() / WORST_FLICKER,
        "action": 1 - missed / missed_when_frozen,
    }
    return {name: float(np.clip(value, 0, 1)) for name, value in parts.items()}


@lru_cache(maxsize=2)
def _drawings(scene: Scene) -> _Drawings:
    times = np.linspace(0, 1, FRAMES)[1:]
    poses = [Pose()] + [act(time, effort) for act in ACTIONS.values() for effort in EFFORTS for time in times]
    figures, background = [character(scene, pose).pixels() for pose in poses], backdrop(scene)
    pixels = np.stack([over(figure, background) for figure in figures])
    return _Drawings(
        pixels,
        np.stack([figure[..., 3] > 127 for figure in figures]),
        np.stack([_lines(drawing) for drawing in pixels]),
        np.stack([_joints(scene, pose) for pose in poses]),
    )


def _joints(scene: Scene, pose: Pose) -> np.ndarray:
    return np.array(list(joints(scene, pose).values()))


def _lines(frame: np.ndarray) -> np.ndarray:
    """Return a map of the dark strokes in a frame, which changes of light and fill colour mostly leave alone."""
    value = frame.max(axis=-1).astype(np.float32)
    return cv2.GaussianBlur(value, (0, 0), 2) - cv2.GaussianBlur(value, (0, 0), 0.7)


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-6)
