"""Finds, on a few groups of the user's own model, which shortcuts keep what its pairs teach."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from anialign.models.generator.presets import Sampler, Shortcuts
from anialign.models.generator.store import Request, SampleStore
from anialign.models.mining import Scored
from anialign.models.parallel import in_runs, side_by_side
from anialign.models.previews import Previews, chosen
from anialign.models.reward.model import RewardModel

Groups = Sequence[Sequence[Scored]]

# Shares of the steps. A reward cannot see every fault, so no cheaper draft is tried than is in common use.
DRAFT_STEPS, FEWEST_STEPS, GUIDED_SHARE = (0.4, 0.6, 1.0), 4, 0.5
PREVIEW_STEPS = (0.2, 0.35, 0.5)
# Each of the ordinary groups' own.
KEPT_MOTION, KEPT_GAP, KEPT_BY_PREVIEW = 0.9, 0.75, 0.9


@dataclass(frozen=True)
class Standing:
    """Means over the groups."""

    best: float
    gap: float
    flow: float

    @classmethod
    def of(cls, groups: Groups) -> "Standing":
        best, worst = (fmean(end(each.reward for each in group) for group in groups) for end in (max, min))
        return cls(best, best - worst, fmean(each.flow for group in groups for each in group))

    def as_good_as(self, ordinary: "Standing") -> bool:
        """Winners are what the model learns to make, so they too may lose only a little of the gap."""
        return (
            self.best >= ordinary.best - (1 - KEPT_GAP) * ordinary.gap
            and self.gap >= KEPT_GAP * ordinary.gap
            and self.flow >= KEPT_MOTION * ordinary.flow
        )


def kept_gap(previews: Groups, finished: Groups) -> float:
    """The gap of the pairs mined from what the previews choose, over that of the pairs mined from all."""

    def gaps(groups: Groups) -> float:
        return sum(pair[0].reward - pair[1].reward for pair in map(chosen, groups) if pair)

    names = {each.latents for group in previews for each in chosen(group)}
    kept = [[each for each in group if each.latents in names] for group in finished]
    return gaps(kept) / whole if (whole := gaps(finished)) else 0


def with_previews(
    draft: Shortcuts,
    ordinary: Sampler,
    count: int,
    kept: Mapping[int, float],
    pass_seconds: float,
    scoring_seconds: float,
) -> Shortcuts:
    """`kept` is the gap that a preview keeps, by its steps."""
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
    """For each clip that is calibrated on: in full, as every draft, and up to the last preview."""
    drafts = sum(draft.sampler(ordinary).passes for draft in drafts_for(ordinary))
    return ordinary.passes + drafts + ordinary.passes_in(math.ceil(max(PREVIEW_STEPS) * ordinary.steps))


def drafts_for(ordinary: Sampler) -> list[Shortcuts]:
    """Cheapest first."""
    counts = {min(max(round(share * ordinary.steps), FEWEST_STEPS), ordinary.steps) for share in DRAFT_STEPS}
    drafts = [Shortcuts(steps, GUIDED_SHARE) for steps in sorted(counts)]
    return [draft for draft in drafts if draft.sampler(ordinary).passes < ordinary.passes]


class Calibration:
    def __init__(self, store: SampleStore, reward: RewardModel, requests: Sequence[Request], count: int) -> None:
        """`requests` hold groups of `count`, and `store` has the model's ordinary sampler."""
        self.store, self.reward, self.requests, self.count = store, reward, requests, count
        self.evidence: dict[str, Any] = {}

    def run(self, draft: Shortcuts | None = None) -> Shortcuts:
        """`draft` is the user's own choice of steps and guidance."""
        draft = draft or self._cheapest_sound_draft()
        previews, finished = self._previews(draft), self._finished(draft)
        store, count = previews.store, self.count
        steps = sorted({math.ceil(share * store.sampler.steps) for share in PREVIEW_STEPS} - {store.sampler.steps})
        if not steps:
            return draft
        store.wear()
        groups = list(zip(in_runs(store.names(self.requests), count), self.requests[::count], strict=True))

        def glimpse(job: Any) -> Any:
            return replace(previews.glimpse(job[0], job[1].prompt, steps), predictions={})

        glimpses = store.each(glimpse, groups, "calibration, previews")
        kept = {step: kept_gap([each.scored[step] for each in glimpses], finished) for step in steps}
        seconds = {
            name: median(getattr(each, name) for each in glimpses) for name in ("pass_seconds", "scoring_seconds")
        }
        self.evidence |= {"gap_kept_by_preview": {str(step): share for step, share in kept.items()}, **seconds}
        return with_previews(draft, self.store.sampler, count, kept, **seconds)

    def _cheapest_sound_draft(self) -> Shortcuts:
        ordinary = self._standing(Shortcuts())
        sound = (draft for draft in drafts_for(self.store.sampler) if self._standing(draft).as_good_as(ordinary))
        return next(sound, Shortcuts())

    def _standing(self, draft: Shortcuts) -> Standing:
        standing = Standing.of(self._finished(draft))
        self.evidence[f"candidates_of_{draft.sampler(self.store.sampler).passes}_passes"] = vars(standing)
        return standing

    def _finished(self, draft: Shortcuts) -> Groups:
        previews = self._previews(draft)
        jobs = list(zip(previews.store.fetch(self.requests, "calibration"), self.requests, strict=True))

        def score(job: Any) -> Scored:
            return previews.score(job[0], job[1].prompt, self.store.folder / job[0].clip)

        failed = {sample.latents for sample, _ in jobs if self.store.failed(sample)}
        groups = in_runs(side_by_side(score, jobs, "calibration, scoring"), self.count)
        return [sound for group in groups if (sound := [each for each in group if each.latents not in failed])]

    def _previews(self, draft: Shortcuts) -> Previews:
        return Previews(
            SampleStore(self.store.folder, self.store.source, draft.sampler(self.store.sampler)), self.reward
        )
