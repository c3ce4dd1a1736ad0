"""How much work a run's settings and data come to. `--dry-run` prints it, and a pilot puts times to it."""

from dataclasses import dataclass

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.models.algorithms import wanted_algorithms
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators import costs
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import most_cost

# The text encoder, the largest part after the transformers.
ENCODER_BYTES, LIBRARY_BYTES = 11e9, 3e9


@dataclass(frozen=True)
class Workload:
    candidates: int
    """The candidates that are sampled to their last step."""
    candidate_passes: int
    previews: int
    held_out: int
    algorithms: int
    steps: int
    """The steps of each algorithm. The validation clips are also counted for each."""
    validation_clips: int
    test_clips: int
    repeats: int
    """Test clips on a second seed, which are not scored."""

    @classmethod
    def of(
        cls, prompts: dict[str, int], settings: Settings, generator: GeneratorSpec, shortcuts: Shortcuts
    ) -> "Workload":
        """`prompts` holds the count in each split."""
        tuning, count = generator.tuning(settings.finetune, shortcuts), settings.generate.candidates
        algorithms = len(wanted_algorithms(settings))
        held_out, samples = min(prompts["validation"], settings.finetune.validation_prompts), settings.evaluate.samples
        return cls(
            candidates=prompts["train"] * (2 if shortcuts.preview else count),
            candidate_passes=prompts["train"] * shortcuts.group_passes(generator.sampler, count),
            previews=prompts["train"] * count if shortcuts.preview else 0,
            held_out=held_out,
            algorithms=algorithms,
            steps=tuning.steps,
            validation_clips=held_out * tuning.validations,
            test_clips=prompts["test"] * samples * (algorithms + 1),
            repeats=min(prompts["test"], FEWEST_PROMPTS) * (algorithms + 1) if samples == 1 else 0,
        )


def described(settings: Settings) -> str:
    from anialign.data.collection import Collection

    collection, generator = Collection.of_workspace(settings), GeneratorSpec(settings.generator)
    rows, preset, sampler = collection.rows("prompts"), generator.preset, generator.sampler
    splits = rows.drop_duplicates(["prompt", "image_digest"])["split"].tolist() if len(rows) else []
    counts, shortcuts = {split: splits.count(split) for split in SPLITS}, generator.shortcuts(settings.generate)
    work, tuning = Workload.of(counts, settings, generator, shortcuts), generator.tuning(settings.finetune, shortcuts)
    calibration = most_cost(settings, generator, counts["train"])
    bound = ", less what calibration finds can be spared" if calibration else ""
    tested = work.test_clips + work.repeats
    disk = (work.candidates + work.held_out + tested) * costs.clip_bytes(preset, sampler)
    gpu = costs.training_bytes(
        generator.family, preset, sampler, tuning.rank, settings.generator.fp8, settings.compute.offload
    )
    weights = costs.weight_bytes(preset) + (0 if preset.small else ENCODER_BYTES)
    lines = [
        f"From nothing, with {settings.generator.model} at {sampler.width}×{sampler.height}, {sampler.frames} frames "
        f"(clips in {workspace.SAMPLES}/ are not sampled again):",
        *([f"  calibration at most {calibration:,} passes, once"] if calibration else []),
        f"  candidates  {work.candidates:,} clips in {work.candidate_passes:,} transformer passes{bound}",
        f"  training    {work.algorithms} × ({work.steps:,} steps of {8 * tuning.pairs_per_step} passes, "
        f"and {work.validation_clips} validation clips of {sampler.passes})",
        f"  evaluation  {tested:,} clips of {generator.rendering(settings.evaluate.render).passes} passes",
        f"  disk        about {_size(disk)} of clips, beside at least {_size(weights)} of weights",
        f"  memory      about {_size(gpu)} on each GPU, and {_size(weights + LIBRARY_BYTES)} of main memory",
    ]
    return "\n".join(lines)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count > 1e8 else f"{count / 1e6:.0f} MB"
