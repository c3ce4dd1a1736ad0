"""Says which of the first release's clips are now sampled in another way, and so will be sampled again."""

import json
from collections.abc import Iterator
from pathlib import Path

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.models.generators.lora.layouts import LoraLayout
from anialign.models.generators.spec import GeneratorSpec


def changed_sampling(settings: Settings) -> Iterator[str]:
    """Yield a warning for a preset's new sampler, and for each LoRA that was read only in part."""
    if not (workspace.SAMPLES.is_dir() or workspace.CANDIDATES.is_dir()):
        return
    try:
        generator = GeneratorSpec(settings.generator)
        loras = generator.rendering(settings.evaluate.render).loras
    except UserError:
        # Its model is not on this machine. A run says what is wrong.
        return
    earlier = generator.preset.first_release.items()
    if keep := [
        f"`{name}: {json.dumps(value)}`" for name, value in earlier if getattr(settings.generator, name) is None
    ]:
        yield (
            f"{settings.generator.model} now samples as its vendor does, so a run will sample every clip again, and "
            f"train again. To keep the earlier sampler and its clips, put {', '.join(keep)} under `generator` in "
            f"{workspace.PARAMS}."
        )
    for file in dict.fromkeys(lora.file for lora in loras):
        if LoraLayout(Path(file)).beyond_diffusers:
            yield f"{file}: part of this LoRA had no effect, and now has. A run will sample its clips again."
