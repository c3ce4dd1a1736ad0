"""How much work a run's settings and data come to. A `Pace` puts times to it."""

from dataclasses import dataclass, replace

from anialign.config.settings import Settings
from anialign.models.algorithms import ONLINE, ONLINE_DRAWS, name_of, needs_candidates, wanted_algorithms
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators.base import Sampler, Shortcuts, Tuning
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import GROUPS, PREVIEW_STEPS, drafts_for, most_cost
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
    closing_clips: int
    """Those of them that are sampled after the last step."""

    @classmethod
    def of(cls, algorithm: str, tuning: Tuning, held_out: int, group: int, draft: Sampler) -> TrainingWork:
        passes = {"sft": 3, ONLINE: 3 * group * ONLINE_DRAWS}.get(algorithm, PAIR_PASSES) * tuning.pairs_per_step
        rollouts = tuning.steps * tuning.pairs_per_step * group if algorithm == ONLINE else 0
        strengths = USUAL_STRENGTHS if tuning.validations and tuning.strength is None else 0
        validation_clips = (held_out * (count + strengths) for count in (tuning.validations, bool(tuning.validations)))
        return cls(tuning.steps, passes, rollouts, rollouts * draft.passes, *validation_clips)


@dataclass(frozen=True)
class Workload:
    passes: int
    rendered_passes: int
    """The passes of an ordinary clip, and of a test clip."""
    calibration_passes: int
    calibration_clips: int
    groups: int
    """The training prompts that are sampled."""
    candidates: int
    """The candidates that are sampled to their last step."""
    candidate_passes: int
    previews: int
    held_out: int
    trainings: dict[str, TrainingWork]
    test_prompts: int
    test_clips: int
    repeats: int
    """Test clips on a second seed, for variety."""

    @classmethod
    def of(
        cls, prompts: dict[str, int], settings: Settings, generator: GeneratorSpec, calibrated: Shortcuts | None
    ) -> Workload:
        """`prompts` holds the count in each split, before the settings' limits."""
        prompts = {split: min(count, prompt_limits(settings).get(split) or count) for split, count in prompts.items()}
        shortcuts, sampler = generator.shortcuts(settings.generate, calibrated), generator.sampler
        calibration = 0 if calibrated else most_cost(settings, generator, prompts["train"])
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
            passes=sampler.passes,
            rendered_passes=generator.rendering(settings.evaluate.render).passes,
            calibration_passes=calibration,
            calibration_clips=calibration and GROUPS * count * (1 + len(drafts_for(sampler)) + len(PREVIEW_STEPS)),
            groups=groups,
            candidates=groups * (2 if shortcuts.preview else count),
            candidate_passes=groups * shortcuts.group_passes(generator.sampler, count),
            previews=groups * count if shortcuts.preview else 0,
            held_out=held_out,
            trainings=trainings,
            test_prompts=prompts["test"],
            test_clips=prompts["test"] * samples * (len(trainings) + 1),
            repeats=min(prompts["test"], FEWEST_PROMPTS) * (len(trainings) + 1) if samples == 1 else 0,
        )

    def with_groups_done(self, done: float) -> Workload:
        """Return the work that is left, where so many groups of candidates are already sampled and scored."""
        share = 1 - done / self.groups if self.groups else 1
        names = "groups", "candidates", "candidate_passes", "previews"
        return replace(self, **{name: round(share * getattr(self, name)) for name in names})


def prompt_limits(settings: Settings) -> dict[str, int | None]:
    return {"train": settings.generate.prompts, "test": settings.evaluate.prompts}
