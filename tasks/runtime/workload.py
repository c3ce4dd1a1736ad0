"""How much work a run's settings and data come to. A `Pace` puts times to it."""

from dataclasses import dataclass

from anialign.config.settings import Settings
from anialign.models.algorithms import ONLINE, ONLINE_DRAWS, name_of, needs_candidates, wanted_algorithms
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators.base import Sampler, Shortcuts, Tuning
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.training.selection import USUAL_STRENGTHS

PAIR_PASSES = 8
"""For each of two clips: the reference, the policy, and a backward pass that counts as two."""


@dataclass(frozen=True)
class TrainingWork:
    """One algorithm's training, if every prompt gives a pair."""

    steps: int
    step_passes: int
    """A clip's forward pass counts as one, and its backward pass as two."""
    rollouts: int
    rollout_passes: int
    validation_clips: int

    @classmethod
    def of(cls, algorithm: str, tuning: Tuning, held_out: int, group: int, draft: Sampler) -> TrainingWork:
        passes = {"sft": 3, ONLINE: 3 * group * ONLINE_DRAWS}.get(algorithm, PAIR_PASSES) * tuning.pairs_per_step
        rollouts = tuning.steps * tuning.pairs_per_step * group if algorithm == ONLINE else 0
        strengths = USUAL_STRENGTHS if tuning.validations and tuning.strength is None else 0
        return cls(tuning.steps, passes, rollouts, rollouts * draft.passes, held_out * (tuning.validations + strengths))


@dataclass(frozen=True)
class Workload:
    candidates: int
    """The candidates that are sampled to their last step."""
    candidate_passes: int
    previews: int
    held_out: int
    trainings: dict[str, TrainingWork]
    test_clips: int
    repeats: int
    """Test clips on a second seed, for variety."""

    @classmethod
    def of(
        cls, prompts: dict[str, int], settings: Settings, generator: GeneratorSpec, shortcuts: Shortcuts
    ) -> Workload:
        """`prompts` holds the count in each split."""
        count, groups = settings.generate.candidates, prompts["train"] * needs_candidates(settings)
        held_out, samples = min(prompts["validation"], settings.finetune.validation_prompts), settings.evaluate.samples
        trainings = {
            name_of(algorithm): TrainingWork.of(
                algorithm,
                generator.tuning(settings, shortcuts, algorithm, prompts["train"]),
                held_out,
                count,
                shortcuts.sampler(generator.sampler),
            )
            for algorithm in wanted_algorithms(settings).values()
        }
        return cls(
            candidates=groups * (2 if shortcuts.preview else count),
            candidate_passes=groups * shortcuts.group_passes(generator.sampler, count),
            previews=groups * count if shortcuts.preview else 0,
            held_out=held_out,
            trainings=trainings,
            test_clips=prompts["test"] * samples * (len(trainings) + 1),
            repeats=min(prompts["test"], FEWEST_PROMPTS) * (len(trainings) + 1) if samples == 1 else 0,
        )
