"""Loads the parts of a diffusers pipeline one by one, so that each is in memory only while it is needed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights

from anialign.errors import UserError
from anialign.io.progress import say
from anialign.models.generators.base import EXPERTS, Family
from anialign.models.generators.checkpoint_files import read_config
from anialign.models.generators.stored_weights import StoredWeights, cast_copy
from anialign.models.hub import load_weights


class Parts:
    def __init__(self, folder: Path, family: Family, replaced: Mapping[str, Path], shared: bool = False) -> None:
        """Read the pipeline's index. `replaced` has the weights that take the place of the folder's, by part.

        With `shared`, transformers that need a cast are read from a cast copy, which all processes share.
        """
        self.folder, self.family, self.replaced, self.shared = folder, family, replaced, shared
        self.index = read_config(folder, "model_index.json")

    def config(self, part: str) -> dict[str, Any]:
        return read_config(self.folder, f"{part}/{'scheduler_' if part == 'scheduler' else ''}config.json")

    def processor(self, part: str) -> Any:
        return self.architecture(part).from_pretrained(self.folder / part)

    def network(self, part: str, dtype: torch.dtype) -> Any:
        is_shared = self.shared and part in EXPERTS
        weights = self.weights(part) if is_shared or part in self.replaced else None
        if weights and (unused := weights.unused):
            say(f"{weights.files[0]}: {len(unused)} tensors are no part of the {part}, such as {unused[0]}.")
        if weights and is_shared and weights.need_casting(dtype):
            model = self._from_folder(part, cast_copy(weights, dtype, self.config(part)), dtype)
        elif weights and part in self.replaced:
            model = self._from_tensors(part, weights.state_dict(dtype), dtype)
        else:
            model = self._from_folder(part, self.folder / part, dtype)
        return model.requires_grad_(False)

    def weights(self, part: str) -> StoredWeights:
        """Return the part's weights without reading them, and refuse any that do not fit it."""
        other_names = partial(self.family.other_names, part, self.config(part))
        return StoredWeights(self.replaced.get(part, self.folder / part), self.skeleton(part), other_names)

    def skeleton(self, part: str = "transformer") -> Any:
        """Return the part's layers, without weights."""
        architecture = self.architecture(part)
        with torch.device("meta"):
            if issubclass(architecture, diffusers.ModelMixin):
                return architecture.from_config(self.config(part))
            return architecture(architecture.config_class.from_dict(self.config(part)))

    def architecture(self, part: str) -> Any:
        library, name = self.index[part]
        # Any other library would be code that came with the model.
        architecture = getattr({"diffusers": diffusers, "transformers": transformers}.get(library), str(name), None)
        if architecture is None:
            raise UserError(f"{self.folder}: its {part} is {library}.{name}, and a model's own code is never run.")
        return architecture

    def _from_folder(self, part: str, place: Path, dtype: torch.dtype) -> Any:
        architecture = self.architecture(part)
        if not issubclass(architecture, diffusers.ModelMixin):
            return load_weights(architecture, str(place), dtype=dtype)
        try:
            model = architecture.from_pretrained(place, dtype=dtype, use_safetensors=True)
        except (OSError, ValueError, NotImplementedError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{place}: it does not fit the {part} of {self.folder} ({cause}).") from error
        if missing := [name for name, weight in model.named_parameters() if weight.is_meta]:
            raise UserError(f"{place}: it lacks weights such as {missing[0]}.")
        return model

    def _from_tensors(self, part: str, tensors: dict[str, torch.Tensor], dtype: torch.dtype) -> Any:
        architecture = self.architecture(part)
        if not issubclass(architecture, diffusers.ModelMixin):
            config = architecture.config_class.from_dict(self.config(part))
            return architecture.from_pretrained(None, config=config, state_dict=tensors, dtype=dtype)
        with init_empty_weights():
            model = architecture.from_config(self.config(part))
        model.load_state_dict(tensors, assign=True)
        return model.eval()
