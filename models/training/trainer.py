"""One optimiser step. Its noise follows from the seed and the step's number alone, whoever computes it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anialign import plugins
from anialign.errors import PluginError, UserError
from anialign.io.files import derived_seed
from anialign.models.algorithms.base import Algorithm, Clip, Example, margin
from anialign.models.generators.base import Tuning
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.parallel import in_batches
from anialign.models.training.data import Noised, layout, load
from anialign.models.training.distributed import Distributed

WARMUP_STEPS = 10
DRIFT_PROBES = 32
Metrics = dict[str, float]


class Trainer:
    def __init__(
        self,
        adapter: Adapter,
        algorithm: Algorithm,
        tuning: Tuning,
        seed: int,
        distributed: Distributed,
        blamed: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Set up the optimiser. `blamed` is the generator's method of that name, which names a failing plug-in."""
        self.adapter, self.model, self.distributed = adapter, adapter.model, distributed
        self.algorithm, self.tuning, self.seed, self.blamed = algorithm, tuning, seed, blamed
        if self.model.sharded and tuning.pairs_per_step % distributed.size:
            raise UserError(
                f"With fsdp, finetune.pairs_per_step must be a multiple of the {distributed.size} processes."
            )
        self.optimiser = torch.optim.AdamW(adapter.vectors, lr=tuning.learning_rate, weight_decay=0)

    def step(self, examples: Sequence[Example], step: int) -> Metrics:
        metrics = self.backward(examples, step)
        self.update(step)
        return metrics

    def backward(self, examples: Sequence[Example], step: int) -> Metrics:
        """Compute the step's gradient and return its metrics. The weights and the optimiser do not change."""
        rng = np.random.default_rng(derived_seed(self.seed, "noise", step))
        # A whole step trains one expert, so that the other can stay off the device.
        spans = np.maximum(self.model.spans, float(self.tuning.least_noise))
        expert = rng.choice(len(spans), p=np.diff(spans)[:, 0] / np.diff(spans).sum())
        draws = [
            (example, Noised(example.clips[0], int(rng.integers(2**62)), rng.uniform(*spans[expert])))
            for example in examples
        ]
        vector = self.adapter.vectors[expert]
        gradient = torch.zeros_like(vector)
        totals: Metrics = defaultdict(float)
        at_once = max(self.model.batch // max(len(example.clips) for example in examples), 1)
        for batch in in_batches(
            self.distributed.shard(draws), lambda draw: (layout(draw[1].clip), len(draw[0].clips)), at_once
        ):
            batch_gradient, values = self._gradient(batch, expert)
            gradient += batch_gradient
            for name, value in values.items():
                totals[name] += value
        self.optimiser.zero_grad()
        vector.grad = self.distributed.all_reduce(gradient) / len(examples)
        norm = torch.nn.utils.clip_grad_norm_(vector, 1.0)
        per_process = self.distributed.all_gather([dict(totals)])
        means = {name: sum(sums.get(name, 0) for sums in per_process) / len(examples) for name in per_process[0]}
        return {**means, "gradient_norm": norm.item()}

    def update(self, step: int) -> None:
        """Apply the gradient that `backward` has computed. This is quick, and waits for no other process."""
        rate = min(step / WARMUP_STEPS, 2 * (1 - (step - 1) / self.tuning.steps), 1)
        self.optimiser.param_groups[0]["lr"] = rate * self.tuning.learning_rate
        self.optimiser.step()
        self.adapter.apply()

    @torch.no_grad()
    def held_out_error(self, clips: Sequence[Clip]) -> float:
        """Return the mean denoising error, with the same noise every time, spread evenly over the schedule."""
        probes = [Noised(clips[n % len(clips)], n, (n + 0.5) / DRIFT_PROBES) for n in range(DRIFT_PROBES)]

        def kind(probe: Noised) -> tuple[object, ...]:
            return layout(probe.clip), probe.position >= self.model.spans[0][0]

        batches = in_batches(probes, kind, self.model.batch)
        # Every process has to call the same expert at the same time.
        by_expert = in_batches(batches, lambda batch: kind(batch[0])[1], len(batches))
        return (
            sum(error for alike in by_expert for error in self.distributed.map(self._summed_errors, alike))
            / DRIFT_PROBES
        )

    def _errors(self, *arguments: Any) -> Tensor:
        with self.blamed("in training"):
            return self.model.errors(*arguments)

    def _summed_errors(self, batches: list[list[Noised]]) -> list[float]:
        return [self._errors(*load(batch)).sum().item() for batch in batches]

    def _gradient(self, batch: Sequence[tuple[Example, Noised]], expert: int) -> tuple[Tensor, Metrics]:
        """Return the gradient and the metrics, each summed over the batch."""
        count = len(batch[0][0].clips)
        # An example's clips share the prompt, the start image, the noise and the timestep.
        clips = [replace(noised, clip=example.clips[place]) for place in range(count) for example, noised in batch]
        together = self.model.batch > 1
        inputs = [load(clips)] if together else [load([clip]) for clip in clips]
        with self.adapter.off():
            reference = torch.cat([self._errors(*arguments) for arguments in inputs]).view(count, -1).T
        if together:
            errors = self._errors(*inputs[0])
        else:
            # Each clip goes forward and back before the next, so only one clip's activations are ever held.
            # The loss sees a clip through one number, so the chain rule can join them afterwards.
            passes = [(error := self._errors(*arguments), self.adapter.gradient(error, expert)) for arguments in inputs]
            errors = torch.cat([error.detach() for error, _ in passes]).requires_grad_()
        policy = errors.view(count, -1).T
        loss = self._loss(policy, reference, errors.new_tensor([example.rewards for example, _ in batch]))
        if together:
            gradient = self.adapter.gradient(loss, expert)
        else:
            slopes = torch.autograd.grad(loss, errors)[0]
            gradient = reduce(add, (slope * part for slope, (_, part) in zip(slopes, passes, strict=True)))
        margins = margin(policy, reference)
        values = {
            "loss": loss,
            "margin": margins,
            "pair_accuracy": (1 - margins.sign()) / 2,
            "winner_error": policy[:, 0],
            "loser_error": policy[:, -1],
        }
        return gradient, {name: value.sum().item() for name, value in values.items()}

    def _loss(self, policy: Tensor, reference: Tensor, rewards: Tensor) -> Tensor:
        """Return the algorithm's loss, summed over the batch."""
        name = type(self.algorithm).__name__
        with plugins.blamed(f"The algorithm {name}", "in its loss"):
            losses = self.algorithm.loss(policy, reference, rewards, self.tuning.beta)
        if not (isinstance(losses, Tensor) and losses.shape == policy.shape[:1] and losses.requires_grad):
            raise PluginError(
                f"The algorithm {name} returned {repr(losses)[:100]} as its loss. It must be a tensor with a value "
                f"for each of the {len(policy)} examples, computed from `policy`."
            )
        if policy.isfinite().all() and reference.isfinite().all():
            if not losses.isfinite().all():
                raise PluginError(f"The algorithm {name} returned {losses.tolist()} as its loss, from finite errors.")
            if not torch.autograd.grad(losses.sum(), policy, retain_graph=True)[0].isfinite().all():
                raise PluginError(
                    f"The algorithm {name} has a loss whose gradient is no number, as that of a square root at 0."
                )
        return losses.sum()
