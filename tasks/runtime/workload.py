"""How much work a run's settings and data come to. `--dry-run` prints it, and a pilot puts times to it."""

from dataclasses import dataclass

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.models.algorithms import ONLINE, ONLINE_DRAWS, name_of, needs_candidates, wanted_algorithms
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators import costs
from anialign.models.generators.base import Sampler, Shortcuts, Tuning
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import most_cost
from anialign.models.training.selection import USUAL_STRENGTHS

# The text encoder, the largest part after the transformers.
ENCODER_BYTES, LIBRARY_BYTES = 11e9, 3e9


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
    def of(cls, algorithm: str, tuning: Tuning, held_out: int, group: int, draft: Sampler) -> "TrainingWork":
        passes = {"sft": 3, ONLINE: 3 * group * ONLINE_DRAWS}.get(algorithm, 8) * tuning.pairs_per_step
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
    ) -> "Workload":
        """`prompts` holds the count in each split."""
        count, groups = settings.generate.candidates, prompts["train"] * needs_candidates(settings)
        held_out, samples = min(prompts["validation"], settings.finetune.validation_prompts), settings.evaluate.samples
        trainings = {
            name_of(algorithm): TrainingWork.of(
                algorithm,
                generator.tuning(settings.finetune, shortcuts, algorithm, prompts["train"]),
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


def described(settings: Settings) -> str:
    from anialign.data.collection import Collection

    collection, generator = Collection.of_workspace(settings), GeneratorSpec(settings.generator)
    rows, preset, sampler = collection.rows("prompts"), generator.preset, generator.sampler
    splits = rows.drop_duplicates(["prompt", "image_digest"])["split"].tolist() if len(rows) else []
    counts, shortcuts = {split: splits.count(split) for split in SPLITS}, generator.shortcuts(settings.generate)
    work, rank = Workload.of(counts, settings, generator, shortcuts), settings.finetune.rank or preset.tuning.rank
    calibration = most_cost(settings, generator, counts["train"])
    bound = ", less what calibration finds can be spared" if calibration else ""
    tested = work.test_clips + work.repeats
    disk = (work.candidates + work.held_out + tested) * costs.clip_bytes(preset, sampler)
    gpu = costs.training_bytes(
        generator.family, preset, sampler, rank, settings.generator.fp8, settings.compute.offload
    )
    weights = costs.weight_bytes(preset) + (0 if preset.small else ENCODER_BYTES)
    lines = [
        f"From nothing, with {settings.generator.model} at {sampler.width}×{sampler.height}, {sampler.frames} frames "
        f"(clips in {workspace.SAMPLES}/ are not sampled again):",
        *([f"  calibration at most {calibration:,} passes, once"] if calibration else []),
        f"  candidates  {work.candidates:,} clips in {work.candidate_passes:,} transformer passes{bound}",
        *(
            f"  training    {name}: {training.steps:,} steps of {training.step_passes} passes, "
            + (f"{training.rollouts:,} clips in {training.rollout_passes:,} passes, " if training.rollouts else "")
            + f"and about {training.validation_clips} validation clips of {sampler.passes}"
            for name, training in work.trainings.items()
        ),
        f"  evaluation  {tested:,} clips of {generator.rendering(settings.evaluate.render).passes} passes",
        f"  disk        about {_size(disk)} of clips, beside at least {_size(weights)} of weights",
        f"  memory      about {_size(gpu)} on each GPU, and {_size(weights + LIBRARY_BYTES)} of main memory",
    ]
    return "\n".join(lines)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count > 1e8 else f"{count / 1e6:.0f} MB"
