"""This network reads a clip's key frames in order. With many ratings, it learns what a linear head leaves over."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import conv1d, gelu, pad

from anialign.io.cache import Arrays

WIDTH, STEPS, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 32, 150, 0.01, 1.0, 0.1


def predict(network: Arrays, frames: np.ndarray) -> np.ndarray:
    weights = {name: torch.tensor(array) for name, array in network.items()}
    with torch.inference_mode():
        return _forward(weights, _standardised(weights, frames)).numpy()


def fit_network(frames: np.ndarray, matrix: sparse.csr_array, target: np.ndarray) -> Arrays:
    """Return the weights of a network whose outputs bring `matrix @ outputs` close to the target."""
    generator, count = torch.Generator().manual_seed(0), frames.shape[-1]
    flat = torch.tensor(frames).float().flatten(0, 1)
    fixed = {"mean": flat.mean(dim=0), "scale": flat.std(dim=0) + 1e-6}
    trained = {
        "project": torch.randn(count, WIDTH, generator=generator) / count**0.5 / 4,
        "mix": torch.randn(WIDTH, WIDTH, 3, generator=generator) / (3 * WIDTH) ** 0.5,
        "out": torch.zeros(3 * WIDTH),
    }
    optimiser = torch.optim.AdamW(
        [w.requires_grad_() for w in trained.values()], LEARNING_RATE, weight_decay=WEIGHT_DECAY
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    inputs = _standardised(fixed, frames)
    for _ in range(STEPS):
        kept = torch.rand(count, 1, generator=generator) > DROPOUT
        outputs = _forward(trained | {"project": trained["project"] * kept / (1 - DROPOUT)}, inputs)
        optimiser.zero_grad()
        # This is the gradient of half the mean squared error.
        outputs.backward(torch.tensor(matrix.T @ (matrix @ outputs.detach().numpy() - target) / len(target)).float())
        optimiser.step()
        schedule.step()
    return {name: weights.detach().numpy() for name, weights in (fixed | trained).items()}


def _standardised(weights: dict[str, Tensor], frames: np.ndarray) -> Tensor:
    return (torch.tensor(frames).float() - weights["mean"]) / weights["scale"]


def _forward(weights: dict[str, Tensor], frames: Tensor) -> Tensor:
    """Take [clip, frame, feature], and return one number for each clip."""
    steps = pad((frames @ weights["project"]).transpose(1, 2), (1, 1), "replicate")
    mixed = gelu(conv1d(steps, weights["mix"]))
    # The usual frame, the most marked one, and where the clip has got to by its end.
    pooled = torch.cat([mixed.mean(dim=-1), mixed.amax(dim=-1), mixed[..., -1] - mixed[..., 0]], dim=-1)
    return pooled @ weights["out"]
