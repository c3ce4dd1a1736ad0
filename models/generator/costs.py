"""What a generator's clips and steps take in disk and memory, from its shape alone."""

from anialign.models.generator.presets import Preset, Sampler

# Of near-lossless H.264, on animation.
BITS_PER_PIXEL = 0.4
# Copies of one block's input that its backward pass holds at once.
WORKING_COPIES = 36
# An adapter's weights: the model's copy and gradients, the optimiser's copy and moments, and each side's gradient.
BYTES_PER_TUNED_WEIGHT = 34


def tokens(preset: Preset, sampler: Sampler) -> int:
    return ((sampler.frames - 1) // 4 + 1) * sampler.width * sampler.height // preset.pixels_per_token


def clip_bytes(preset: Preset, sampler: Sampler) -> float:
    """Its video and its latents."""
    return sampler.frames * sampler.width * sampler.height * BITS_PER_PIXEL / 8 + 4 * 128 * tokens(preset, sampler)


def weight_bytes(preset: Preset) -> float:
    """Of every transformer, in bf16."""
    return 2 * preset.parameters * preset.experts


def training_bytes(preset: Preset, sampler: Sampler, rank: int, fp8: bool, offload: bool) -> float:
    """On one GPU."""
    weights = preset.parameters * (1 if fp8 else 2) / (preset.layers if offload else 1)
    activations = 2 * tokens(preset, sampler) * preset.width * (preset.layers + WORKING_COPIES) * preset.batch
    projections = 8 if preset.family == "wan" else 4
    return weights + activations + BYTES_PER_TUNED_WEIGHT * 2 * rank * preset.width * projections * preset.layers
