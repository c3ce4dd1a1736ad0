"""VideoScore: Idefics2 with a linear head on the last token, which gives five scores from 1 to 4."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoProcessor, Idefics2Model, Idefics2PreTrainedModel

from anialign.config.settings import VideoScoreSettings
from anialign.errors import UserError
from anialign.io.cache import Arrays, cached, folder_digest
from anialign.io.files import digest
from anialign.io.video import READER_DIGEST, clip_digest, without_bars
from anialign.models.devices import Device, resolve_device
from anialign.models.evaluation.metrics.catalogue import VIDEOSCORE_OUTPUTS
from anialign.models.hub import SUFFIXES, load_weights, model_folder
from anialign.models.rewards.base import Take

IN_A_SCRIPT = re.compile(r'REGRESSION_QUERY_PROMPT\s*=\s*"""(.*?)"""', re.DOTALL)


class Idefics2Regressor(Idefics2PreTrainedModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = Idefics2Model(config)
        self.score = torch.nn.Linear(config.text_config.hidden_size, len(VIDEOSCORE_OUTPUTS))
        self.post_init()

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.score(self.model(**inputs, use_cache=False).last_hidden_state[:, -1])


class VideoScore:
    def __init__(self, settings: VideoScoreSettings, device: Device = None) -> None:
        assert settings.model is not None
        self.device = resolve_device(device)
        self.model, self.folder = settings.model, model_folder(settings.model, also=("README.md",))
        self.frames = settings.frames or (48 if "v1.1" in settings.model else 16)
        self.instruction = _instruction(Path(settings.instruction or self.folder / "README.md"))
        self._key = digest(folder_digest(self.folder, SUFFIXES), self.frames, self.instruction)

    def __call__(self, take: Take) -> dict[str, float]:
        key = digest(
            self._key, READER_DIGEST, clip_digest(take.clip), take.image and clip_digest(take.image), take.prompt
        )
        return dict(
            zip(VIDEOSCORE_OUTPUTS, cached("videoscore", key, lambda: self._score(take))["scores"], strict=True)
        )

    @torch.inference_mode()
    def _score(self, take: Take) -> Arrays:
        processor, network = self._loaded
        video, _ = without_bars(take.clip, take.image)
        count = min(self.frames, len(video))
        frames = list(map(Image.fromarray, video.frames(np.arange(count) * len(video) // count)))
        # In a prompt, the marker would ask for a frame that is not there.
        text = self.instruction.replace("{text_prompt}", take.prompt.replace("<image>", "image")) + "<image> " * count
        inputs = processor(text=text, images=frames, return_tensors="pt").to(network.device, network.dtype)
        return {"scores": network(**inputs)[0].double().cpu().numpy()}

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        network = load_weights(Idefics2Regressor, self.model, dtype=dtype).to(self.device).eval()
        return AutoProcessor.from_pretrained(self.folder, trust_remote_code=False), network


def _instruction(file: Path) -> str:
    """Return the instruction, read from where the authors publish it, since the model needs their exact words."""
    text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
    instruction = match[1] if (match := IN_A_SCRIPT.search(text)) else text
    if "{text_prompt}" not in instruction:
        raise UserError(
            f"{file}: it holds no instruction with {{text_prompt}}. Set evaluate.videoscore.instruction to "
            "VideoScore's examples/run_videoscore.py"
        )
    return instruction
