"""Loads the parts of a diffusers pipeline one by one, so that each is in memory only while it is needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from anialign.errors import UserError
from anialign.models.generators.checkpoint_files import read_config
from anialign.models.hub import load_weights

EXPERTS = ("transformer", "transformer_2")


class Parts:
    def __init__(self, folder: Path, files: Sequence[Path] = ()) -> None:
        """Read the pipeline's index. `files` take the place of the folder's transformers."""
        self.folder, self.files = folder, dict(zip(EXPERTS, files, strict=False))
        self.index = read_config(folder, "model_index.json")

    def config(self, part: str) -> dict[str, Any]:
        return read_config(self.folder, f"{part}/{'scheduler_' if part == 'scheduler' else ''}config.json")

    def processor(self, part: str) -> Any:
        return self.architecture(part).from_pretrained(self.folder / part)

    def network(self, part: str, dtype: torch.dtype) -> Any:
        architecture = self.architecture(part)
        if not issubclass(architecture, diffusers.ModelMixin):
            return load_weights(architecture, str(self.folder / part), dtype=dtype).requires_grad_(False)
        place = self.files.get(part, self.folder / part)
        try:
            if part in self.files:
                model = architecture.from_single_file(str(place), config=str(self.folder), subfolder=part, dtype=dtype)
            else:
                model = architecture.from_pretrained(place, dtype=dtype, use_safetensors=True)
        except (OSError, ValueError, NotImplementedError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{place}: it does not fit the {part} of {self.folder} ({cause}).") from error
        if missing := [name for name, weight in model.named_parameters() if weight.is_meta]:
            raise UserError(f"{place}: it lacks weights such as {missing[0]}.")
        return model.requires_grad_(False)

    def skeleton(self) -> Any:
        """Return the transformer's layers, without weights."""
        with torch.device("meta"):
            return self.architecture("transformer").from_config(self.config("transformer"))

    def architecture(self, part: str) -> Any:
        library, name = self.index[part]
        # Any other library would be code that came with the model.
        architecture = getattr({"diffusers": diffusers, "transformers": transformers}.get(library), str(name), None)
        if architecture is None:
            raise UserError(f"{self.folder}: its {part} is {library}.{name}, and a model's own code is never run.")
        return architecture
