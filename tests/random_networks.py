"""Folders of every network that a run loads, with the released architectures and random weights."""

import json

import open_clip
import timm
import torch
from diffusers import AutoencoderKLCogVideoX, AutoencoderKLWan, CogVideoXTransformer3DModel, WanTransformer3DModel
from safetensors.torch import save_file
from tiny_pipelines import tiny_pipeline
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import (
    AutoTokenizer,
    Dinov2Config,
    Dinov2Model,
    PreTrainedTokenizerFast,
    T5Config,
    T5EncoderModel,
    UMT5Config,
    UMT5EncoderModel,
    XCLIPConfig,
    XCLIPModel,
)

from anialign.models.generators.cogvideox import CEL_TINY
from anialign.models.rewards.anime.backbones.networks import SMALLEST_MULTILINGUAL_VOCABULARY as WORDS

XXL = {"d_model": 4096, "d_kv": 64, "d_ff": 10240, "num_layers": 24, "num_heads": 64, "feed_forward_proj": "gated-gelu"}
FULL_SIZE = {
    "cogvideox-5b": {
        "text_encoder": lambda: T5EncoderModel(T5Config(vocab_size=32128, **XXL)).bfloat16(),
        "vae": lambda: AutoencoderKLCogVideoX(scaling_factor=0.7),
        "transformer": lambda: CogVideoXTransformer3DModel(
            num_attention_heads=48,
            num_layers=42,
            in_channels=32,
            use_rotary_positional_embeddings=True,
            use_learned_positional_embeddings=True,
        ).bfloat16(),
    },
    "wan2.2-5b": {
        "text_encoder": lambda: UMT5EncoderModel(UMT5Config(vocab_size=256384, **XXL)).bfloat16(),
        "vae": lambda: AutoencoderKLWan(
            base_dim=160,
            decoder_base_dim=256,
            z_dim=48,
            latents_mean=[0.0] * 48,
            latents_std=[1.0] * 48,
            is_residual=True,
            in_channels=12,
            out_channels=12,
            patch_size=2,
            scale_factor_spatial=16,
        ),
        "transformer": lambda: WanTransformer3DModel(
            num_attention_heads=24, num_layers=30, ffn_dim=14336, in_channels=48, out_channels=48
        ).bfloat16(),
    },
}


def write_full_size_pipeline(model, folder):
    """The index, the scheduler and the tokenizer do not depend on the size, so they are the tiny pipeline's."""
    tiny_pipeline(model).save_pretrained(folder)
    for part, make in FULL_SIZE[model].items():
        for file in (folder / part).iterdir():
            file.unlink()
        # Drawing five billion numbers takes a minute on a CPU.
        with torch.device("cuda"):
            network = make()
        network.save_pretrained(folder / part)
        del network
        torch.cuda.empty_cache()


def write_judging_networks(folder, layers):
    """Write the `standard` reward's networks and the evaluation's, and return the settings that name them."""
    roles = {role: folder / role for role in ("patches", "image_text", "video_text")}
    depth = {"num_hidden_layers": layers}
    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, **depth)).save_pretrained(roles["patches"])
    text = {"vocab_size": 200, "bos_token_id": 0, "eos_token_id": 1, **depth}
    XCLIPModel(XCLIPConfig(text_config=text, vision_config=depth, prompt_layers=1)).save_pretrained(roles["video_text"])
    AutoTokenizer.from_pretrained(CEL_TINY / "tokenizer").save_pretrained(roles["video_text"])
    _write_siglip(roles["image_text"], layers)
    timm.models.save_for_hf(timm.create_model("resnet18"), folder / "frames", safe_serialization=True)
    return {
        "reward": {"backbones": "standard", "roles": {role: str(path) for role, path in roles.items()}},
        "evaluate": {"network": str(folder / "frames")},
    }


def _write_siglip(folder, layers):
    words = Tokenizer(WordLevel({str(number): number for number in range(WORDS)}, unk_token="1"))
    words.pre_tokenizer = Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0").save_pretrained(folder)
    config = open_clip.get_model_config("ViT-B-16-SigLIP2")
    config["text_cfg"] |= {"vocab_size": WORDS, "layers": layers, "heads": layers, "width": 64 * layers}
    config["vision_cfg"] |= {"timm_model_kwargs": {"depth": layers}}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
