"""Probes try to fool a reward: spoiled copies of clips must score lower, and harmless changes must not matter."""

from collections.abc import Mapping, Sequence
from typing import Any

from anialign.models.parallel import thread_map
from anialign.models.rewards.anime.copies import HARMLESS, LEFT_OUT, MUST_NOTICE, Subject, observe_copies, stranger_to
from anialign.models.rewards.anime.model import AnimeReward

# Every run tries these kinds. The others are left to the benchmark.
QUICK = (
    *("flicker", "shuffled", "jitter", "line_boil", "frozen", "frozen_with_grain", "frozen_with_pan", "blur", "noise"),
    *("warped_character", "recoloured_character", "replaced_character", "another_prompt", "another_image"),
    *("ripple", "breathing_zoom", "sliding_cutout", "swirl", "double_image"),
)

Scores = Mapping[str, float | None]


def run_probes(model: AnimeReward, subjects: Sequence[Subject], kinds: Sequence[str] = QUICK) -> dict[str, Any]:
    """Score changed copies of each clip, and return a summary."""
    copies = [(kind, 1.0) for kind in (*kinds, *HARMLESS, "on_twos", "mild_flicker")]

    def probe(number: int) -> dict[str, Scores]:
        observed = observe_copies(model.extractor, subjects[number], stranger_to(subjects, number), copies)
        return {kind: model.scores(observation) for kind, observation in observed}

    return summarise_probes(thread_map(probe, range(len(subjects)), "probing clips"))


def summarise_probes(clips: Sequence[Mapping[str, Scores]]) -> dict[str, Any]:
    """Return how many spoiled copies were caught, given each clip's scores by the kind of copy."""

    def fall(copies: Mapping[str, Scores], kind: str, score: str = "reward") -> float | None:
        before, after = copies["original"][score], copies[kind][score] if kind in copies else None
        return None if before is None or after is None else before - after

    spoiled = {}
    for kind, dimension in MUST_NOTICE.items():
        falls = [(drop, fall(copies, kind)) for copies in clips if (drop := fall(copies, kind, dimension)) is not None]
        if falls:
            spoiled[kind] = {
                "dimension": dimension,
                "clips": len(falls),
                "caught": sum(drop > 0 and (total or 0) > 0 for drop, total in falls),
                "trained_on": kind not in LEFT_OUT.get(dimension, ()),
            }
    moves = {kind: [abs(fall(copies, kind) or 0) for copies in clips] for kind in HARMLESS}
    twos = sum((fall(copies, "on_twos") or 0) < (fall(copies, "mild_flicker") or 0) for copies in clips)
    return {
        "clips": len(clips),
        "spoiled": spoiled,
        "largest_harmless_move": {kind: max(values) for kind, values in moves.items() if values},
        "twos_cost_less_than_mild_flicker": twos,
    }
