"""How much work a run's settings and data come to. `--dry-run` prints it, and a pilot puts times to it."""

from dataclasses import dataclass

from anialign import workspace
from anialign.dataset.splits import SPLITS
from anialign.models.comparison import FEWEST_PROMPTS
from anialign.models.generator import costs
from anialign.models.generator.description import Description
from anialign.models.generator.presets import Shortcuts
from anialign.settings import Settings
from anialign.tasks import calibrate

# The text encoder, the largest part after the transformers.
ENCODER_BYTES, LIBRARY_BYTES = 11e9, 3e9


@dataclass(frozen=True)
class Workload:
    candidates: int
    """Those that are finished."""
    candidate_passes: int
    previews: int
    held_out: int
    objectives: int
    steps: int
    """Of each objective, as are the validation clips."""
    validation_clips: int
    test_clips: int
    repeats: int
    """Test clips on a second seed, which are not scored."""

    @classmethod
    def of(cls, prompts: dict[str, int], settings: Settings, source: Description, shortcuts: Shortcuts) -> "Workload":
        """`prompts` holds the count in each split."""
        tuning, count = source.tuning(settings.finetune, shortcuts), settings.generate.candidates
        objectives = sum(settings.objectives.model_dump().values())
        held_out, samples = min(prompts["validation"], settings.finetune.validation_prompts), settings.evaluate.samples
        return cls(
            candidates=prompts["train"] * (2 if shortcuts.preview else count),
            candidate_passes=prompts["train"] * shortcuts.group_passes(source.sampler, count),
            previews=prompts["train"] * count if shortcuts.preview else 0,
            held_out=held_out,
            objectives=objectives,
            steps=tuning.steps,
            validation_clips=held_out * tuning.validations,
            test_clips=prompts["test"] * samples * (objectives + 1),
            repeats=min(prompts["test"], FEWEST_PROMPTS) * (objectives + 1) if samples == 1 else 0,
        )


def described(settings: Settings) -> str:
    from anialign.dataset.collection import Collection

    collection, source = Collection.of_workspace(settings), Description(settings.generator)
    rows, preset, sampler = collection.rows("prompts"), source.preset, source.sampler
    splits = rows.drop_duplicates(["prompt", "image_digest"])["split"].tolist() if len(rows) else []
    counts, shortcuts = {split: splits.count(split) for split in SPLITS}, source.shortcuts(settings.generate)
    work, tuning = Workload.of(counts, settings, source, shortcuts), source.tuning(settings.finetune, shortcuts)
    calibration = calibrate.most_cost(settings, source, counts["train"])
    bound = ", less what calibration finds can be spared" if calibration else ""
    tested = work.test_clips + work.repeats
    # Candidates lie in the store, in the stage's output, and in DVC's cache.
    disk = (3 * (work.candidates + work.held_out) + tested) * costs.clip_bytes(preset, sampler)
    gpu = costs.training_bytes(preset, sampler, tuning.rank, settings.generator.fp8, settings.compute.offload)
    weights = costs.weight_bytes(preset) + (0 if preset.small else ENCODER_BYTES)
    lines = [
        f"From nothing, with {settings.generator.model} at {sampler.width}×{sampler.height}, {sampler.frames} frames "
        f"(clips in {workspace.SAMPLES}/ are not sampled again):",
        *([f"  calibration at most {calibration:,} passes, once"] if calibration else []),
        f"  candidates  {work.candidates:,} clips in {work.candidate_passes:,} transformer passes{bound}",
        f"  training    {work.objectives} × ({work.steps:,} steps of {8 * tuning.pairs_per_step} passes, "
        f"and {work.validation_clips} validation clips of {sampler.passes})",
        f"  evaluation  {tested:,} clips of {source.rendering(settings.evaluate.render).passes} passes",
        f"  disk        about {_size(disk)} of clips, beside at least {_size(weights)} of weights",
        f"  memory      about {_size(gpu)} on each GPU, and {_size(weights + LIBRARY_BYTES)} of main memory",
    ]
    return "\n".join(lines)


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count > 1e8 else f"{count / 1e6:.0f} MB"
