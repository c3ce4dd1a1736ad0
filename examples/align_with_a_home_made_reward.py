"""Aligns the demo's tiny generator with a reward of a few lines, in one process: python THIS_FILE NEW_FOLDER"""

import sys
from pathlib import Path

import numpy as np

from anialign import Condition, Generator, Reward, Sample, evaluate, train
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.io.images import write_png


def even_light(samples: list[Sample]) -> list[float]:
    """Score 1 for a clip whose brightness never changes, and less the more that it flickers."""
    return [float(np.exp(-sample.frames.mean(axis=(1, 2, 3)).std() / 8)) for sample in samples]


folder = Path(sys.argv[1])
folder.mkdir(parents=True)
conditions = []
for number in range(56):
    scene = Scene.numbered(number)
    write_png(folder / f"{number}.png", start_image(scene))
    conditions.append(Condition(scene.prompt, folder / f"{number}.png"))

reward = Reward.of({"even_light": even_light})
tuned = train(Generator("cel-tiny"), reward, conditions[:32], folder / "adapter", validation=conditions[32:36])
result = evaluate(tuned, reward, conditions[36:], html=folder / "report.html")
print("Gain in reward: {mean:+.3f} [{low:+.3f}, {high:+.3f}]".format(**result["variants"]["gapo"]["reward_gain"]))
print("; ".join(result["reasons"]) or "It passes the gate.")
