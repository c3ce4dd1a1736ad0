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
from anialign.models.training.probes import probed

WARMUP_STEPS = 10
DRIFT_PROBES, DISTANCE_PROBES = 32, 8
Metrics = dict[str, float]


def rate_share(step: int, steps: int) -> float:
    """Return the share of the peak learning rate: a warm-up, a plateau, and a fall over the second half."""
    return min(step / WARMUP_STEPS, 2 * (1 - (step - 1) / steps), 1)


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
        self.beta, self.learning_rate = tuning.beta or 0.0, tuning.learning_rate or 0.0
        """`Steering` sets those that the tuning leaves empty, before each step."""
        self.optimiser = torch.optim.AdamW(adapter.vectors, weight_decay=0)
        self._reference_residuals: dict[int, Tensor] = {}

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
        if self.tuning.beta is None and 0 < norm < 1:
            # The gradient grows with β, and a β that changes must not make some steps count for more than others.
            vector.grad /= norm
        per_process = self.distributed.all_gather([dict(totals)])
        means = {name: sum(sums.get(name, 0) for sums in per_process) / len(examples) for name in per_process[0]}
        return {**means, "gradient_norm": norm.item()} | ({"expert": int(expert)} if len(spans) > 1 else {})

    def update(self, step: int) -> None:
        """Apply the gradient that `backward` has computed. This is quick, and waits for no other process."""
        self.optimiser.param_groups[0]["lr"] = rate_share(step, self.tuning.steps) * self.learning_rate
        self.optimiser.step()
        self.adapter.apply()

    @torch.no_grad()
    def held_out_error(self, clips: Sequence[Clip]) -> float:
        """Return the mean denoising error, with the same noise every time, spread evenly over the schedule."""

        def summed(batch: list[Noised]) -> float:
            return self._residuals(batch).square().mean(dim=1).sum().item()

        return sum(probed(summed, clips, DRIFT_PROBES, self.model, self.distributed)) / DRIFT_PROBES

    @torch.no_grad()
    def distance(self, clips: Sequence[Clip], strength: float = 1) -> float:
        """Return the mean squared change in the prediction, over the reference's error. The clips must not change."""

        def summed(batch: list[Noised]) -> tuple[float, float]:
            if batch[0].seed not in self._reference_residuals:
                with self.adapter.off():
                    self._reference_residuals[batch[0].seed] = self._residuals(batch).cpu()
            before, after = self._reference_residuals[batch[0].seed], self._residuals(batch).cpu()
            return (after - before).square().mean(dim=1).sum().item(), before.square().mean(dim=1).sum().item()

        with self.adapter.at(strength):
            change, error = np.sum(probed(summed, clips, DISTANCE_PROBES, self.model, self.distributed), axis=0)
        return float(change / error)

    def _residuals(self, batch: list[Noised]) -> Tensor:
        with self.blamed("in training"):
            return self.model.residuals(*load(batch))

    def _errors(self, *arguments: Any) -> Tensor:
        with self.blamed("in training"):
            return (self.model.clean_errors if self.algorithm.uses_clean_errors else self.model.errors)(*arguments)

    def _gradient(self, batch: Sequence[tuple[Example, Noised]], expert: int) -> tuple[Tensor, Metrics]:
        """Return the gradient and the metrics, each summed over the batch."""
        count = len(batch[0][0].clips)
        # An example's clips share the prompt, the start image, the noise and the timestep.
        clips = [replace(noised, clip=example.clips[place]) for place in range(count) for example, noised in batch]
        together = self.model.batch > 1
        inputs = [load(clips)] if together else [load([clip]) for clip in clips]
        reference = None
        if self.algorithm.uses_reference:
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
        rewards = errors.new_tensor([example.rewards for example, _ in batch])
        loss = self._loss(policy, policy.detach() if reference is None else reference, rewards)
        if together:
            gradient = self.adapter.gradient(loss, expert)
        else:
            slopes = torch.autograd.grad(loss, errors)[0]
            gradient = reduce(add, (slope * part for slope, (_, part) in zip(slopes, passes, strict=True)))
        values = {"loss": loss, "winner_error": policy[:, 0]} | ({"loser_error": policy[:, -1]} if count > 1 else {})
        if reference is not None:
            margins = margin(policy, reference)
            values |= {"margin": margins, "squared_margin": margins.square(), "pair_accuracy": (1 - margins.sign()) / 2}
        return gradient, {name: value.sum().item() for name, value in values.items()}

    def _loss(self, policy: Tensor, reference: Tensor, rewards: Tensor) -> Tensor:
        """Return the algorithm's loss, summed over the batch."""
        name = type(self.algorithm).__name__
        with plugins.blamed(f"The algorithm {name}", "in its loss"):
            losses = self.algorithm.loss(policy, reference, rewards, self.beta)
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
