"""The one place that chooses a device. Every network is handed the one that it is to run on."""

import os
from typing import TYPE_CHECKING, TypeAlias

from anialign.errors import UserError

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | str | None"
"""None stands for this process's own. It is resolved only when a network loads, since importing torch takes seconds."""


def resolve_device(device: Device = None) -> "torch.device":
    """Return the device, with a GPU's index filled in.

    The current CUDA device belongs to a thread, so a bare "cuda" would mean GPU 0 in every rank's pool threads.
    """
    import torch

    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, TypeError) as error:
        raise UserError(f"The device {device!r} is unknown. Name one such as cpu, cuda or cuda:1.") from error
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise UserError(f"The device is {chosen}, but torch sees {torch.cuda.device_count()} GPUs here.")
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return chosen
