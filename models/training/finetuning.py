"""One fine-tuning from start to end: what it depends on, and the adapter folder that it writes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anialign import plugins
from anialign.config.settings import FinetuneSettings, Settings
from anialign.errors import PluginError
from anialign.io.files import atomic_write, digest, write_json
from anialign.io.formats import read_manifest, write_manifest
from anialign.io.progress import say
from anialign.models.algorithms import ALGORITHMS, ONLINE, PLACE, name_of
from anialign.models.code_versions import code_version
from anialign.models.generators.base import Shortcuts, Tuning
from anialign.models.generators.spec import ADAPTER_FILES, LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Candidates
from anialign.models.sampling.mining import MinedPair
from anialign.models.sampling.store import SampleStore

if TYPE_CHECKING:
    from anialign.models.algorithms.base import Algorithm, Example
    from anialign.models.training.distributed import Distributed
    from anialign.models.training.loop import Outcome, Training

# The generator's own code counts too, through the candidates' names.
TRAINING_SOURCES = [
    *(
        Path(__file__).with_stem(name)
        for name in ("data", "loop", "probes", "rollouts", "selection", "steering", "trainer")
    ),
    Path(__file__).parents[1] / "generators/lora/adapter.py",
]


def training_fingerprint(algorithm: str) -> list[str]:
    """Name the code that trains with an algorithm. It is empty for code that trains as the first release did."""
    reference = plugins.full_reference(algorithm, ALGORITHMS, PLACE)
    if algorithm in ALGORITHMS:
        return code_version([*TRAINING_SOURCES, *plugins.source_files(reference, PLACE)])
    from anialign.models.algorithms.base import load_algorithm

    # This refuses what is no algorithm, before anything has been sampled for it.
    inherited = {kind.__module__ for kind in type(load_algorithm(algorithm)).__mro__}
    built_in = [name for name, other in ALGORITHMS.items() if other.partition(":")[0] in inherited]
    codes = {code for name in built_in for code in training_fingerprint(name)} | {*code_version(TRAINING_SOURCES)}
    return [*sorted(codes), plugins.fingerprint(reference, PLACE)]


@dataclass(frozen=True)
class Finetuning:
    generator: LazyGenerator
    algorithm: str | Algorithm
    folder: Path
    """The folder that holds the candidates' files."""
    candidates: Candidates
    pairs: Sequence[MinedPair]
    reward: CompositeReward
    shortcuts: Shortcuts
    settings: Settings

    @property
    def tuning(self) -> Tuning:
        examples = self.candidates.prompts if self.name == ONLINE else self.pairs
        return self.generator.tuning(self.settings, self.shortcuts, self.name, len(examples))

    @property
    def name(self) -> str:
        return name_of(self.algorithm if isinstance(self.algorithm, str) else f":{type(self.algorithm).__name__}")

    def key(self, code: Sequence[str] | None = None) -> str:
        """Name all that the adapter depends on, without loading weights. `code` replaces `training_fingerprint`.

        Stored adapters are found by this name, so a new input may join it only where it is not at its default.
        """
        assert isinstance(self.algorithm, str)
        settings = self.settings
        clips = [self.candidates.prompts, self.candidates.held_out, self.candidates.reference]
        names = [[sample.clip for group in groups for sample in group.samples] for groups in clips]
        finetune = settings.finetune
        watch = finetune.checkpoint_every, finetune.max_drift, *filter(None, [finetune.most_hours])
        # YAML has both 200 and 200.0.
        tuning = {
            name: float(value) if isinstance(value, int) else value
            for name, value in asdict(self.tuning).items()
            if (name, value) != ("strength", 1)
        }
        method: tuple[object, ...] = self.algorithm, training_fingerprint(self.algorithm) if code is None else code
        if self.algorithm == ONLINE or self.algorithm not in ALGORITHMS:
            method += (asdict(self.shortcuts), settings.generate.candidates, settings.mine.motion_floor)
        pairs = [] if self.algorithm == ONLINE else list(map(asdict, self.pairs))
        return digest(pairs, names, self.reward.fingerprint, tuning, watch, settings.seed, method)

    @property
    def used_settings(self) -> dict[str, Any]:
        """The values under `finetune`, with empty ones filled in, but for those that training finds."""
        return {name: value for name, value in asdict(self.tuning).items() if name in FinetuneSettings.model_fields}

    def training(
        self, work: Path, distributed: Distributed, log: Callable[[dict[str, float]], None] = lambda _: None
    ) -> Training:
        """Load the model, and return the training, which resumes from any checkpoint in `work`."""
        from anialign.models.algorithms.base import Example, load_algorithm
        from anialign.models.generators.lora.adapter import Adapter
        from anialign.models.training.data import StoredClip, example_of
        from anialign.models.training.loop import Training
        from anialign.models.training.rollouts import Rollouts
        from anialign.models.training.trainer import Trainer

        algorithm = load_algorithm(self.algorithm) if isinstance(self.algorithm, str) else self.algorithm
        generator, folder, tuning = self.generator, self.folder, self.tuning
        pairs = [example_of(pair, folder) for pair in self.pairs]
        settings, seed, store = self.settings, self.settings.seed, SampleStore(folder, generator)
        # A plug-in's rollouts are ordinary clips, as its author expects.
        drafts = store.with_sampler(self.shortcuts.sampler(store.sampler)) if self.name == ONLINE else store
        groups = settings.generate.candidates, settings.mine.motion_floor
        data = Rollouts(store, self.candidates, pairs, self.reward, work, seed, distributed, drafts, *groups)
        samples = [sample for group in self.candidates.held_out for sample in group.samples]
        held_out = [StoredClip(folder / sample.condition, folder / sample.latents) for sample in samples]

        def batch(step: int) -> Sequence[Example]:
            with plugins.blamed(f"The algorithm {self.name}", f"at step {step}"):
                examples = list(algorithm.batch(data, step, tuning.pairs_per_step))
            if not examples or not all(isinstance(example, Example) for example in examples):
                raise PluginError(f"The algorithm {self.name} gave no list of anialign.Example at step {step}.")
            for example in examples:
                if not 0 < len(example.clips) == len(example.rewards):
                    raise PluginError(
                        f"The algorithm {self.name} gave, at step {step}, an example with {len(example.clips)} clips "
                        f"and {len(example.rewards)} rewards. It needs a clip or more, and a reward for each."
                    )
            return examples

        adapter = Adapter(generator.model, tuning, seed, generator.start)
        trainer = Trainer(adapter, algorithm, tuning, seed, distributed, generator.blamed)
        validate = data.validate if tuning.validations and held_out else None
        winners = [pair.clips[0] for pair in pairs]
        probe_clips = winners if held_out or winners else data.first_clips()
        return Training(
            trainer, batch, held_out, work, settings.finetune, log, validate, bool(generator.start), probe_clips
        )

    def save(self, training: Training, outcome: Outcome, out: Path, key: str | None = None) -> None:
        """Say what the user should know of the outcome, and write the adapter."""
        if outcome.stopped:
            say(f"Stopped: {outcome.stopped}.")
        if outcome.kept < self.tuning.steps or outcome.strength != 1:
            say(f"Kept the weights of step {outcome.kept}, at strength {outcome.strength:g}.")
        if untrained := self._untrained_expert(training, outcome):
            say(f"The {untrained}.")
        self.write(training, outcome, out, key)

    def write(self, training: Training, outcome: Outcome, out: Path, key: str | None = None) -> None:
        start = self.generator.settings.start_adapter
        before = read_manifest(Path(start), "adapter") if start else {"round": 0, "drift": 1.0}
        kept = outcome.figures if outcome.kept else {"drift": before["drift"]}
        manifest = {
            "objective": self.name,
            "base": self.generator.record,
            "tuning": self.used_settings,
            "pairs": 0 if self.name == ONLINE else len(self.pairs),
            "empty_because": None,
            "round": before["round"] + 1,
            "steps": outcome.kept,
            "strength": outcome.strength,
            "stopped": outcome.stopped,
            "untrained_expert": self._untrained_expert(training, outcome),
            **{name: kept.get(name) for name in ("drift", "validation_gain")},
            "key": key,
        }
        with atomic_write(out) as folder:
            write_manifest(folder, "adapter", manifest)
            training.trainer.adapter.save([folder / name for name in ADAPTER_FILES], outcome.strength)
            write_json(folder / "history.json", outcome.history)

    def _untrained_expert(self, training: Training, outcome: Outcome) -> str | None:
        """Return which of two experts no kept step has trained, and why."""
        spans, least_noise = training.trainer.model.spans, self.tuning.least_noise
        idle = set(range(len(spans))) - {step.get("expert", 0) for step in outcome.history[: outcome.kept]}
        if not (idle and outcome.kept):
            return None
        cause = f"none of the {outcome.kept} steps fell to it; raise finetune.steps"
        if least_noise >= spans[min(idle)][1]:
            cause = f"finetune.least_noise is {least_noise:g}, above all its noise levels; set it to 0 to train both"
        return f"{('high', 'low')[min(idle)]}-noise expert is not trained: {cause}"
