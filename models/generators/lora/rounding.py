"""What rounding leaves of an adapter that is merged into 16-bit weights. Its changes are about as small as theirs."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from anialign.models.generators.lora.weights import LoraWeights
from anialign.models.generators.stored_weights import StoredWeights

MEASURED_ROWS = 64
Expert = tuple[StoredWeights, Sequence[LoraWeights], LoraWeights]
"""A transformer's weights, the user's LoRAs on it, and the adapter."""


def stochastic_bf16(values: Tensor, stream: torch.Generator) -> Tensor:
    """Round fp32 up or down by chance, so that on average no change is lost, however small it is."""
    # bf16 is the upper half of fp32's bits.
    noise = torch.randint(1 << 16, values.shape, generator=stream, dtype=torch.int32)
    return ((values.contiguous().view(torch.int32) + noise) & -(1 << 16)).view(torch.float32).bfloat16()


def merged(name: str, weight: Tensor, loras: Sequence[LoraWeights], rows: slice = slice(None)) -> Tensor:
    return reduce(lambda values, lora: lora.added_to(name, values, rows), loras, weight.float())


def kept_share(experts: Sequence[Expert], dtype: torch.dtype, rounded_first: bool) -> float | None:
    """Return how much of the adapter's change is left after plain rounding. None if it changes nothing.

    It is the projection of the rounded change on the exact one, over some rows of every weight. `rounded_first` says
    that the base has that type before the merge, which is the worst case: a small change then rounds back to it.
    """
    kept = whole = 0.0
    for weights, loras, adapter in experts:
        for name in adapter.names:
            rows = slice(None, None, max(1, len(weights.tensors[name]) // MEASURED_ROWS))
            before = merged(name, weights.read(name, dtype if rounded_first else torch.float32, rows), loras, rows)
            change = adapter.added_to(name, torch.zeros_like(before), rows)
            left = (before + change).to(dtype).float() - before.to(dtype).float()
            kept, whole = kept + (left * change).sum().item(), whole + change.square().sum().item()
    return kept / whole if whole else None
