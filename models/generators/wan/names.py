"""The vendor's names for Wan's weights, which ComfyUI and most trainers use, given diffusers' names."""

import re
from collections.abc import Mapping

from anialign.models.generators.base import Config

# Each table is applied from top to bottom.
TRANSFORMER = {
    r"\.attn1\.": ".self_attn.",
    r"\.attn2\.": ".cross_attn.",
    r"\.to_([qkv])\.": r".\1.",
    r"\.to_out\.0\.": ".o.",
    r"\.add_([kv])_proj\.": r".\1_img.",
    r"\.norm_added_k\.": ".norm_k_img.",
    r"\.ffn\.net\.(\d)(\.proj)?\.": r".ffn.\1.",
    r"^(blocks\.\d+)\.norm2\.": r"\1.norm3.",
    r"^scale_shift_table": "head.modulation",
    r"\.scale_shift_table": ".modulation",
    r"^proj_out\.": "head.head.",
    r"^condition_embedder\.": "",
    r"^(time|text)_embedder\.linear_1\.": r"\1_embedding.0.",
    r"^(time|text)_embedder\.linear_2\.": r"\1_embedding.2.",
    r"^time_proj\.": "time_projection.1.",
    r"^image_embedder\.pos_embed": "img_emb.emb_pos",
    r"^image_embedder\.norm1\.": "img_emb.proj.0.",
    r"^image_embedder\.ff\.net\.0\.proj\.": "img_emb.proj.1.",
    r"^image_embedder\.ff\.net\.2\.": "img_emb.proj.3.",
    r"^image_embedder\.norm2\.": "img_emb.proj.4.",
}
TEXT_ENCODER = {
    r"^(shared|encoder\.embed_tokens)\.": "token_embedding.",
    r"^encoder\.final_layer_norm\.": "norm.",
    r"^encoder\.block\.": "blocks.",
    r"layer\.0\.SelfAttention\.relative_attention_bias": "pos_embedding.embedding",
    r"layer\.0\.SelfAttention": "attn",
    r"layer\.0\.layer_norm": "norm1",
    r"layer\.1\.layer_norm": "norm2",
    r"layer\.1\.DenseReluDense\.wi_0": "ffn.gate.0",
    r"layer\.1\.DenseReluDense\.wi_1": "ffn.fc1",
    r"layer\.1\.DenseReluDense\.wo": "ffn.fc2",
}
VAE = {
    r"\.norm1\.": ".residual.0.",
    r"\.conv1\.": ".residual.2.",
    r"\.norm2\.": ".residual.3.",
    r"\.conv2\.": ".residual.6.",
    r"\.conv_shortcut\.": ".shortcut.",
    r"mid_block\.resnets\.0": "middle.0",
    r"mid_block\.attentions\.0": "middle.1",
    r"mid_block\.resnets\.1": "middle.2",
    r"\.conv_in\.": ".conv1.",
    r"\.norm_out\.": ".head.0.",
    r"\.conv_out\.": ".head.2.",
    r"^quant_conv\.": "conv1.",
    r"^post_quant_conv\.": "conv2.",
    r"\.(down|up)_blocks\.": r".\1samples.",
}
VAE_LEVEL = re.compile(r"(down|up)samples\.(\d+)\.(?:resnets\.(\d+)|downsampler|upsampler(?:s\.0)?)\.")


def vendor_name(part: str, config: Config, name: str) -> str:
    if part == "vae":
        return VAE_LEVEL.sub(lambda level: _vae_layer(level, config), _renamed(name, VAE))
    return _renamed(name, TEXT_ENCODER if part == "text_encoder" else TRANSFORMER)


def _renamed(name: str, table: Mapping[str, str]) -> str:
    for ours, theirs in table.items():
        name = re.sub(ours, theirs, name)
    return name


def _vae_layer(match: re.Match[str], config: Config) -> str:
    """Name a layer of one level. Wan2.2's VAE numbers them within the level, and Wan2.1's through all levels."""
    way, level, block = match.groups()
    blocks = config["num_res_blocks"] + (way == "up")
    # The resampler follows the level's residual blocks.
    number = int(block) if block else blocks
    if config.get("is_residual"):
        return f"{way}samples.{level}.{way}samples.{number}."
    return f"{way}samples.{int(level) * (blocks + 1) + number}."
