"""Chooses the pair that each group of candidates teaches with."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

from anialign.config.settings import MineSettings
from anialign.models.rewards.anime.acting import LEAST_ACTING
from anialign.models.rewards.composite import total

if TYPE_CHECKING:
    from anialign.models.sampling.candidates import ScoredGroup

# With no motion floor a winner need not act, but it is never a frozen clip.
FROZEN = 1e-5
NO_MOTION = "no candidate moves"
STILL_BEST = "the best candidate moves too little, and no other leads by the minimum gap"
SMALL_GAP = "best and worst are closer than the minimum gap"


@dataclass(frozen=True)
class Scored:
    latents: str
    reward: float
    acting: float


@dataclass(frozen=True)
class MinedPair:
    """An entry of `pairs.json`. `condition`, `won` and `lost` name files of the candidates."""

    prompt: str
    condition: str
    won: str
    lost: str
    reward_won: float
    reward_lost: float
    picked: bool


def mine_pairs(
    groups: Sequence[ScoredGroup], settings: MineSettings, picks: Sequence[Mapping[str, Any]] = ()
) -> tuple[list[MinedPair], Counter[str]]:
    """Return the pairs, and how many groups gave none, by cause. A pick names its best clip `left`, by content."""
    pairs, dropped, net_picks = [], Counter[str](), Counter[str]()
    for pick in picks:
        net_picks.update({pick["left"]: 1, pick["right"]: -1})
    for scored in groups:
        candidates = [Scored(clip.sample.latents, total(clip.scores), clip.acting) for clip in scored.candidates]
        picked = picked_pair(candidates, [net_picks[clip.content] for clip in scored.candidates], settings.min_gap)
        mined = picked or mine_pair(candidates, settings.min_gap, settings.motion_floor)
        if isinstance(mined, str):
            dropped[mined] += 1
        else:
            (won, lost), condition = mined, scored.group.samples[0].condition
            pairs.append(
                MinedPair(
                    scored.group.prompt, condition, won.latents, lost.latents, won.reward, lost.reward, bool(picked)
                )
            )
    return pairs, dropped


def mine_pair(group: Sequence[Scored], min_gap: float, motion_floor: float) -> tuple[Scored, Scored] | str:
    """Return the best candidate that moves enough and the worst one, or why there is no such pair."""
    ranked = sorted(group, key=lambda candidate: (candidate.reward, candidate.latents))
    least = LEAST_ACTING if motion_floor else FROZEN
    floor = max(motion_floor * fmean(candidate.acting for candidate in ranked), least)
    moving = [candidate for candidate in ranked if candidate.acting >= floor - 1e-12]
    if not moving:
        return NO_MOTION
    loser = ranked[0]

    def leads(candidate: Scored) -> bool:
        return candidate.reward > loser.reward and candidate.reward - loser.reward >= min_gap

    if leads(moving[-1]):
        return moving[-1], loser
    return STILL_BEST if leads(ranked[-1]) else SMALL_GAP


def picked_pair(group: Sequence[Scored], net_picks: Sequence[int], min_gap: float) -> tuple[Scored, Scored] | None:
    """Return the pair that people chose. `net_picks` is each candidate's count of "best" less that of "worst".

    The two take the group's highest and lowest reward. With their own, GAPO would turn a pair round wherever people
    disagree with the reward.
    """
    if max(net_picks) == min(net_picks):
        return None
    won, lost = (group[net_picks.index(extreme(net_picks))] for extreme in (max, min))
    low = min(candidate.reward for candidate in group)
    high = max(low + min_gap, *(candidate.reward for candidate in group))
    return replace(won, reward=high), replace(lost, reward=low)
