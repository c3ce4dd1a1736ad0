"""A tiny random pipeline of the real classes for each production generator, configured as its release is."""

import numpy as np
import torch
from diffusers import (
    AutoencoderKLCogVideoX,
    AutoencoderKLWan,
    CogVideoXDPMScheduler,
    CogVideoXImageToVideoPipeline,
    CogVideoXTransformer3DModel,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanPipeline,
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
PROMPT = "a  girl &amp; her cat jump"
IMAGES = np.random.default_rng(0).integers(256, size=(2, 4, 8, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
GPU = torch.cuda.is_available()
# In levels of 255. A frame is rounded to whole levels; in bf16, batching alone moves it.
SAME_IN_FP32 = 0.26
SAME, ROUNDING = (1.0, 2e-2) if GPU else (SAME_IN_FP32, 1e-4)


def distance(first, second):
    assert first.shape == second.shape == (9, 32, 64, 3)
    return np.abs(first - second).mean()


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


def stock_frames(pipeline, sampler, prompt, seed, **pictures):
    """What diffusers' own pipeline samples with our sampler's values, from 0 to 255."""
    frames = pipeline(
        **pictures,
        prompt=prompt,
        negative_prompt=sampler.negative_prompt,
        width=sampler.width,
        height=sampler.height,
        num_frames=sampler.frames,
        num_inference_steps=sampler.steps,
        guidance_scale=sampler.guidance,
        generator=torch.Generator().manual_seed(seed),
        output_type="np",
        **{"use_dynamic_cfg": True} if sampler.dynamic_guidance else {},
    ).frames[0]
    return 255 * frames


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
    small, older, from_text = model == "wan2.2-5b", model in ("wan2.1-14b", "wan2.1-flf2v"), "t2v" in model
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
            # CLIP gives 50 tokens for each of two pictures.
            pos_embed_seq_len=100 if "flf2v" in model else None,
            num_attention_heads=2,
            attention_head_dim=12,
            num_layers=2,
            in_channels=4 if small or from_text else 12,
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
    if "flf2v" in model:
        torch.nn.init.normal_(parts["transformer"].condition_embedder.image_embedder.pos_embed)
    if model.endswith("a14b"):
        parts |= {"transformer_2": transformer(), "boundary_ratio": 0.9}
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    kind = WanPipeline if from_text else WanImageToVideoPipeline
    return kind(tokenizer, UMT5EncoderModel(UMT5Config(**TEXT)).eval(), vae, scheduler, **parts)
