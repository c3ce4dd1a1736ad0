"""A generator whose code and weights load only when something has to be computed."""

import gc
from functools import cached_property
from typing import TYPE_CHECKING

from anialign.models.generator.description import Description

if TYPE_CHECKING:
    from anialign.models.generator.family import Generator


class Source(Description):
    @cached_property
    def generator(self) -> "Generator":
        from anialign.models.generator.cogvideox import CogVideoX
        from anialign.models.generator.parts import Parts
        from anialign.models.generator.wan import Wan

        family = {"cogvideox": CogVideoX, "wan": Wan}[self.preset.family]
        return family(Parts(self.folder, self.files), self.preset, self.sampler, self.compute, self.settings.fp8)

    def unload(self) -> None:
        if vars(self).pop("generator", None):
            import torch

            gc.collect()
            torch.cuda.empty_cache()
