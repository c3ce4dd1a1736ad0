"""What a generator's clips and steps take in disk and memory, from its shape alone."""

from dataclasses import dataclass

from anialign.models.generators.base import Family, Preset, Sampler

# Of near-lossless H.264, on animation.
BITS_PER_PIXEL = 0.4
# Copies of one block's input that its backward pass holds at once.
WORKING_COPIES = 36
# An adapter's weights: the model's copy and gradients, the optimiser's copy and moments, and each side's gradient.
BYTES_PER_TUNED_WEIGHT = 34
LIBRARY_BYTES = 3e9
# UMT5-XXL in bf16. T5-XXL's is a little smaller.
ENCODER_BYTES = 11.4e9


@dataclass(frozen=True)
class HostBytes:
    """The main memory that a GPU stage takes on one machine."""

    per_process: float
    shared: float
    """Memory-mapped weights, which lie in the page cache once for all processes."""
    processes: int

    @property
    def total(self) -> float:
        return self.shared + self.processes * self.per_process


def tokens(preset: Preset, sampler: Sampler) -> int:
    return ((sampler.frames - 1) // 4 + 1) * sampler.width * sampler.height // preset.pixels_per_token


def clip_bytes(preset: Preset, sampler: Sampler) -> float:
    """Return the bytes that a clip's video and latents take on disk."""
    return sampler.frames * sampler.width * sampler.height * BITS_PER_PIXEL / 8 + 4 * 128 * tokens(preset, sampler)


def weight_bytes(preset: Preset) -> float:
    """Return the bytes of all the model's transformers, in bf16."""
    return 2 * preset.parameters * preset.experts


def host_bytes(preset: Preset, processes: int, fp8: bool = False) -> HostBytes:
    """Return the most main memory that so many processes take, each with a GPU of its own."""
    if preset.small:
        return HostBytes(LIBRARY_BYTES + 2 * weight_bytes(preset), 0, processes)
    # A process casts the text encoder for itself, and later the weights to fp8. It never holds both.
    private = max(ENCODER_BYTES, weight_bytes(preset) / 2 if fp8 else 0)
    return HostBytes(LIBRARY_BYTES + private, weight_bytes(preset), processes)


def cast_copy_bytes(preset: Preset) -> float:
    """Return the most disk that the cache takes for transformers that are not stored in bf16."""
    return 0 if preset.small else weight_bytes(preset)


def training_bytes(family: Family, preset: Preset, sampler: Sampler, rank: int, fp8: bool, offload: bool) -> float:
    """Return the bytes that training takes on one GPU."""
    weights = preset.parameters * (1 if fp8 else 2) / (preset.layers if offload else 1)
    activations = 2 * tokens(preset, sampler) * preset.width * (preset.layers + WORKING_COPIES) * preset.batch
    tuned_weights = 2 * rank * preset.width * family.tuned_projections * preset.layers
    return weights + activations + BYTES_PER_TUNED_WEIGHT * tuned_weights
