"""Samples and scores the candidates that pairs are mined from, and the clips that training is watched with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from anialign.config.settings import GenerateSettings, Settings
from anialign.io.cache import remembered_digest
from anialign.io.files import derived_seed
from anialign.io.formats import read_manifest, write_manifest
from anialign.models.algorithms import needs_candidates
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import lora_digests
from anialign.models.parallel import batched
from anialign.models.rewards.base import Scores
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.previews import Previews, choice_name
from anialign.models.sampling.store import Condition, Request, SampleStore, StoredSample, requests_for
from anialign.models.work_queue import ALONE, WorkQueue

LazyReward = Callable[[], CompositeReward]
"""Only previews and calibration need the reward, so it is loaded only for them."""
SAMPLES_ITS_OWN = "the online algorithm samples its own clips"


@dataclass(frozen=True)
class Group:
    """The clips of one condition."""

    prompt: str
    start_image: str
    """The user's own file, where each sample names the copy that was fitted to the model."""
    samples: list[StoredSample]
    last_image: str = ""

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        samples = list(map(StoredSample.from_json, entry["candidates"]))
        return cls(entry["prompt"], entry.get("start_image", ""), samples, entry.get("last_image", ""))

    def to_json(self) -> dict[str, Any]:
        candidates = [sample.to_json() for sample in self.samples]
        last = {"last_image": self.last_image} if self.last_image else {}
        return {"prompt": self.prompt, "start_image": self.start_image, **last, "candidates": candidates}


@dataclass(frozen=True)
class Candidates:
    """The content of `candidates.json`."""

    groups: list[Group] = field(default_factory=list)
    held_out: list[Group] = field(default_factory=list)
    """The base model's clip of each validation prompt, on which drift is measured."""
    reference: list[Group] = field(default_factory=list)
    """The same clips with the last round's adapter, which a checkpoint has to beat."""
    choices: list[str] = field(default_factory=list)
    """The files that hold the previews' choices."""
    empty_because: str | None = None
    unsampled: list[Group] = field(default_factory=list)
    """Prompts that are only encoded, for the online algorithm. Their samples' clips do not exist."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = read_manifest(folder, "candidates")
        groups, held_out, reference, unsampled = (
            list(map(Group.from_json, manifest.get(name, [])))
            for name in ("groups", "held_out", "reference", "unsampled")
        )
        return cls(groups, held_out, reference, manifest.get("choices", []), manifest["empty_because"], unsampled)

    @property
    def prompts(self) -> list[Group]:
        return self.groups + self.unsampled

    def to_json(self) -> dict[str, Any]:
        names = "held_out", "reference", "groups", *(["unsampled"] if self.unsampled else [])
        listed = {name: [group.to_json() for group in getattr(self, name)] for name in names}
        return {**listed, "choices": self.choices, "empty_because": self.empty_because}

    def write(self, folder: Path) -> None:
        write_manifest(folder, "candidates", self.to_json())

    @property
    def files(self) -> set[str]:
        samples = (sample for group in (*self.groups, *self.held_out, *self.reference) for sample in group.samples)
        encoded = (group.samples[0] for group in self.unsampled)
        conditions = {name for sample in encoded for name in (*sample.condition_files, sample.negative)}
        return {name for sample in samples for name in sample.files} | conditions | {*self.choices}


@dataclass(frozen=True)
class ScoredSample:
    sample: StoredSample
    scores: Scores
    acting: float
    content: str
    """The clip's hash, by which people's picks name it."""


@dataclass(frozen=True)
class ScoredGroup:
    """An entry of `scores.json`."""

    group: Group
    candidates: list[ScoredSample]

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        def scored(candidate: Mapping[str, Any]) -> ScoredSample:
            if "flow" in candidate:
                # The first release stored optical flow, which is about a twentieth of the acting.
                candidate = {name: candidate[name] for name in candidate if name != "flow"} | {
                    "acting": 20 * candidate["flow"]
                }
            sample = StoredSample.from_json(candidate)
            scores = {
                name: value for name, value in candidate.items() if name not in {*vars(sample), "acting", "content"}
            }
            return ScoredSample(sample, scores, candidate["acting"], candidate["content"])

        return cls(Group.from_json(entry), list(map(scored, entry["candidates"])))

    def to_json(self) -> dict[str, Any]:
        candidates = [
            {**scored.sample.to_json(), **scored.scores, "acting": scored.acting, "content": scored.content}
            for scored in self.candidates
        ]
        return self.group.to_json() | {"candidates": candidates}


def sample_candidates(
    store: SampleStore,
    train: Sequence[Condition],
    validation: Sequence[Condition],
    settings: Settings,
    shortcuts: Shortcuts,
    reward: LazyReward,
) -> Candidates:
    start, watched = store.generator.start, requests_for(validation, settings.seed, 1)
    # Each round draws fresh noise.
    seed = derived_seed(settings.seed, lora_digests(start)) if start else settings.seed
    # All conditions first, so that the encoders and the transformer are never in memory together.
    store.encode(watched + requests_for(train, seed, 1), "prompts")
    held_out, reference = (
        _groups(store, validation, batched(store.fetch(watched, "validation clips", adapter), 1))
        for adapter in ((), start)
    )
    if not needs_candidates(settings):
        encoded = _groups(store, train, batched(store.names(requests_for(train, seed, 1)), 1))
        return Candidates([], held_out, reference, empty_because=SAMPLES_ITS_OWN, unsampled=encoded)
    requests = requests_for(train, seed, settings.generate.candidates)
    finished, choices = _sample_groups(store, requests, settings.generate, shortcuts, reward)
    return Candidates(_groups(store, train, finished), held_out, reference, choices)


def score_groups(
    groups: Sequence[Group], folder: Path, reward: CompositeReward, queue: WorkQueue = ALONE
) -> list[ScoredGroup]:
    def score(group: Group) -> ScoredGroup:
        takes = [sample.take(group.prompt, folder) for sample in group.samples]
        scored = [
            ScoredSample(sample, judgement.scores, acting_of(take.clip, take.image), remembered_digest(take.clip))
            for sample, take, judgement in zip(group.samples, takes, reward(takes), strict=True)
        ]
        return ScoredGroup(group, scored)

    return queue.map(score, groups, "scoring groups")


def _sample_groups(
    store: SampleStore, requests: list[Request], settings: GenerateSettings, shortcuts: Shortcuts, reward: LazyReward
) -> tuple[list[list[StoredSample]], list[str]]:
    """Return each prompt's finished candidates, and the files that hold the previews' choices."""
    start, count = store.generator.start, settings.candidates
    drafts = store.with_sampler(shortcuts.sampler(store.sampler))
    groups, drafted = (batched(named.names(requests, start), count) for named in (store, drafts))
    choices = [choice_name(group, shortcuts.preview) for group in drafted] if shortcuts.preview else []

    def is_drafted(number: int) -> bool:
        """Return whether to use drafts. A group that is already sampled in full serves, unless the user asks."""
        if settings.names_a_draft or not all(map(store.finished, groups[number])):
            return True
        return all(map(store.finished, drafted[number])) or bool(choices and store.has(choices[number]))

    numbers = list(filter(is_drafted, range(len(groups))))
    requests = [request for number in numbers for request in requests[number * count : (number + 1) * count]]
    if shortcuts.preview:
        sampled = Previews(drafts, reward(), settings.renew_choices).fetch(requests, count, shortcuts.preview, start)
    else:
        sampled = batched(drafts.fetch(requests, "candidates", start), count)
    for number, group in zip(numbers, sampled, strict=True):
        groups[number] = group
    return groups, list(filter(store.has, choices))


def _groups(
    store: SampleStore, conditions: Sequence[Condition], sampled: Sequence[Sequence[StoredSample]]
) -> list[Group]:
    """Leave out each clip that is NaN, and each group that has no other."""
    return [
        Group(condition.prompt, _text(condition.image), sound, _text(condition.last_image))
        for condition, samples in zip(conditions, sampled, strict=True)
        if (sound := [sample for sample in samples if not store.failed(sample)])
    ]


def _text(image: Path | None) -> str:
    return image.as_posix() if image else ""
