"""One fine-tuning from start to end: what it depends on, and the adapter folder that it writes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anialign import plugins
from anialign.config.settings import FinetuneSettings
from anialign.errors import PluginError
from anialign.io.files import atomic_write, digest, write_json
from anialign.io.formats import read_manifest, write_manifest
from anialign.io.progress import say
from anialign.models.algorithms import ALGORITHMS, PLACE, name_of
from anialign.models.code_versions import code_version
from anialign.models.generators.base import Tuning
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
    *(Path(__file__).with_stem(name) for name in ("data", "loop", "rollouts", "trainer")),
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
    algorithm: "str | Algorithm"
    folder: Path
    """The folder that holds the candidates' files."""
    candidates: Candidates
    pairs: Sequence[MinedPair]
    reward: CompositeReward
    tuning: Tuning
    settings: FinetuneSettings
    seed: int

    @property
    def name(self) -> str:
        return name_of(self.algorithm if isinstance(self.algorithm, str) else f":{type(self.algorithm).__name__}")

    def key(self, code: Sequence[str] | None = None) -> str:
        """Name all that the adapter depends on, without loading weights. `code` replaces `training_fingerprint`.

        Stored adapters are found by this name, so a new input may join it only where it is not at its default.
        """
        assert isinstance(self.algorithm, str)
        clips = [self.candidates.groups, self.candidates.held_out, self.candidates.reference]
        names = [[sample.clip for group in groups for sample in group.samples] for groups in clips]
        watch = self.settings.checkpoint_every, self.settings.max_drift
        # YAML has both 200 and 200.0.
        tuning = {
            name: float(value) if isinstance(value, int) else value for name, value in asdict(self.tuning).items()
        }
        method = self.algorithm, training_fingerprint(self.algorithm) if code is None else code
        return digest(list(map(asdict, self.pairs)), names, self.reward.fingerprint, tuning, watch, self.seed, method)

    @property
    def used_settings(self) -> dict[str, Any]:
        """The values under `finetune`, with those that were left to the preset filled in."""
        return {name: value for name, value in asdict(self.tuning).items() if name in FinetuneSettings.model_fields}

    def training(
        self, work: Path, distributed: "Distributed", log: Callable[[dict[str, float]], None] = lambda _: None
    ) -> "Training":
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
        data = Rollouts(
            SampleStore(folder, generator), self.candidates, pairs, self.reward, work, self.seed, distributed
        )
        samples = [sample for group in self.candidates.held_out for sample in group.samples]
        held_out = [StoredClip(folder / sample.condition, folder / sample.latents) for sample in samples]

        def batch(step: int) -> Sequence["Example"]:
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

        adapter = Adapter(generator.model, tuning, self.seed, generator.start)
        trainer = Trainer(adapter, algorithm, tuning, self.seed, distributed, generator.blamed)
        validate = data.validate if tuning.validations and held_out else None
        return Training(
            trainer, batch, held_out, work, self.settings, log, validate, must_improve=bool(generator.start)
        )

    def save(self, training: "Training", outcome: "Outcome", out: Path, key: str | None = None) -> None:
        if outcome.stopped:
            say(f"Stopped: {outcome.stopped}.")
        if outcome.kept < self.tuning.steps:
            say(f"Kept the weights of step {outcome.kept}.")
        start = self.generator.settings.start_adapter
        before = read_manifest(Path(start), "adapter") if start else {"round": 0, "drift": 1.0}
        kept = outcome.history[outcome.kept - 1] if outcome.kept else {"drift": before["drift"]}
        manifest = {
            "objective": self.name,
            "base": self.generator.record,
            "tuning": self.used_settings,
            "pairs": len(self.pairs),
            "empty_because": None,
            "round": before["round"] + 1,
            "steps": outcome.kept,
            "stopped": outcome.stopped,
            **{name: kept.get(name) for name in ("drift", "validation_gain")},
            "key": key,
        }
        with atomic_write(out) as folder:
            write_manifest(folder, "adapter", manifest)
            training.trainer.adapter.save([folder / name for name in ADAPTER_FILES])
            write_json(folder / "history.json", outcome.history)
