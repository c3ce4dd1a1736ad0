"""Sets adapters against their base model and the present champion, on the same prompts and seeds, and judges one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from anialign.config.settings import Lora, Settings
from anialign.errors import UserError
from anialign.io.formats import read_manifest
from anialign.models.evaluation.gate import PROMOTED, Check, checks_of, verdict
from anialign.models.evaluation.measuring import Case, Measured, measure
from anialign.models.evaluation.results import prompt_rows, results
from anialign.models.evaluation.statistics import FEWEST_PROMPTS, gain
from anialign.models.evaluation.study import study_results
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.store import Condition, SampleStore, requests_for

BASELINE, CHAMPION = "baseline", "champion"
ADAPTER_FACTS = ("drift", "steps", "strength", "stopped", "round")


@dataclass(frozen=True)
class Champion:
    version: str
    adapter: tuple[Lora, ...] = ()
    """Empty where it need not or cannot be sampled."""
    generator: LazyGenerator | None = None
    """Its own generator, where that is not this run's."""
    trouble: str | None = None

    @classmethod
    def from_folder(cls, version: str, folder: Path, generator: LazyGenerator) -> Self:
        """Return the champion on `generator` if it was trained on that, and else on its own."""
        try:
            try:
                return cls(version, generator.adapter(folder))
            except UserError:
                other = LazyGenerator.behind(folder, generator.compute, generator.device)
                return cls(version, other.adapter(folder), other)
        except UserError as error:
            return cls(version, trouble=str(error).rstrip("."))


@dataclass(frozen=True)
class Evaluation:
    report: dict[str, Any]
    """The content of `evaluation.json`."""
    cases: list[Case] = field(default_factory=list)
    measured: Measured = field(default_factory=lambda: Measured({}))


def judgement(checks: list[Check], prompts: int, judged: str, reward: CompositeReward, seeds: int) -> dict[str, Any]:
    """Return the first keys of `evaluation.json`, given the checks of the variant `judged`."""
    if reward.is_untaught:
        checks = [*checks, Check("ratings", "open", "no ratings stand behind the reward", "ratings of some clips")]
    gate = verdict(checks, prompts, seeds)
    return {
        "prompts": prompts,
        "promoted": judged if gate["verdict"] == PROMOTED else None,
        "algorithm": judged,
        "simulated_ratings": reward.ratings == "simulated",
        **gate,
    }


@dataclass(frozen=True)
class Contenders:
    store: SampleStore
    adapters: Mapping[str, Path]
    """Each adapter's folder, by the name of its variant."""
    settings: Settings
    champion: Champion | None = None

    def evaluate(
        self, conditions: Sequence[Condition], reward: CompositeReward, judged: str, votes: Sequence[Any] = ()
    ) -> Evaluation:
        """Compare every adapter with the baseline, and put the variant `judged` through the gate."""
        settings, champion, cases = self.settings.evaluate, self.champion, self.sample(conditions)
        measured = measure(cases, reward, settings, self.store.generator.device)
        if measured.bad_clips:
            raise UserError("\n".join([*measured.bad_clips, "Delete these files, and they will be sampled again."]))
        report, values = results(measured, BASELINE, list(self.adapters)), measured.values
        for name, folder in self.adapters.items():
            manifest = read_manifest(folder, "adapter")
            report["variants"][name] |= {key: manifest.get(key) for key in ADAPTER_FACTS}
        candidate = report["variants"][judged]
        candidate["human"] = study_results(cases, votes, judged)
        if not candidate["human"]:
            report["not_run"]["Human votes"] = "there are none on these clips; `anialign rate` collects them"
        if CHAMPION in values:
            candidate["against_champion"] = gain(values[judged]["reward"], values[CHAMPION]["reward"])
        report["champion"] = champion and champion.version
        report["by_prompt"] = prompt_rows(cases, measured, BASELINE)
        report[f"{judged}_against"] = {
            name: {f"{key}_gain": gain(values[judged][key], values[name][key]) for key in ("reward", "truth")}
            for name in values
            if name not in (BASELINE, judged)
        }
        checks = checks_of(candidate, settings, measured.failed_judges)
        if champion and champion.trouble:
            finding = f"it cannot be compared with the present champion ({champion.trouble})"
            checks.append(Check("champion", "open", finding, "your own choice, with `anialign promote`"))
        head = judgement(checks, len(conditions), judged, reward, settings.samples)
        return Evaluation(head | report, cases, measured)

    def sample(self, conditions: Sequence[Condition], repeated: int = FEWEST_PROMPTS) -> list[Case]:
        """Sample every variant. Diversity needs a second seed, which the first `repeated` conditions get."""
        seed, count, generator = self.settings.seed, self.settings.evaluate.samples, self.store.generator
        requests = requests_for(conditions, seed, count)
        repeats = requests_for(conditions[:repeated], seed, 2)[1::2] if count == 1 else []
        variants, samples = self._variants(), {}
        for name, (store, adapter) in variants.items():
            if store.generator is not generator:
                generator.unload()
            samples[name] = store.fetch(requests + (repeats if name != CHAMPION else []), name, adapter)
        for store, _ in variants.values():
            store.generator.unload()

        def case(number: int, condition: Condition) -> Case:
            folder, repeat = self.store.folder, len(requests) + number
            takes = {
                name: [sample.take(condition.prompt, folder) for sample in sampled[number * count :][:count]]
                for name, sampled in samples.items()
            }
            again = {name: folder / sampled[repeat].clip for name, sampled in samples.items() if repeat < len(sampled)}
            return Case(condition.prompt, condition.image, takes, again, condition.last_image)

        return [case(number, condition) for number, condition in enumerate(conditions)]

    def _variants(self) -> dict[str, tuple[SampleStore, tuple[Lora, ...]]]:
        generator, render = self.store.generator, self.settings.evaluate.render
        store = self.store.with_sampler(generator.rendering(render))
        tuned = {name: (store, generator.adapter(folder)) for name, folder in self.adapters.items()}
        variants = {BASELINE: (store, ()), **tuned}
        if self.champion and self.champion.adapter:
            if other := self.champion.generator:
                sampler = other.rendering(render) if other.preset.pipeline == generator.preset.pipeline else None
                store = SampleStore(store.folder, other, sampler, store.queue)
            variants[CHAMPION] = store, self.champion.adapter
        return variants
