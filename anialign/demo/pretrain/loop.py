"""The training loop that the autoencoder and the transformer share."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from anialign.models.devices import has_fast_bf16

CHECKPOINT_EVERY = 200


def fit(
    model: nn.Module, loss_at: Callable[[int], Tensor], steps: int, rate: float, checkpoint: Path, muon: bool = True
) -> None:
    """Train with Muon on the inner matrices and AdamW on the rest, going on from `checkpoint` if it exists.

    Without `muon`, AdamW takes all. Muon works in bf16, which on a CPU that lacks it costs five times all else.
    """
    inner = [p for name, p in model.named_parameters() if p.ndim > 1 and "block" in name and "norm" not in name]
    rest = [p for p in model.parameters() if all(p is not other for other in inner)]
    # Muon takes matrices only, so it updates flat views that share the kernels' memory.
    views = [nn.Parameter(_flat(p.detach())) for p in inner]
    adamw = functools.partial(torch.optim.AdamW, lr=rate, betas=(0.9, 0.98), weight_decay=0)
    optimisers = [
        torch.optim.Muon(views, lr=rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw") if muon else adamw(views),
        adamw(rest),
    ]
    first = 0
    if checkpoint.exists():
        first, weights, states = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(weights)
        for optimiser, state in zip(optimisers, states, strict=True):
            optimiser.load_state_dict(state)

    total = 0.0
    for step in range(first, steps):
        torch.manual_seed(step)
        with torch.autocast(rest[0].device.type, torch.bfloat16, enabled=has_fast_bf16(rest[0].device)):
            loss = loss_at(step)
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for view, weight in zip(views, inner, strict=True):
            assert weight.grad is not None
            view.grad = _flat(weight.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 100, 1, (steps - step) / (0.6 * steps))
            optimiser.step()
        total += loss.item()
        if (step + 1) % CHECKPOINT_EVERY == 0:
            print(f"{checkpoint.stem} {step + 1}/{steps}: loss {total / CHECKPOINT_EVERY:.4f}", file=sys.stderr)
            total = 0
            partial = checkpoint.with_suffix(".partial")
            torch.save((step + 1, model.state_dict(), [optimiser.state_dict() for optimiser in optimisers]), partial)
            partial.replace(checkpoint)


def _flat(weight: Tensor) -> Tensor:
    """3-D kernels are kept channels-last, which is the layout that the CPU convolves fastest."""
    return (weight.movedim(1, -1) if weight.ndim == 5 else weight).view(len(weight), -1)
