"""Chooses the pair that each group of candidates teaches with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

# Mean optical flow, in frame sides per frame, below which a clip is frozen whatever its group does.
FROZEN = 1e-4
NO_MOTION = "no candidate moves"
STILL_BEST = "the best candidate moves too little, and no other leads by the minimum gap"
SMALL_GAP = "best and worst are closer than the minimum gap"


@dataclass(frozen=True)
class Scored:
    latents: str
    reward: float
    flow: float


def mine_pair(group: Sequence[Scored], min_gap: float, motion_floor: float) -> tuple[Scored, Scored] | str:
    """The best candidate that moves enough, against the worst; or why there is no such pair."""
    ranked = sorted(group, key=lambda candidate: (candidate.reward, candidate.latents))
    floor = max(motion_floor * fmean(candidate.flow for candidate in ranked), FROZEN)
    moving = [candidate for candidate in ranked if candidate.flow >= floor - 1e-12]
    if not moving:
        return NO_MOTION
    loser = ranked[0]

    def leads(candidate: Scored) -> bool:
        return candidate.reward > loser.reward and candidate.reward - loser.reward >= min_gap

    if leads(moving[-1]):
        return moving[-1], loser
    return STILL_BEST if leads(ranked[-1]) else SMALL_GAP


def picked_pair(group: Sequence[Scored], standing: Sequence[int], min_gap: float) -> tuple[Scored, Scored] | None:
    """The pair that people chose. `standing` is each candidate's count of "best" less its count of "worst".

    The two take the group's highest and lowest reward. With their own, GAPO would turn a pair round wherever people
    disagree with the reward.
    """
    if max(standing) == min(standing):
        return None
    won, lost = (group[standing.index(extreme(standing))] for extreme in (max, min))
    low = min(candidate.reward for candidate in group)
    high = max(low + min_gap, *(candidate.reward for candidate in group))
    return replace(won, reward=high), replace(lost, reward=low)
