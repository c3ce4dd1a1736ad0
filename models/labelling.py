"""Model labels for shots: the action, zero-shot, and a caption."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from anialign.models.hub import load_weights, model_folder
from anialign.models.rewards.anime.backbones.networks import ImageTextNetwork, VideoTextNetwork
from anialign.models.rewards.anime.backbones.presets import Backbones

REQUEST = "Describe this anime shot in one or two sentences: who is in it, and what they do."


class ActionLabeller:
    def __init__(self, actions: Sequence[str], backbones: Backbones, sees_clips: bool, device: torch.device) -> None:
        self.actions, self.pictures = actions, ImageTextNetwork(backbones.image_text, device)
        self.clips = VideoTextNetwork(backbones.video_text, device) if sees_clips and backbones.video_text else None
        self.picture_texts = np.stack([self.pictures.text(f"an anime character {action}") for action in actions])
        if self.clips:
            self.clip_texts = np.stack([self.clips.text(action) for action in actions])

    def __call__(self, frames: Sequence[np.ndarray]) -> str:
        """Return the likeliest action. The networks' likenesses differ in spread, so each is standardised first."""
        likenesses = [self.picture_texts @ self.pictures.images(frames[len(frames) // 4 :: 4]).mean(axis=0)]
        if self.clips and len(frames) > 1:
            likenesses.append(self.clip_texts @ self.clips.video(frames))
        return self.actions[int(sum(row / (row.std() + 1e-9) for row in likenesses).argmax())]  # type: ignore[union-attr]


class Captioner:
    """Captions a shot with an image-to-text model. One that can chat sees several frames, and another the first."""

    def __init__(self, reference: str, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.model = load_weights(AutoModelForImageTextToText, reference, trust_remote_code=False).to(device).eval()
        self.processor = AutoProcessor.from_pretrained(
            model_folder(reference, also=("*.jinja",)), trust_remote_code=False
        )

    @torch.inference_mode()
    def __call__(self, frames: Sequence[np.ndarray]) -> str:
        images, chats = (
            [Image.fromarray(frame) for frame in frames[::3]],
            getattr(self.processor, "chat_template", None),
        )
        if chats:
            content = [*({"type": "image"} for _ in images), {"type": "text", "text": REQUEST}]
            text = self.processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
            inputs = self.processor(text=text, images=images, return_tensors="pt")
        else:
            inputs = self.processor(images=images[0], return_tensors="pt")
        tokens = self.model.generate(
            **inputs.to(self.model.device, self.model.dtype), max_new_tokens=80, do_sample=False
        )[0]
        return " ".join(
            self.processor.decode(
                tokens[inputs["input_ids"].shape[1] if chats else 0 :], skip_special_tokens=True
            ).split()
        )
