"""The one place that chooses a device. Every network is handed the one that it is to run on."""

import os
import shutil
import subprocess
from typing import TYPE_CHECKING

from anialign.errors import UserError

if TYPE_CHECKING:
    import torch

type Device = torch.device | str | None
"""None stands for this process's own. It is resolved only when a network loads, since importing torch takes seconds."""


def resolve_device(device: Device = None) -> torch.device:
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


def require_gpu(model: str, way_out: str) -> None:
    """Refuse to go on without a GPU that torch can use, and say why there is none."""
    import torch

    if torch.cuda.is_available():
        return
    cause = "this machine has none"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        said = subprocess.run(query, capture_output=True, text=True, check=False)
        first = (said.stdout + said.stderr).strip().partition("\n")[0]
        cause = f"nvidia-smi fails ({first})"
        if not said.returncode:
            built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs alone"
            cause = f"torch, which is built for {built}, can use none with driver {first}. CUDA 13 needs driver 580"
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            cause = "CUDA_VISIBLE_DEVICES hides them all"
    raise UserError(f"{model} needs a GPU, and {cause}. {way_out} runs it on the CPU, at hours for each clip.")


def device_name(device: torch.device) -> str:
    import torch

    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether the device has native bf16, without which bf16 is slower than fp32."""
    import torch

    if device.type != "cuda":
        return torch.cpu._is_avx512_bf16_supported()
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported()
