"""Places frozen weights that do not fit on one device: offloaded to the CPU, or sharded over devices."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module, Parameter


class CpuOffload:
    """Brings a module's weights to the device when it is called, and keeps them there until another is.

    diffusers' offloading takes them away after the forward pass, where a backward pass still needs them. And since
    these weights never change, none is ever copied back.
    """

    def __init__(self, modules: Sequence[Module], device: torch.device) -> None:
        self.device = device
        self.homes = {module: [(weight, weight.data) for weight in module.parameters()] for module in modules}
        self.resident: list[tuple[Parameter, Tensor]] = []
        for module in modules:
            module.register_forward_pre_hook(lambda called, _: self.bring(called))

    def bring(self, module: Module) -> None:
        wanted = self.homes[module]
        if wanted is not self.resident:
            for weight, home in self.resident:
                weight.data = home
            for weight, home in wanted:
                weight.data = home.to(self.device)
            self.resident = wanted


def place(experts: Sequence[Module], offloaded: Sequence[Module], device: torch.device) -> None:
    """Move the experts to the device for good, except for the `offloaded` modules, which go there when called."""
    offload = CpuOffload(offloaded, device)
    on_cpu = {weight for weights in offload.homes.values() for weight, _ in weights}
    for tensor in (tensor for expert in experts for tensor in (*expert.parameters(), *expert.buffers())):
        if tensor not in on_cpu:
            tensor.data = tensor.data.to(device)


def shard(expert: Module, blocks: Sequence[Module], device: torch.device) -> None:
    """Shard the blocks' large matrices with FSDP. LoRAs and small weights stay whole on every device."""
    from torch.distributed import get_world_size, init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (get_world_size(),))
    large = {w for block in blocks for name, w in block.named_parameters() if w.ndim == 2 and "lora_" not in name}
    whole = set(expert.parameters()) - large
    for tensor in (*whole, *expert.buffers()):
        tensor.data = tensor.data.to(device)
    for module in (*blocks, expert):
        fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=True)
