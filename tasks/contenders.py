"""Samples the test prompts with the baseline, each adapter, and the registry's present champion."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anialign import workspace
from anialign.dataset.records import Prompt
from anialign.errors import UserError
from anialign.files import read_json
from anialign.models.comparison import FEWEST_PROMPTS
from anialign.models.evaluation.cases import Case, Take
from anialign.models.generator.source import Source
from anialign.models.generator.store import SampleStore
from anialign.settings import Lora, Settings
from anialign.shares import WHOLE, Share
from anialign.tasks.sampling import requests_for


@dataclass(frozen=True)
class Champion:
    version: str
    adapter: tuple[Lora, ...] = ()
    """Empty where it need not or cannot be sampled."""
    source: Source | None = None
    """Its own generator, where that is not this run's."""
    trouble: str | None = None


def present_champion(settings: Settings) -> Champion | None:
    fetched, folder = read_json(workspace.CHAMPION / "champion.json"), workspace.CHAMPION / "adapter"
    version, source = fetched["version"], Source(settings.generator)
    if not folder.exists():
        return Champion(version, trouble=fetched["trouble"]) if version else None
    try:
        try:
            return Champion(version, source.adapter(folder))
        except UserError:
            own = Source.behind(folder)
            return Champion(version, own.adapter(folder), own)
    except UserError as error:
        return Champion(version, trouble=str(error).rstrip("."))


def sample_cases(
    prompts: Sequence[Prompt],
    trained: Sequence[str],
    champion: Champion | None,
    settings: Settings,
    part: Share = WHOLE,
) -> list[Case]:
    source, count = Source(settings.generator, settings.compute), settings.evaluate.samples
    store = SampleStore(workspace.SAMPLES, source, source.rendering(settings.evaluate.render))
    jobs = {"baseline": (store, ()), **{name: (store, source.adapter(workspace.ADAPTERS / name)) for name in trained}}
    if champion and champion.adapter:
        own = store
        if champion.source:
            champion.source.compute, alike = settings.compute, champion.source.preset.pipeline == source.preset.pipeline
            own = SampleStore(
                workspace.SAMPLES,
                champion.source,
                champion.source.rendering(settings.evaluate.render) if alike else None,
            )
        jobs["champion"] = own, champion.adapter
    repeated = sum(number < FEWEST_PROMPTS for number in part.of(range(len(prompts))))
    prompts = part.of(prompts)
    requests = requests_for(prompts, settings.seed, count)
    # Diversity needs a second seed, though only on as many prompts as an interval does.
    repeats = requests_for(prompts[:repeated], settings.seed, 2)[1::2] if count == 1 else []
    samples = {}
    for name, (own, adapter) in jobs.items():
        if own is not store:
            source.unload()
        samples[name] = own.fetch(requests + (repeats if name != "champion" else []), name, adapter)
    for own, _ in jobs.values():
        own.source.unload()

    def case(number: int, prompt: Prompt) -> Case:
        folder, repeat = workspace.SAMPLES, len(requests) + number
        takes: dict[str, list[Take | None]] = {
            name: [Take(folder / s.clip, prompt.prompt, folder / s.image) for s in own[number * count :][:count]]
            for name, own in samples.items()
        }
        again = {name: folder / own[repeat].clip for name, own in samples.items() if repeat < len(own)}
        return Case(prompt.prompt, Path(prompt.image), takes, again)

    return [case(number, prompt) for number, prompt in enumerate(prompts)]
