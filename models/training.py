"""The fine-tuning loop. Each step's pairs and noise follow from the seed, so a resumed run repeats exactly."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch import Tensor

from anialign.files import derived_seed, written_whole
from anialign.models.generator.adapter import adapter_off, add_adapter
from anialign.models.generator.cogvideox import CogVideoX, stacked
from anialign.models.generator.presets import Tuning
from anialign.models.objectives import OBJECTIVES, Sides, margin
from anialign.progress import track

WARMUP_STEPS = 10
DRIFT_PROBES = 32
Metrics = dict[str, float]


@dataclass(frozen=True)
class Clip:
    """Files that are read when a step needs them."""

    condition: Path
    latents: Path


@dataclass(frozen=True)
class Pair:
    won: Clip
    lost: Clip
    reward_won: float
    reward_lost: float


@dataclass
class Outcome:
    history: list[Metrics] = field(default_factory=list)
    """Every step up to the checkpoint that was kept."""
    stopped: str | None = None


class Trainer:
    def __init__(self, generator: CogVideoX, objective: str, tuning: Tuning, clips_at_once: int, seed: int) -> None:
        self.generator, self.objective, self.tuning, self.seed = generator, OBJECTIVES[objective], tuning, seed
        self.pairs_at_once = max(clips_at_once // 2, 1)
        self.weights = add_adapter(generator, tuning, seed)
        if tuning.gradient_checkpointing:
            generator.transformer.enable_gradient_checkpointing()
        self.accelerator = Accelerator(cpu=generator.device.type == "cpu")
        optimiser = torch.optim.AdamW(self.weights, lr=tuning.learning_rate, weight_decay=0)
        _, self.optimiser = self.accelerator.prepare(generator.transformer, optimiser)

    def run(
        self,
        pairs: Sequence[Pair],
        held_out: Sequence[Clip],
        checkpoint: Path,
        checkpoint_every: int,
        max_drift: float,
        log: Callable[[Metrics], None],
    ) -> Outcome:
        """Trains from `checkpoint` if it exists. On divergence, returns with the last good checkpoint loaded."""
        if not checkpoint.exists():
            self._save(checkpoint, [])
        history = self._restore(checkpoint)
        with adapter_off(self.generator):
            base_error = self._held_out_error(held_out)
        for step in track(range(len(history) + 1, self.tuning.steps + 1), "training steps"):
            metrics = {"step": step, **self.step(self._pairs_for(step, pairs), step)}
            due = step % checkpoint_every == 0 or step == self.tuning.steps
            if due and held_out:
                metrics["drift"] = self._held_out_error(held_out) / base_error
            log(metrics)
            if not all(map(math.isfinite, metrics.values())):
                return Outcome(self._restore(checkpoint), f"the loss stopped being a number at step {step}")
            if metrics.get("drift", 1) > max_drift:
                cause = f"drift reached {metrics['drift']:.2f} at step {step}, past finetune.max_drift ({max_drift:g})"
                return Outcome(self._restore(checkpoint), cause)
            history.append(metrics)
            if due:
                self._save(checkpoint, history)
        return Outcome(history)

    def step(self, pairs: Sequence[Pair], step: int) -> Metrics:
        stream = torch.Generator().manual_seed(derived_seed(self.seed, "noise", step))
        timesteps = self.generator.draw_timesteps(len(pairs), stream)
        noise = torch.randn(len(pairs), *self.generator.latent_shape, generator=stream)
        totals: Metrics = {}
        self.optimiser.zero_grad()
        for first in range(0, len(pairs), self.pairs_at_once):
            part = slice(first, first + self.pairs_at_once)
            values = self._per_pair(pairs[part], noise[part], timesteps[part])
            self.accelerator.backward(values["loss"].sum() / len(pairs))
            totals = {name: totals.get(name, 0) + value.sum().item() / len(pairs) for name, value in values.items()}
        totals["gradient_norm"] = float(self.accelerator.clip_grad_norm_(self.weights, 1.0))
        rate = min(step / WARMUP_STEPS, 2 * (1 - (step - 1) / self.tuning.steps), 1)
        self.optimiser.param_groups[0]["lr"] = rate * self.tuning.learning_rate
        self.optimiser.step()
        return totals

    def _per_pair(self, pairs: Sequence[Pair], noise: Tensor, timesteps: Tensor) -> dict[str, Tensor]:
        # Both sides of a pair share the prompt, the start image, the noise and the timestep.
        clips = [pair.won for pair in pairs] + [pair.lost for pair in pairs]
        inputs = *_load(clips), torch.cat([noise, noise]), timesteps.repeat(2)
        with adapter_off(self.generator):
            reference = Sides(*self.generator.errors(*inputs).chunk(2))
        policy = Sides(*self.generator.errors(*inputs).chunk(2))
        rewards = Sides(*policy.won.new_tensor([(pair.reward_won, pair.reward_lost) for pair in pairs]).T)
        margins = margin(policy, reference).detach()
        return {
            "loss": self.objective(policy, reference, rewards, self.tuning.beta),
            "margin": margins,
            "pair_accuracy": (1 - margins.sign()) / 2,
            "winner_error": policy.won.detach(),
            "loser_error": policy.lost.detach(),
        }

    def _pairs_for(self, step: int, pairs: Sequence[Pair]) -> list[Pair]:
        """Goes through all pairs in a fresh order each epoch."""
        positions = range((step - 1) * self.tuning.pairs_per_step, step * self.tuning.pairs_per_step)
        return [
            pairs[np.random.default_rng([self.seed, epoch]).permutation(len(pairs))[place]]
            for epoch, place in (divmod(position, len(pairs)) for position in positions)
        ]

    @torch.no_grad()
    def _held_out_error(self, clips: Sequence[Clip]) -> float:
        """Denoising error with the same noise every time, and timesteps spread evenly over the schedule."""
        if not clips:
            return math.nan
        stream = torch.Generator().manual_seed(0)
        spread = self.generator.draw_timesteps(100 * DRIFT_PROBES, stream).sort().values[50::100]
        errors = []
        for probes in torch.arange(DRIFT_PROBES).split(2 * self.pairs_at_once):
            latents, condition = _load([clips[probe % len(clips)] for probe in probes.tolist()])
            noise = torch.stack([torch.randn(self.generator.latent_shape, generator=stream) for _ in probes])
            errors.append(self.generator.errors(latents, condition, noise, spread[probes]))
        return torch.cat(errors).mean().item()

    def _save(self, checkpoint: Path, history: list[Metrics]) -> None:
        with written_whole(checkpoint) as partial:
            torch.save(([weight.detach() for weight in self.weights], self.optimiser.state_dict(), history), partial)

    def _restore(self, checkpoint: Path) -> list[Metrics]:
        values, optimiser_state, history = torch.load(checkpoint, map_location="cpu", weights_only=True)
        for weight, value in zip(self.weights, values, strict=True):
            weight.data.copy_(value)
        self.optimiser.load_state_dict(optimiser_state)
        return history


def _load(clips: Sequence[Clip]) -> tuple[Tensor, dict[str, Tensor]]:
    latents = torch.stack([load_file(clip.latents)["latents"] for clip in clips])
    return latents, stacked([load_file(clip.condition) for clip in clips])
