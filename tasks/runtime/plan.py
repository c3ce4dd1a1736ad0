"""What a run would cost in GPU hours, disk and memory: from a rehearsal where there is one, else for a named card."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.io.files import digest, read_json
from anialign.models.generators import costs
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import most_cost
from anialign.reports.summary import duration_text
from anialign.tasks.runtime.devices import process_count
from anialign.tasks.runtime.workload import Workload

# A pass is an eighth of a measured training step, on which the card does this many operations a second. The rest are
# guesses: decoding in passes, and the others in seconds.
CARD, CARD_FLOPS = "an H100", 330e12
DECODING_PASSES, SCORING, MEASURING, STARTING = 6, 3, 5, 120
# The text embedding, in bf16, of the largest encoder.
TEXT_BYTES = 2 * 512 * 4096


@dataclass(frozen=True)
class Pace:
    """The seconds that one device takes for each unit of work."""

    sampling_pass: float
    training_pass: float
    decoding: float
    score: float
    measure: float
    start: float

    @classmethod
    def stated(cls, generator: GeneratorSpec) -> Self:
        preset, tokens = generator.preset, costs.tokens(generator.preset, generator.sampler)
        seconds = (2 * preset.parameters * tokens + 4 * preset.layers * preset.width * tokens**2) / CARD_FLOPS
        return cls(seconds, seconds, DECODING_PASSES * seconds, SCORING, MEASURING, STARTING)

    def stage_seconds(self, work: Workload, passes: int, rendered_passes: int) -> dict[str, float]:
        """Return each stage's seconds on one device, where an ordinary clip and a test clip take so many passes."""
        clip, rendered = (count * self.sampling_pass + self.decoding for count in (passes, rendered_passes))
        sampling = work.candidate_passes * self.sampling_pass + (work.candidates + work.previews) * self.decoding
        trainings = [
            self.start
            + training.steps * training.step_passes * self.training_pass
            + training.rollout_passes * self.sampling_pass
            + training.rollouts * (self.decoding + self.score)
            + training.validation_clips * (clip + self.score)
            for training in work.trainings.values()
        ]
        return {
            "generate": self.start + sampling + work.previews * self.score + work.held_out * clip,
            "score": self.start + work.candidates * self.score,
            "finetune": sum(trainings),
            "evaluate": self.start + work.test_clips * (rendered + self.score + self.measure) + work.repeats * rendered,
        }


def pace_key(settings: Settings) -> str:
    """Name the settings that a measured pace holds for."""
    sampler, compute = GeneratorSpec(settings.generator).sampler, settings.compute
    shape = sampler.width, sampler.height, sampler.frames
    return digest(settings.generator.model, shape, settings.generator.fp8, compute.offload, compute.compile)


class Plan:
    def __init__(self, settings: Settings) -> None:
        from anialign.data.collection import Collection

        self.settings, self.generator = settings, GeneratorSpec(settings.generator)
        rows = Collection.of_workspace(settings).rows("prompts")
        splits = rows.drop_duplicates(["prompt", "image_digest"])["split"].tolist() if len(rows) else []
        self.prompts = {split: splits.count(split) for split in SPLITS}
        self.work = Workload.of(self.prompts, settings, self.generator, self.generator.shortcuts(settings.generate))
        self.calibration = most_cost(settings, self.generator, self.prompts["train"])

    @cached_property
    def rehearsal(self) -> dict[str, Any] | None:
        report = read_json(workspace.REHEARSAL) if workspace.REHEARSAL.exists() else None
        return report if report and report["key"] == pace_key(self.settings) else None

    @property
    def clip_bytes(self) -> float:
        """The disk that all clips, latents and encoded conditions take."""
        work, preset, sampler = self.work, self.generator.preset, self.generator.sampler
        clips = work.candidates + work.held_out + work.test_clips + work.repeats
        # A condition has a picture, and latents of up to a clip's size.
        condition = (0 if preset.small else TEXT_BYTES) + costs.clip_bytes(preset, sampler)
        return clips * costs.clip_bytes(preset, sampler) + sum(self.prompts.values()) * condition

    def described(self) -> str:
        settings, sampler = self.settings, self.generator.sampler
        heading = (
            f"From nothing, with {settings.generator.model} at {sampler.width}×{sampler.height}, {sampler.frames} "
            f"frames (clips in {workspace.SAMPLES}/ are not sampled again):"
        )
        return "\n".join([heading, *(f"  {name:10}  {text}" for name, text in self._time_lines() + self._size_lines())])

    def _time_lines(self) -> list[tuple[str, str]]:
        work, generator = self.work, self.generator
        passes, rendered = generator.sampler.passes, generator.rendering(self.settings.evaluate.render).passes
        trainings = [
            f"{name}, {training.steps:,} steps of {training.step_passes} passes, "
            + (f"{training.rollouts:,} clips in {training.rollout_passes:,} passes, " if training.rollouts else "")
            + f"and about {training.validation_clips} validation clips of {passes}"
            for name, training in work.trainings.items()
        ]
        spared = ", less what calibration finds can be spared" if self.calibration else ""
        amounts = {
            **({"calibrate": f"at most {self.calibration:,} passes, once"} if self.calibration else {}),
            "generate": f"{work.candidates:,} clips in {work.candidate_passes:,} transformer passes{spared}",
            "score": f"{work.candidates:,} clips",
            "finetune": "; ".join(trainings),
            "evaluate": f"{work.test_clips + work.repeats:,} clips of {rendered} passes",
        }
        if self.rehearsal:
            pace, source = Pace(**self.rehearsal["pace"]), f"one {self.rehearsal['device']}, as rehearsed"
        elif generator.preset.small:
            return [("time", "unknown until `anialign check` has measured it"), *amounts.items()]
        else:
            pace, source = Pace.stated(generator), f"{CARD}, by estimate; `anialign check` measures yours"
        seconds = pace.stage_seconds(work, passes, rendered) | {"calibrate": self.calibration * pace.sampling_pass}
        stages = [(stage, f"{duration_text(seconds[stage])}: {amount}") for stage, amount in amounts.items()]
        return [("time", f"{duration_text(sum(seconds.values()))} on {source}"), *stages]

    def _size_lines(self) -> list[tuple[str, str]]:
        settings, generator, preset = self.settings, self.generator, self.generator.preset
        rank, fp8 = settings.finetune.rank or preset.tuning.rank, settings.generator.fp8
        device = costs.training_bytes(generator.family, preset, generator.sampler, rank, fp8, settings.compute.offload)
        device = (self.rehearsal and max(self.rehearsal["peak_bytes"].values())) or device
        weights = costs.weight_bytes(preset) + (0 if preset.small else costs.ENCODER_BYTES)
        processes = process_count(settings)
        host = costs.host_bytes(preset, processes, fp8)
        more = f"and {size_text(host.per_process)} for each further one"
        cast = costs.cast_copy_bytes(preset)
        stored = f"{size_text(weights)} of weights" + f" and up to {size_text(cast)} of cast ones" * bool(cast)
        return [
            ("disk", f"about {size_text(self.clip_bytes)} of clips and conditions, beside {stored}"),
            ("GPU memory", f"about {size_text(device)} on each"),
            ("memory", f"about {size_text(host.total)} for {processes} process(es) on a machine, {more}"),
        ]


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count > 1e8 else f"{count / 1e6:.0f} MB"
