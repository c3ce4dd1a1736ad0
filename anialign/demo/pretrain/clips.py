"""The faulty clips that cel-tiny learns from."""

import random

import torch
from torch import Tensor

from anialign.demo.animation import Faults, animate
from anialign.demo.scene import Scene

# Far from the numbers of the demo dataset's scenes.
FIRST_SCENE = 1_000_000


def training_clip(index: int) -> tuple[Scene, Tensor]:
    """Return a scene and its pixels in [-1, 1], as [3, frame, height, width]."""
    scene = Scene.numbered(FIRST_SCENE + index)
    frames = animate(scene, Faults.draw(scene, random.Random(f"faults {index}")))
    return scene, torch.from_numpy(frames).permute(3, 0, 1, 2) / 127.5 - 1
