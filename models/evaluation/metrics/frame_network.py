"""A timm network that stands in for DINO (the subject) and for DreamSim and CLIP (the background)."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from torch.nn.functional import adaptive_avg_pool2d, interpolate, normalize

from anialign.errors import UserError
from anialign.models.hub import model_folder

SIDE, AT_ONCE = 224, 16
RIM = torch.nn.functional.pad(torch.zeros(2, 2), (1, 1, 1, 1), value=1).bool()


class FrameNetwork:
    def __init__(self, reference: str, device: torch.device) -> None:
        folder = model_folder(reference)
        if not (folder / "model.safetensors").is_file():
            raise UserError(f"{reference}: it has no model.safetensors. Name a timm model in evaluate.network.")
        self.model, self.device = timm.create_model(f"local-dir:{folder}", pretrained=True).to(device).eval(), device
        config = self.model.pretrained_cfg
        self.mean, self.std = (torch.tensor(config[name], device=device).view(3, 1, 1) for name in ("mean", "std"))

    @torch.inference_mode()
    def __call__(self, frames: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return unit vectors: the last stage over the whole frame, and a middle stage around its rim."""
        subjects, backgrounds = [], []
        # Enlarging a small frame further shows the network nothing new.
        side = min(SIDE, 2 * min(frames[0].shape[:2]))
        for first in range(0, len(frames), AT_ONCE):
            pixels = (
                torch.from_numpy(np.stack(frames[first : first + AT_ONCE])).to(self.device).permute(0, 3, 1, 2) / 255
            )
            pixels = (interpolate(pixels, (side, side), mode="bilinear", antialias=True) - self.mean) / self.std
            stages = self.model.forward_intermediates(pixels, intermediates_only=True)
            subjects.append(stages[-1].mean(dim=(2, 3)))
            backgrounds.append(adaptive_avg_pool2d(stages[len(stages) // 2], 4)[:, :, RIM].flatten(1))
        return {
            "subject": normalize(torch.cat(subjects)).cpu().numpy(),
            "background": normalize(torch.cat(backgrounds)).cpu().numpy(),
        }
