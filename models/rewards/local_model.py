"""The judge's video-language model, run in this process by transformers."""

from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from anialign.errors import RewardUnavailable, UserError
from anialign.io.cache import folder_digest
from anialign.models.devices import Device, resolve_device
from anialign.models.hub import CHAT_SUFFIXES, load_weights, model_folder


class LocalModel:
    def __init__(self, model: str, device: Device = None) -> None:
        self.model, self.device = model, resolve_device(device)
        self.folder = model_folder(model, without=("onnx/*",), also=("*.jinja",))
        self.dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        self.identity = [folder_digest(self.folder, CHAT_SUFFIXES), str(self.dtype)]

    @torch.inference_mode()
    def first_tokens(self, content: list[dict[str, Any]], count: int) -> list[tuple[str, float]]:
        processor, network = self._loaded
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self.device, self.dtype)
        answer = network.generate(
            **inputs, max_new_tokens=1, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        logprobs = answer.logits[0][0].float().log_softmax(-1)
        values, tokens = logprobs.topk(min(count, len(logprobs)))
        return [
            (processor.decode([token]), value) for token, value in zip(tokens.tolist(), values.tolist(), strict=True)
        ]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        """Load the processor and the network, which cached answers do not need."""
        try:
            processor = AutoProcessor.from_pretrained(self.folder, trust_remote_code=False)
        except (ImportError, OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise RewardUnavailable(f"the processor of {self.model} cannot be loaded ({cause})") from error
        if not (hasattr(processor, "image_processor") and processor.chat_template):
            raise RewardUnavailable(f"{self.model} is no chat model that takes pictures")
        # SmolVLM would enlarge each frame, and cut it into as many as 17 tiles.
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = False
        try:
            network = load_weights(
                AutoModelForImageTextToText, str(self.folder), dtype=self.dtype, trust_remote_code=False
            )
        except UserError as error:
            raise RewardUnavailable(str(error).rstrip(".")) from error
        return processor, network.to(self.device).eval()
