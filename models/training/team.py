"""The processes that share one training, joined by accelerate. Alone, a process is a team of one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")


class Team:
    def __init__(self) -> None:
        """Make it before the generator, since it chooses this process's device."""
        self.state = PartialState(cpu=not torch.cuda.is_available())
        self.size, self.leads = self.state.num_processes, self.state.is_main_process

    def share(self, items: Sequence[Item]) -> list[Item]:
        return list(items[self.state.process_index :: self.size])

    def total(self, tensor: Tensor) -> Tensor:
        return reduce(tensor, "sum") if self.size > 1 else tensor

    def gathered(self, own: list[Result]) -> list[Result]:
        return gather_object(own) if self.size > 1 else own

    def each(self, work: Callable[[list[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        """The results of all, in order. Shares are padded to one length: sharded weights need equal calls."""
        padded = [*items, *[items[0]] * (-len(items) % self.size)]
        length = len(padded) // self.size
        return self.gathered(work(padded[self.state.process_index * length :][:length]))[: len(items)]
