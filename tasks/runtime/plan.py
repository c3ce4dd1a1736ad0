"""What a run would cost in GPU hours, disk and memory: from a rehearsal where there is one, else for a named card."""

from dataclasses import astuple, dataclass
from typing import Any, Self

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.io.files import digest, read_json
from anialign.models.generators import costs
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import known_shortcuts
from anialign.reports.summary import duration_text
from anialign.tasks.runtime.devices import process_count
from anialign.tasks.runtime.inputs import open_store
from anialign.tasks.runtime.workload import Workload
from anialign.workspace.disk import size_text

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

    def times(self, factor: float) -> Pace:
        return Pace(*(factor * seconds for seconds in astuple(self)))

    def clip(self, passes: int) -> float:
        return passes * self.sampling_pass + self.decoding

    def stage_seconds(self, work: Workload) -> dict[str, float]:
        """Return each stage's seconds on one device."""
        clip, rendered = self.clip(work.passes), self.clip(work.rendered_passes)
        trials = work.calibration_passes * self.sampling_pass + work.calibration_clips * (self.decoding + self.score)
        sampling = work.candidate_passes * self.sampling_pass + (work.candidates + work.previews) * self.decoding
        trainings = [
            self.start
            + training.steps * training.step_passes * self.training_pass
            + training.rollout_passes * self.sampling_pass
            + training.rollouts * (self.decoding + self.score)
            + training.validation_clips * (clip + self.score)
            for training in work.trainings.values()
        ]
        judging = (work.test_clips + work.repeats) * (rendered + self.measure) + work.test_clips * self.score
        return {
            **({"calibrate": self.start + trials} if work.calibration_passes else {}),
            "generate": self.start + sampling + work.previews * self.score + work.held_out * clip,
            # A start image takes about as long as a clip.
            "score": self.start + (work.candidates + work.groups) * self.score,
            "finetune": sum(trainings),
            "evaluate": self.start + judging + work.test_prompts * self.score,
        }


def pace_key(settings: Settings) -> str:
    """Name the settings that a measured pace holds for."""
    sampler, compute = GeneratorSpec(settings.generator).sampler, settings.compute
    shape = sampler.width, sampler.height, sampler.frames
    return digest(settings.generator.model, shape, settings.generator.fp8, compute.offload, compute.compile)


def rehearsal_for(settings: Settings) -> dict[str, Any] | None:
    report = read_json(workspace.REHEARSAL) if workspace.REHEARSAL.exists() else None
    return report if report and report["key"] == pace_key(settings) else None


def calibrated_shortcuts(settings: Settings) -> Shortcuts | None:
    """Return what calibration found for this model. Naming its verdict hashes the weights, so look for any first."""
    if not any(workspace.SAMPLES.glob("calibrations/*")):
        return None
    shortcuts, verdict = known_shortcuts(open_store(settings), settings)
    return shortcuts if verdict else None


class Plan:
    def __init__(self, settings: Settings) -> None:
        from anialign.data.collection import Collection

        self.settings, self.generator = settings, GeneratorSpec(settings.generator)
        self.rehearsal, self.calibrated = rehearsal_for(settings), calibrated_shortcuts(settings)
        rows = Collection.of_workspace(settings).rows("prompts")
        splits = (
            rows.drop_duplicates(["prompt", "image_digest", "last_image_digest"])["split"].tolist() if len(rows) else []
        )
        self.prompts = {split: splits.count(split) for split in SPLITS}
        self.work = Workload.of(self.prompts, settings, self.generator, self.calibrated)

    @property
    def pace(self) -> Pace | None:
        """The rehearsed pace, or else the stated one. A tiny generator's time is all overhead, so it has none."""
        if self.rehearsal:
            return Pace(**self.rehearsal["pace"])
        return None if self.generator.preset.small else Pace.stated(self.generator)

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
        work = self.work
        passes, rendered = work.passes, work.rendered_passes
        trainings = [
            f"{name}, {training.steps:,} steps of {training.step_passes} passes, "
            + (f"{training.rollouts:,} clips in {training.rollout_passes:,} passes, " if training.rollouts else "")
            + f"and about {training.validation_clips} validation clips of {passes}"
            for name, training in work.trainings.items()
        ]
        spared = ", less what calibration finds can be spared" if work.calibration_passes else ""
        amounts = {
            **({"calibrate": f"at most {work.calibration_passes:,} passes, once"} if work.calibration_passes else {}),
            "generate": f"{work.candidates:,} clips in {work.candidate_passes:,} transformer passes{spared}",
            "score": f"{work.candidates:,} clips",
            "finetune": "; ".join(trainings),
            "evaluate": f"{work.test_clips + work.repeats:,} clips of {rendered} passes",
        }
        if not (pace := self.pace):
            return [("time", "unknown until `anialign check` has measured it"), *amounts.items()]
        source = f"{CARD}, by estimate; `anialign check` measures yours"
        if self.rehearsal:
            source = f"one {self.rehearsal['device']}, as rehearsed"
        seconds = pace.stage_seconds(work)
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
