"""Says what each tensor of a LoRA file is, whichever trainer wrote it. It reads only the header, without torch."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open

from anialign.errors import UserError
from anialign.models.generators.checkpoint_files import tensor_shapes

PEFT_PREFIX, DIFFUSERS_PREFIX = "base_model.model.", "transformer."
PREFIXES = re.compile(
    r"^((base_model\.model|model\.diffusion_model|diffusion_model|transformer|pipe\.dit|_orig_mod)\.|lora_unet_+)+"
)
# peft leaves the adapter's name, such as `default`, in a raw state dict.
ROLES = {
    "down": re.compile(r"\.lora[._](?:A|down)(?P<adapter>\.\w+)??(?:\.weight)?$"),
    "up_bias": re.compile(r"\.lora_B(?P<adapter>\.\w+)?\.bias$"),
    "up": re.compile(r"\.lora[._](?:B|up)(?P<adapter>\.\w+)??(?:\.weight)?$"),
    **{role: re.compile(rf"\.{role}$") for role in ("alpha", "diff", "diff_b", "diff_m")},
}
UNSUPPORTED = {
    r"dora_scale|magnitude_vector": "a DoRA, whose magnitudes are not supported",
    r"\.(lokr|hada|oft)_|\.lora_mid\.": "a LyCORIS adapter (LoKr, LoHa, OFT or Tucker), and not a plain LoRA",
    r"^(lora_te|text_encoder)": "it also changes the text encoder, which is not supported",
}
ALPHA_NAMES = ("lora_alpha", "ss_network_alpha", "network_alpha", "alpha")
PEFT_CONFIG = "adapter_config.json"


class LoraLayout:
    def __init__(self, file: Path) -> None:
        """Refuse a file with a tensor whose meaning is unknown."""
        self.file, self.shapes = file, tensor_shapes(file)
        self.layers: dict[str, dict[str, str]] = {}
        """The key of each tensor, by its layer as the file names it, and then by its role."""
        self._names_adapter = False
        for pattern, cause in UNSUPPORTED.items():
            if key := next(filter(re.compile(pattern).search, self.shapes), None):
                raise UserError(
                    f"{file}: {cause} (it has {key}). Merge it into the weights with the tool that made it."
                )
        for key in self.shapes:
            self._add(key)
        if not self.layers:
            raise UserError(f"{file}: it holds no tensors.")
        for layer, keys in self.layers.items():
            if keys.keys() & {"down", "up", "alpha", "up_bias"} and not {"down", "up"} <= keys.keys():
                raise UserError(f"{file}: {layer} lacks one of its two matrices. Save or download the file again.")
            if "down" in keys and not (len(self.shapes[keys["down"]]) > 1 and self.rank(layer)):
                raise UserError(f"{file}: {keys['down']} is not a matrix. Save or download the file again.")
        with safe_open(file, "np") as tensors:
            self._metadata = tensors.metadata() or {}
        # A layer's own alpha comes before any other.
        plain = [layer for layer, keys in self.layers.items() if "down" in keys and "alpha" not in keys]
        try:
            config = self._config() if plain else {}
            self.scales = {layer: _scale(config, layer, self.rank(layer)) for layer in plain}
        except (AttributeError, TypeError, ValueError, re.error) as error:
            raise UserError(f"{file}: its alpha, in its metadata or {PEFT_CONFIG}, is unreadable ({error}).") from error
        self.lacks_peft_config = bool(plain) and not config and self._all_under(PEFT_PREFIX)

    def rank(self, layer: str) -> int:
        return self.shapes[self.layers[layer]["down"]][0]

    @property
    def beyond_diffusers(self) -> list[Any]:
        """What diffusers' loader drops of the file. It joins a clip's name, as the first release used that loader."""
        diffs = any(role.startswith("diff") for keys in self.layers.values() for role in keys)
        config = self._metadata.get("lora_adapter_metadata", "")
        alpha_is_read = self._all_under(DIFFUSERS_PREFIX) and f'"{DIFFUSERS_PREFIX}lora_alpha"' in config
        scales = [] if alpha_is_read else sorted(item for item in self.scales.items() if item[1] != 1)
        return [*["diff"] * diffs, *["adapter name"] * self._names_adapter, *scales]

    def _add(self, key: str) -> None:
        for role, pattern in ROLES.items():
            if match := pattern.search(key):
                keys = self.layers.setdefault(PREFIXES.sub("", key[: match.start()]).replace("._orig_mod", ""), {})
                if role in keys:
                    raise UserError(f"{self.file}: it holds two adapters ({keys[role]}, {key}). Save each by itself.")
                keys[role] = key
                self._names_adapter |= bool(match.groupdict().get("adapter"))
                return
        raise UserError(
            f"{self.file}: {key} is none of a LoRA's tensors (lora_A or lora_down, lora_B or lora_up, alpha, diff). "
            "A whole model goes in generator.model."
        )

    def _all_under(self, prefix: str) -> bool:
        return all(key.startswith(prefix) for key in self.shapes)

    def _config(self) -> dict[str, Any]:
        """Return the settings that the LoRA was trained with, under peft's names."""
        # As diffusers and finetrainers write it.
        for name in ("lora_adapter_metadata", "lora_config"):
            config = json.loads(self._metadata.get(name, "{}"))
            if "lora_alpha" in (config := {key.removeprefix(DIFFUSERS_PREFIX): value for key, value in config.items()}):
                return config
        for name in ALPHA_NAMES:
            if self._metadata.get(name, "None") != "None":
                return {"lora_alpha": self._metadata[name]}
        # In a folder of many LoRAs, the config is that of the one that peft wrote.
        beside, is_alone = self.file.with_name(PEFT_CONFIG), len(list(self.file.parent.glob("*.safetensors"))) == 1
        if not (beside.is_file() and (is_alone or self.file.stem == "adapter_model" or self._all_under(PEFT_PREFIX))):
            return {}
        config = json.loads(beside.read_bytes())
        for layer in (layer for layer, keys in self.layers.items() if "down" in keys):
            if (rank := _for_layer(config, "rank_pattern", layer, config.get("r"))) not in (None, self.rank(layer)):
                raise UserError(
                    f"{beside}: it gives rank {rank}, but {self.file.name} has {self.rank(layer)}. "
                    "Put each LoRA in a folder with its own config."
                )
        return config


def _scale(config: Mapping[str, Any], layer: str, rank: int) -> float:
    alpha = _for_layer(config, "alpha_pattern", layer, config.get("lora_alpha"))
    return 1.0 if alpha is None else float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _for_layer(config: Mapping[str, Any], table: str, layer: str, default: Any) -> Any:
    """Return the first value whose pattern matches the end of the layer's name, as peft does."""
    patterns = (config.get(table) or {}).items()
    return next((value for pattern, value in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer)), default)
