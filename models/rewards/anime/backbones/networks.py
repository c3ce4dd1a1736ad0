"""These are the reward's pretrained networks. Pictures go in as uint8 RGB, and unit vectors come out."""

import logging
import math
import re
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import normalize

from anialign.errors import UserError
from anialign.models.devices import has_fast_bf16
from anialign.models.hub import load_weights, model_folder
from anialign.models.rewards.anime.features.footage import resized, scaled_to_area
from anialign.models.rewards.anime.features.picture import Patches

SMALLEST_MULTILINGUAL_VOCABULARY = 100_000
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Network:
    """This base class holds a model on the device that it was handed, in the fastest type there."""

    def _place(self, model: Any, device: torch.device) -> None:
        self.device, self.dtype = device, torch.bfloat16 if has_fast_bf16(device) else torch.float32
        self.model = model.to(self.device, self.dtype).eval()

    def _batch(self, images: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float]) -> Tensor:
        pixels = (torch.from_numpy(np.stack(images)) / 255 - torch.tensor(mean)) / torch.tensor(std)
        return pixels.permute(0, 3, 1, 2).to(self.device, self.dtype)


class PatchNetwork(_Network):
    def __init__(self, reference: str, device: torch.device) -> None:
        from transformers import Dinov2Model

        self._place(load_weights(Dinov2Model, reference, attn_implementation="eager"), device)

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray], side: int) -> list[Patches]:
        """Return the patch features of pictures that share one shape."""
        patch = self.model.config.patch_size
        scaled = [scaled_to_area(image, side, patch) for image in images]
        grid = scaled[0].shape[0] // patch, scaled[0].shape[1] // patch
        output = self.model(self._batch(scaled, *IMAGENET), output_attentions=True)
        tokens = _unit(output.last_hidden_state)
        attention = output.attentions[-1][:, :, 0, 1:].float().mean(dim=1).cpu().numpy()
        return [
            Patches(pixels, features[0], features[1:].reshape(*grid, -1), weights.reshape(grid))
            for pixels, features, weights in zip(scaled, tokens, attention, strict=True)
        ]


class _MappedVocabulary(torch.nn.Module):
    """Half of SigLIP 2's weights are its words. They stay in the mapped file, so that only those in use are read."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = table

    def forward(self, tokens: Tensor) -> Tensor:
        return self.table[tokens.cpu()].to(tokens.device)


class ImageTextNetwork(_Network):
    def __init__(self, reference: str, device: torch.device) -> None:
        import open_clip

        name, weights = f"local-dir:{model_folder(reference)}", model_folder(reference) / "open_clip_model.safetensors"
        if not weights.is_file():
            raise UserError(f"{reference}: it has no open_clip_model.safetensors. Name an open_clip SigLIP model.")
        # It would warn of random weights, which are replaced below.
        logging.getLogger("open_clip.factory").setLevel(logging.ERROR)
        with torch.device("meta"):
            model = open_clip.create_model(name, load_weights=False, device="meta")
        model.load_state_dict(load_file(weights), assign=True)
        model.text.token_embedding = _MappedVocabulary(model.text.token_embedding.weight.data)
        self._place(model, device)
        self._load_tokenizer = partial(open_clip.get_tokenizer, name)
        self.trunk = self.model.visual.trunk
        self.grid = self.trunk.patch_embed.grid_size[0]

    @cached_property
    def tokenizer(self) -> Any:
        """Return the tokenizer, which takes seconds to load and is not needed while every text is in the cache."""
        return self._load_tokenizer()

    @torch.inference_mode()
    def images(self, images: Sequence[np.ndarray], grid: int | None = None) -> np.ndarray:
        """Return each image's embedding. A `grid` of fewer patches a side than the network's saves time."""
        return _unit(self.trunk.attn_pool(self._tokens(images, grid or self.grid)))

    @torch.inference_mode()
    def regions(self, image: np.ndarray, focus: np.ndarray) -> np.ndarray:
        """Return an embedding for each row of `focus`, which holds logits to add to the pooling head's attention."""
        pool, tokens = self.trunk.attn_pool, self._tokens([image], self.grid)[0]
        keys, values = pool.kv(tokens).view(len(tokens), 2, pool.num_heads, -1).unbind(1)
        logits = (keys * pool.q(pool.latent).view(pool.num_heads, -1)).sum(dim=-1) * pool.scale
        weights = (torch.from_numpy(focus).to(self.device)[..., None] + logits / 2).softmax(dim=1).to(self.dtype)
        pooled = pool.proj(torch.einsum("rph,phd->rhd", weights, values).flatten(1))
        return _unit(pooled + pool.mlp(pool.norm(pooled)))

    def _tokens(self, images: Sequence[np.ndarray], grid: int) -> Tensor:
        config, side = self.model.visual.preprocess_cfg, grid * self.trunk.patch_embed.patch_size[0]
        pixels = self._batch([resized(image, side, side) for image in images], config["mean"], config["std"])
        # SigLIP's position table does not survive interpolation, but does survive leaving rows out.
        kept = torch.linspace(0, self.grid - 1, grid).round().long()
        positions = self.trunk.pos_embed.view(self.grid, self.grid, -1)[kept][:, kept].flatten(0, 1)
        patches = self.trunk.patch_embed.proj(pixels).flatten(2).transpose(1, 2)
        return self.trunk.norm(self.trunk.blocks(patches + positions))

    @torch.inference_mode()
    def text(self, text: str) -> np.ndarray:
        pieces = _pieces(text, self.tokenizer.tokenizer, self.tokenizer.context_length)
        return _unit(normalize(self.model.encode_text(self.tokenizer(pieces).to(self.device)).float()).mean(dim=0))

    def can_read(self, text: str) -> bool:
        """Return whether the tokenizer knows the text's language.

        An English vocabulary spells other languages out in scraps, or not at all.
        """
        tokenizer = self.tokenizer.tokenizer
        if len(tokenizer) >= SMALLEST_MULTILINGUAL_VOCABULARY:
            return True
        # Names are spelt out in any language, so only the words in lower case count.
        words = [word for word in re.findall(r"[^\W\d_]+", text) if word.islower()]
        whole = sum(len([piece for piece in tokenizer.tokenize(word) if piece != "▁"]) == 1 for word in words)
        return _is_latin(text) and (len(words) < 4 or 3 * whole >= len(words))


class VideoTextNetwork(_Network):
    def __init__(self, reference: str, device: torch.device) -> None:
        from transformers import AutoTokenizer, XCLIPModel

        self._place(load_weights(XCLIPModel, reference), device)
        self.tokenizer = AutoTokenizer.from_pretrained(model_folder(reference))

    @torch.inference_mode()
    def video(self, keys: Sequence[np.ndarray]) -> np.ndarray:
        config = self.model.config.vision_config
        chosen = np.linspace(0, len(keys) - 1, config.num_frames).round().astype(int)
        frames = [resized(keys[index], config.image_size, config.image_size) for index in chosen]
        return _unit(self.model.get_video_features(self._batch(frames, *IMAGENET)[None]).pooler_output[0])

    @torch.inference_mode()
    def text(self, text: str) -> np.ndarray:
        limit = self.model.config.text_config.max_position_embeddings
        pieces = _pieces(text, self.tokenizer, limit)
        tokens = self.tokenizer(pieces, padding=True, truncation=True, max_length=limit, return_tensors="pt")
        return _unit(
            normalize(self.model.get_text_features(**tokens.to(self.device)).pooler_output.float()).mean(dim=0)
        )

    def can_read(self, text: str) -> bool:
        return _is_latin(text)


ROLES: dict[str, type] = {"patches": PatchNetwork, "image_text": ImageTextNetwork, "video_text": VideoTextNetwork}


def _is_latin(text: str) -> bool:
    letters = [letter for letter in text if letter.isalpha()]
    return sum(map(str.isascii, letters)) > 0.7 * len(letters)


def _pieces(text: str, tokenizer: Any, limit: int) -> list[str]:
    """Cut a long text into even parts that each fit the network, so that all of it counts."""
    # SigLIP drops punctuation, which would join tags such as `1girl,solo` into one word.
    text = re.sub(r",(?=\S)", ", ", text)
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False).offset_mapping
    count = max(math.ceil(len(offsets) / (0.85 * limit)), 1)
    cuts = [0, *(offsets[len(offsets) * number // count][0] for number in range(1, count)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


def _unit(vectors: Tensor) -> np.ndarray:
    return normalize(vectors.float(), dim=-1).cpu().numpy()
