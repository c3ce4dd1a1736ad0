"""A tiny random pipeline of the real classes for each production generator, configured as its release is."""

import torch
from diffusers import (
    AutoencoderKLCogVideoX,
    AutoencoderKLWan,
    CogVideoXDPMScheduler,
    CogVideoXImageToVideoPipeline,
    CogVideoXTransformer3DModel,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanTransformer3DModel,
)
from transformers import (
    AutoTokenizer,
    CLIPImageProcessor,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
    T5Config,
    T5EncoderModel,
    UMT5Config,
    UMT5EncoderModel,
)

from anialign.models.generators.cogvideox import CEL_TINY

MODELS = ("cogvideox-5b", "cogvideox1.5-5b", "wan2.1-14b", "wan2.2-a14b", "wan2.2-5b")
SHAPE = {"width": 64, "height": 32, "frames": 9}
TEXT = {"vocab_size": 200, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}


def tiny_pipeline(model):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(CEL_TINY / "tokenizer")
    pipeline = _wan(model, tokenizer) if model.startswith("wan") else _cogvideox("1.5" in model, tokenizer)
    # As initialised, the blocks do so little that a wrong input would hardly show in the clip.
    for expert in filter(None, (pipeline.transformer, pipeline.components.get("transformer_2"))):
        for name, weight in expert.named_parameters():
            if name.endswith(("to_out.0.weight", "proj_out.weight")):
                weight.data *= 3
    return pipeline


def _cogvideox(newer, tokenizer):
    vae = AutoencoderKLCogVideoX(
        block_out_channels=(8,) * 4,
        latent_channels=4,
        layers_per_block=1,
        norm_num_groups=2,
        scaling_factor=0.7,
        invert_scale_latents=newer,
    )
    # Narrow, as the trained one is.
    torch.nn.init.constant_(vae.encoder.conv_out.conv.bias[4:], -28)
    own = {"patch_size_t": 2, "ofs_embed_dim": 8, "sample_height": 12, "sample_width": 12}
    transformer = CogVideoXTransformer3DModel(
        **own if newer else {"use_learned_positional_embeddings": True, "sample_height": 4, "sample_width": 8},
        num_attention_heads=2,
        attention_head_dim=16,
        num_layers=2,
        in_channels=8,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=16,
        sample_frames=9,
        use_rotary_positional_embeddings=True,
    )
    scheduler = CogVideoXDPMScheduler(
        prediction_type="v_prediction", rescale_betas_zero_snr=True, timestep_spacing="trailing", snr_shift_scale=1.0
    )
    return CogVideoXImageToVideoPipeline(
        tokenizer, T5EncoderModel(T5Config(**TEXT)).eval(), vae, transformer, scheduler
    )


def _wan(model, tokenizer):
    small, older = model == "wan2.2-5b", model == "wan2.1-14b"
    patched = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
    vae = AutoencoderKLWan(
        **patched if small else {},
        base_dim=4,
        z_dim=4,
        dim_mult=[1, 1, 1, 1],
        num_res_blocks=1,
        latents_mean=[0.1, -0.2, 0.3, 0.0],
        latents_std=[0.5, 0.25, 0.3, 0.4],
    )

    def transformer():
        return WanTransformer3DModel(
            **{"image_dim": 8, "added_kv_proj_dim": 24} if older else {},
            num_attention_heads=2,
            attention_head_dim=12,
            num_layers=2,
            in_channels=4 if small else 12,
            out_channels=4,
            text_dim=16,
            freq_dim=16,
            ffn_dim=32,
            rope_max_seq_len=32,
        )

    parts = {"expand_timesteps": small, "transformer": transformer()}
    if older:
        config = CLIPVisionConfig(hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2)
        parts |= {"image_encoder": CLIPVisionModelWithProjection(config), "image_processor": CLIPImageProcessor()}
    if model == "wan2.2-a14b":
        parts |= {"transformer_2": transformer(), "boundary_ratio": 0.9}
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    return WanImageToVideoPipeline(tokenizer, UMT5EncoderModel(UMT5Config(**TEXT)).eval(), vae, scheduler, **parts)
