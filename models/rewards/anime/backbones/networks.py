"""These are the reward's pretrained networks. Pictures go in as uint8 RGB, and unit vectors come out."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.overrides import TorchFunctionMode

from anialign.errors import UserError
from anialign.models.hub import load_weights, model_folder
from anialign.models.rewards.anime.features.footage import resized, scaled_to_area
from anialign.models.rewards.anime.features.picture import Patches

SMALLEST_MULTILINGUAL_VOCABULARY = 100_000
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Network:
    """This base class holds a model on the device that it was handed, in the fastest type there."""

    def _place(self, model: Any, device: torch.device) -> None:
        self.device, self.dtype = device, torch.bfloat16 if _has_fast_bf16(device) else torch.float32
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


class _WithoutRandomFills(TorchFunctionMode):
    """This mode skips open_clip's random initialisation, which takes most of its loading time.

    That is safe because it then loads every weight strictly.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "kaiming_uniform_", "normal_", "erfinv_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


class ImageTextNetwork(_Network):
    def __init__(self, reference: str, device: torch.device) -> None:
        import open_clip

        name = f"local-dir:{model_folder(reference)}"
        # Without weights that it knows, open_clip would carry on with random ones.
        if not (model_folder(reference) / "open_clip_model.safetensors").is_file():
            raise UserError(f"{reference}: it has no open_clip_model.safetensors. Name an open_clip SigLIP model.")
        with _WithoutRandomFills():
            self._place(open_clip.create_model(name), device)
        self.tokenizer = open_clip.get_tokenizer(name)
        self.trunk = self.model.visual.trunk
        self.grid = self.trunk.patch_embed.grid_size[0]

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
        letters = [letter for letter in text if letter.isalpha()]
        # Names are spelt out in any language, so only the words in lower case count.
        words = [word for word in re.findall(r"[^\W\d_]+", text) if word.islower()]
        whole = sum(len([piece for piece in tokenizer.tokenize(word) if piece != "▁"]) == 1 for word in words)
        return sum(map(str.isascii, letters)) > 0.7 * len(letters) and (len(words) < 4 or 3 * whole >= len(words))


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


ROLES: dict[str, type] = {"patches": PatchNetwork, "image_text": ImageTextNetwork, "video_text": VideoTextNetwork}


def _pieces(text: str, tokenizer: Any, limit: int) -> list[str]:
    """Cut a long text into even runs of words that each fit the network, so that all of it counts."""
    words = text.split()
    totals = np.cumsum([len(ids) for ids in tokenizer(words, add_special_tokens=False).input_ids])
    count = math.ceil(totals[-1] / (0.85 * limit))
    cuts = np.searchsorted(totals, np.linspace(0, totals[-1], count + 1)[1:-1])
    return [" ".join(run) for run in np.split(np.array(words, object), cuts) if len(run)]


def _has_fast_bf16(device: torch.device) -> bool:
    """Return whether the device has native bf16, without which bf16 is slower than fp32."""
    if device.type != "cuda":
        return torch.cpu._is_avx512_bf16_supported()
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported()


def _unit(vectors: Tensor) -> np.ndarray:
    return normalize(vectors.float(), dim=-1).cpu().numpy()
