"""Finds, on a few groups of the user's own model, which shortcuts keep what its pairs teach."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean, median
from typing import Any

from anialign.config.settings import GenerateSettings, Settings
from anialign.io.files import digest, read_json, write_json
from anialign.io.progress import say
from anialign.models.evaluation.metrics import acting
from anialign.models.generators.base import Sampler, Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.parallel import batched
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import LazyReward
from anialign.models.sampling.mining import Scored
from anialign.models.sampling.previews import Preview, Previews, chosen
from anialign.models.sampling.store import Condition, Request, SampleStore, StoredSample, requests_for

Groups = Sequence[Sequence[Scored]]

GROUPS = 8
# With fewer, trying the shortcuts could cost more than they save.
FEWEST_PROMPTS = 8 * GROUPS
# Shares of the steps. A reward cannot see every fault, so no cheaper draft is tried than is in common use.
DRAFT_STEPS, FEWEST_STEPS, GUIDED_SHARE = (0.4, 0.6, 1.0), 4, 0.5
PREVIEW_STEPS = (0.2, 0.35, 0.5)
# The least shares of the ordinary groups' motion and gap that a shortcut has to keep.
KEPT_MOTION, KEPT_GAP, KEPT_BY_PREVIEW = 0.9, 0.75, 0.9


@dataclass(frozen=True)
class GroupMeans:
    """The best reward, the gap between best and worst, and the acting, each as a mean over groups."""

    best: float
    gap: float
    acting: float

    @classmethod
    def of(cls, groups: Groups) -> GroupMeans:
        best, worst = (fmean(end(clip.reward for clip in group) for group in groups) for end in (max, min))
        return cls(best, best - worst, fmean(clip.acting for group in groups for clip in group))

    def as_good_as(self, ordinary: GroupMeans) -> bool:
        """Return whether drafts keep enough of the gap, the motion and the winners, which the model learns to make."""
        return (
            self.best >= ordinary.best - (1 - KEPT_GAP) * ordinary.gap
            and self.gap >= KEPT_GAP * ordinary.gap
            and self.acting >= KEPT_MOTION * ordinary.acting
        )


def kept_gap(previews: Groups, finished: Groups) -> float:
    """Return the gap of the pairs mined from what the previews choose, over that of the pairs mined from all."""

    def gaps(groups: Groups) -> float:
        return sum(pair[0].reward - pair[1].reward for pair in map(chosen, groups) if pair)

    names = {clip.latents for group in previews for clip in chosen(group)}
    kept = [[clip for clip in group if clip.latents in names] for group in finished]
    return gaps(kept) / whole if (whole := gaps(finished)) else 0


def with_previews(
    draft: Shortcuts,
    ordinary: Sampler,
    count: int,
    kept: Mapping[int, float],
    pass_seconds: float,
    scoring_seconds: float,
) -> Shortcuts:
    """Return the draft with the earliest preview that is reliable and saves time. `kept` has `kept_gap` by steps."""
    # A preview that is right by luck is followed by a later one that is not.
    trusted = [step for step in kept if all(kept[later] >= KEPT_BY_PREVIEW for later in kept if later >= step)]
    if not trusted:
        return draft
    early = replace(draft, preview=min(trusted))
    spared = draft.group_passes(ordinary, count) - early.group_passes(ordinary, count)
    # The two that go on are decoded and scored twice.
    pays = spared * pass_seconds > 2 * scoring_seconds
    # The steps up to that preview decide the reward, so those are the ones to train on.
    return replace(early if pays else draft, least_noise=round(1 - early.preview / draft.sampler(ordinary).steps, 3))


def most_passes(ordinary: Sampler) -> int:
    """Return the most passes for one calibration clip: in full, as every draft, and up to the last preview."""
    drafts = sum(draft.sampler(ordinary).passes for draft in drafts_for(ordinary))
    return ordinary.passes + drafts + ordinary.passes_in(math.ceil(max(PREVIEW_STEPS) * ordinary.steps))


def drafts_for(ordinary: Sampler) -> list[Shortcuts]:
    """Return the drafts to try, cheapest first. A draft is a candidate sampled with fewer steps and less guidance."""
    counts = {min(max(round(share * ordinary.steps), FEWEST_STEPS), ordinary.steps) for share in DRAFT_STEPS}
    drafts = [Shortcuts(steps, GUIDED_SHARE) for steps in sorted(counts)]
    return [draft for draft in drafts if draft.sampler(ordinary).passes < ordinary.passes]


def choose_shortcuts(
    store: SampleStore, train: Sequence[Condition], settings: Settings, reward: LazyReward
) -> tuple[Shortcuts, str | None]:
    """Return the shortcuts, calibrating first where that is due, and the store's file with any verdict."""
    generator, wanted = store.generator, settings.generate
    if conditions := due_conditions(store, train, settings):
        say(f"Calibrating on {GROUPS} prompts, in at most {most_cost(settings, generator, len(train)):,} passes.")
        calibration = Calibration(
            store, reward(), requests_for(conditions, settings.seed, wanted.candidates), wanted.candidates
        )
        shortcuts = calibration.run(replace(generator.shortcuts(wanted), preview=0) if wanted.names_a_draft else None)
        write_json(
            store.folder / _record_name(wanted, store),
            {"shortcuts": asdict(shortcuts), "evidence": calibration.evidence},
        )
    return known_shortcuts(store, settings) if train else (generator.shortcuts(wanted), None)


def known_shortcuts(store: SampleStore, settings: Settings) -> tuple[Shortcuts, str | None]:
    """Return what `choose_shortcuts` does, going by any verdict in the store, and sampling nothing."""
    generator, wanted = store.generator, settings.generate
    if _is_wanted(settings, generator) and store.has(name := _record_name(wanted, store)):
        return generator.shortcuts(wanted, Shortcuts(**read_json(store.folder / name)["shortcuts"])), name
    return generator.shortcuts(wanted), None


def due_conditions(store: SampleStore, train: Sequence[Condition], settings: Settings) -> Sequence[Condition]:
    """Return the conditions to calibrate on, if any, from all through the table, where neighbours are often alike."""
    due = most_cost(settings, store.generator, len(train)) and not store.has(_record_name(settings.generate, store))
    return train[:: len(train) // GROUPS][:GROUPS] if due else []


def most_cost(settings: Settings, generator: GeneratorSpec, train_prompts: int) -> int:
    """Return the most passes that calibration takes, which is 0 where there is none."""
    due = _is_wanted(settings, generator) and train_prompts >= FEWEST_PROMPTS
    return due * GROUPS * settings.generate.candidates * most_passes(generator.sampler)


def _is_wanted(settings: Settings, generator: GeneratorSpec) -> bool:
    return settings.generate.shortcuts and not generator.measured_shortcuts


def _record_name(settings: GenerateSettings, store: SampleStore) -> str:
    """Name a verdict by the model and its sampler alone: another verdict would have every candidate sampled again."""
    return f"calibrations/{digest(store.model_key, store.sampling_key(), settings.steps, settings.guided_share)}.json"


class Calibration:
    """Tries the shortcuts. Several processes can run this at once: they share the work, and reach one verdict."""

    def __init__(self, store: SampleStore, reward: CompositeReward, requests: Sequence[Request], count: int) -> None:
        """Take `requests` in groups of `count`, and a `store` that has the model's ordinary sampler."""
        self.store, self.reward, self.requests, self.count = store, reward, requests, count
        self.evidence: dict[str, Any] = {}

    def run(self, draft: Shortcuts | None = None) -> Shortcuts:
        """Return the shortcuts that pass. `draft` is the user's choice of steps and guidance, if they made one."""
        draft = draft or self._cheapest_sound_draft()
        previews, finished = self._previews(draft), self._finished(draft)
        store = previews.store
        steps = sorted({math.ceil(share * store.sampler.steps) for share in PREVIEW_STEPS} - {store.sampler.steps})
        if not steps:
            return draft
        store.set_loras()
        groups = self._grouped(store.names(self.requests))
        seen = store.map(lambda group: self._preview(previews, *group, steps), groups, "calibration, previews")
        kept = {step: kept_gap([preview.scored[step] for preview in seen], finished) for step in steps}
        seconds = {
            name: median(getattr(preview, name) for preview in seen) for name in ("pass_seconds", "scoring_seconds")
        }
        self.evidence |= {"gap_kept_by_preview": {str(step): share for step, share in kept.items()}, **seconds}
        return with_previews(draft, self.store.sampler, self.count, kept, **seconds)

    def _preview(self, previews: Previews, group: list[StoredSample], prompt: str, steps: list[int]) -> Preview:
        """Preview a group once, and keep its scores in the store for the other processes and for a resumed run."""
        name = f"previews/{digest([sample.clip for sample in group], steps, self.reward.fingerprint, acting.CODE)}.json"
        if not self.store.has(name):
            write_json(
                self.store.folder / name, asdict(replace(previews.preview(group, prompt, steps), predictions={}))
            )
        stored = read_json(self.store.folder / name)
        scored = {int(step): [Scored(**entry) for entry in entries] for step, entries in stored["scored"].items()}
        return Preview(**stored | {"scored": scored})

    def _cheapest_sound_draft(self) -> Shortcuts:
        ordinary = self._means(Shortcuts())
        sound = (draft for draft in drafts_for(self.store.sampler) if self._means(draft).as_good_as(ordinary))
        return next(sound, Shortcuts())

    def _means(self, draft: Shortcuts) -> GroupMeans:
        means = GroupMeans.of(self._finished(draft))
        self.evidence[f"candidates_of_{draft.sampler(self.store.sampler).passes}_passes"] = vars(means)
        return means

    def _finished(self, draft: Shortcuts) -> Groups:
        previews, failed = self._previews(draft), self.store.failed

        def score(group: tuple[list[StoredSample], str]) -> list[Scored]:
            return previews.score([sample for sample in group[0] if not failed(sample)], group[1])

        groups = self._grouped(previews.store.fetch(self.requests, "calibration"))
        return list(filter(None, self.store.queue.map(score, groups, "calibration, scoring")))

    def _grouped(self, samples: Sequence[StoredSample]) -> list[tuple[list[StoredSample], str]]:
        """Return each group of the requests' samples, with its prompt."""
        prompts = [request.condition.prompt for request in self.requests[:: self.count]]
        return list(zip(batched(samples, self.count), prompts, strict=True))

    def _previews(self, draft: Shortcuts) -> Previews:
        return Previews(self.store.with_sampler(draft.sampler(self.store.sampler)), self.reward)
