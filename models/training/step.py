"""One optimiser step. Its noise follows from the seed and the step's number alone, whoever computes it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anialign.errors import UserError
from anialign.files import derived_seed
from anialign.models.generator.adapter import Adapter
from anialign.models.generator.presets import Tuning
from anialign.models.objectives import OBJECTIVES, Sides, margin
from anialign.models.parallel import in_batches
from anialign.models.training.clips import Clip, Noised, Pair, load
from anialign.models.training.team import Team

WARMUP_STEPS = 10
DRIFT_PROBES = 32
Metrics = dict[str, float]


class Trainer:
    def __init__(self, adapter: Adapter, objective: str, tuning: Tuning, seed: int, team: Team) -> None:
        self.adapter, self.generator, self.team = adapter, adapter.generator, team
        self.objective, self.tuning, self.seed = OBJECTIVES[objective], tuning, seed
        if self.generator.sharded and tuning.pairs_per_step % team.size:
            raise UserError(f"With fsdp, finetune.pairs_per_step must be a multiple of the {team.size} processes.")
        self.optimiser = torch.optim.AdamW(adapter.vectors, lr=tuning.learning_rate, weight_decay=0)

    def step(self, pairs: Sequence[Pair], step: int) -> Metrics:
        metrics = self.backward(pairs, step)
        self.update(step)
        return metrics

    def backward(self, pairs: Sequence[Pair], step: int) -> Metrics:
        """Compute the step's gradient and return its metrics. The weights and the optimiser do not change."""
        rng = np.random.default_rng(derived_seed(self.seed, "noise", step))
        # A whole step trains one expert, so that the other can stay off the device.
        spans = np.maximum(self.generator.spans, float(self.tuning.least_noise))
        expert = rng.choice(len(spans), p=np.diff(spans)[:, 0] / np.diff(spans).sum())
        draws = [(pair, Noised(pair.won, int(rng.integers(2**62)), rng.uniform(*spans[expert]))) for pair in pairs]
        vector = self.adapter.vectors[expert]
        gradient = torch.zeros_like(vector)
        totals: Metrics = defaultdict(float)
        for batch in in_batches(self.team.share(draws), lambda draw: draw[0].won.shape, self._pairs_at_once):
            own, values = self._gradient(batch, expert)
            gradient += own
            for name, value in values.items():
                totals[name] += value
        self.optimiser.zero_grad()
        vector.grad = self.team.total(gradient) / len(pairs)
        norm = torch.nn.utils.clip_grad_norm_(vector, 1.0)
        shares = self.team.gathered([dict(totals)])
        means = {name: sum(share.get(name, 0) for share in shares) / len(pairs) for name in shares[0]}
        return {**means, "gradient_norm": norm.item()}

    def update(self, step: int) -> None:
        """Apply the gradient that `backward` has computed. This is quick, and waits for no other process."""
        rate = min(step / WARMUP_STEPS, 2 * (1 - (step - 1) / self.tuning.steps), 1)
        self.optimiser.param_groups[0]["lr"] = rate * self.tuning.learning_rate
        self.optimiser.step()
        self.adapter.apply()

    @torch.no_grad()
    def held_out_error(self, clips: Sequence[Clip]) -> float:
        """Denoising error with the same noise every time, spread evenly over the schedule."""
        probes = [Noised(clips[n % len(clips)], n, (n + 0.5) / DRIFT_PROBES) for n in range(DRIFT_PROBES)]

        def kind(probe: Noised) -> tuple[object, ...]:
            return probe.clip.shape, probe.position >= self.generator.spans[0][0]

        batches = in_batches(probes, kind, self.generator.batch)
        # Every member of the team has to call the same expert at the same time.
        by_expert = in_batches(batches, lambda batch: kind(batch[0])[1], len(batches))
        return sum(error for own in by_expert for error in self.team.each(self._summed_errors, own)) / DRIFT_PROBES

    def _summed_errors(self, batches: list[list[Noised]]) -> list[float]:
        return [self.generator.errors(*load(batch)).sum().item() for batch in batches]

    @property
    def _pairs_at_once(self) -> int:
        return max(self.generator.batch // 2, 1)

    def _gradient(self, batch: Sequence[tuple[Pair, Noised]], expert: int) -> tuple[Tensor, Metrics]:
        """Return the gradient and the metrics, each summed over the batch."""
        # The sides of a pair share the prompt, the start image, the noise and the timestep.
        clips = [won for _, won in batch] + [replace(won, clip=pair.lost) for pair, won in batch]
        together = self.generator.batch > 1
        inputs = [load(clips)] if together else [load([clip]) for clip in clips]
        with self.adapter.off():
            reference = Sides(*torch.cat([self.generator.errors(*each) for each in inputs]).chunk(2))
        if together:
            errors = self.generator.errors(*inputs[0])
        else:
            # Each side goes forward and back before the next, so only one clip's activations are ever held.
            # The loss sees a clip through one number, so the chain rule can join the two afterwards.
            passes = [(e := self.generator.errors(*each), self.adapter.gradient(e, expert)) for each in inputs]
            errors = torch.cat([error.detach() for error, _ in passes]).requires_grad_()
        policy = Sides(*errors.chunk(2))
        rewards = Sides(*errors.new_tensor([(pair.reward_won, pair.reward_lost) for pair, _ in batch]).T)
        loss = self.objective(policy, reference, rewards, self.tuning.beta).sum()
        if together:
            gradient = self.adapter.gradient(loss, expert)
        else:
            slopes = torch.autograd.grad(loss, errors)[0]
            gradient = slopes[0] * passes[0][1] + slopes[1] * passes[1][1]
        margins = margin(policy, reference)
        values = {
            "loss": loss,
            "margin": margins,
            "pair_accuracy": (1 - margins.sign()) / 2,
            "winner_error": policy.won,
            "loser_error": policy.lost,
        }
        return gradient, {name: value.sum().item() for name, value in values.items()}
