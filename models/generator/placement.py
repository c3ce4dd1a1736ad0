"""Keeps the frozen weights of only one expert, or only one block, on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module, Parameter


class Turns:
    """A module's weights come to the device when it is called, and stay until another is.

    diffusers' offloading takes them away after the forward pass, where a backward pass still needs them. And since
    these weights never change, none is ever copied back.
    """

    def __init__(self, modules: Sequence[Module], device: torch.device) -> None:
        self.device = device
        self.homes = {module: [(weight, weight.data) for weight in module.parameters()] for module in modules}
        self.resident: list[tuple[Parameter, Tensor]] = []
        for module in modules:
            module.register_forward_pre_hook(lambda called, _: self.bring(called))

    def bring(self, module: Module | None) -> None:
        wanted = self.homes[module] if module is not None else []
        if wanted is not self.resident:
            for weight, home in self.resident:
                weight.data = home
            for weight, home in wanted:
                weight.data = home.to(self.device)
            self.resident = wanted


def place(experts: Sequence[Module], taking_turns: Sequence[Module], device: torch.device) -> Turns:
    """Moves everything else to the device for good."""
    turns = Turns(taking_turns, device)
    waiting = {weight for weights in turns.homes.values() for weight, _ in weights}
    for tensor in (tensor for expert in experts for tensor in (*expert.parameters(), *expert.buffers())):
        if tensor not in waiting:
            tensor.data = tensor.data.to(device)
    return turns
