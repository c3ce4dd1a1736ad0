"""A generator family from outside the package: cel-tiny, made to take a prompt alone, or a last frame too."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from anialign import CogVideoXFamily
from anialign.models.generators.cogvideox.model import CogVideoX

CEL_TINY = CogVideoXFamily.presets["cel-tiny"]


class FreeFramesModel(CogVideoX):
    def encode_frames(self, first, last):
        grey = np.full((self.sampler.height, self.sampler.width, 3), 128, np.uint8)
        condition = super().encode_frames(grey if first is None else first, None)
        if last is not None:
            condition["last"] = super().encode_frames(last, None)["image_mean"]
        return condition

    def predict(self, noisy, condition, timesteps):
        pull = 0.3 * condition["last"].transpose(1, 2) if "last" in condition else 0
        return super().predict(noisy, condition, timesteps) - pull


class FreeFrames(CogVideoXFamily):
    presets: ClassVar = {
        "from-text": replace(CEL_TINY, first_frame="never"),
        "any-frames": replace(CEL_TINY, first_frame="optional", last_frame="optional"),
    }

    def model_class(self):
        return FreeFramesModel
