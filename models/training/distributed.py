"""The processes that share one training, joined by accelerate. There may be only one."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

# NCCL gives up after ten minutes, and one process can be that far behind in sampling a single validation clip.
LONGEST_WAIT = timedelta(hours=6)


class Distributed:
    def __init__(self) -> None:
        """Join the other processes. Do so before the model loads, since this sets the current device."""
        self.state = PartialState(cpu=not torch.cuda.is_available(), timeout=LONGEST_WAIT)
        self.size, self.is_main = self.state.num_processes, self.state.is_main_process

    def shard[Item](self, items: Sequence[Item]) -> list[Item]:
        return list(items[self.state.process_index :: self.size])

    def all_reduce(self, tensor: Tensor) -> Tensor:
        return reduce(tensor, "sum") if self.size > 1 else tensor

    def all_gather[Result](self, results: list[Result]) -> list[Result]:
        return gather_object(results) if self.size > 1 else results

    def map[Item, Result](self, work: Callable[[list[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        """Return every item's result, in order. Shards are padded to one length, since FSDP needs equal calls."""
        padded = [*items, *[items[0]] * (-len(items) % self.size)]
        length = len(padded) // self.size
        return self.all_gather(work(padded[self.state.process_index * length :][:length]))[: len(items)]
