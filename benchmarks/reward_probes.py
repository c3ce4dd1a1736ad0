"""Spoils every clip of some tables and counts what the reward catches: python benchmarks/reward_probes.py TABLE…"""

import json
import random
from pathlib import Path

import typer

from anialign import Reward
from anialign.data.listing import list_clips
from anialign.models.parallel import thread_map
from anialign.models.rewards.anime import warps
from anialign.models.rewards.anime.copies import MUST_NOTICE, Subject, observe_copies, stranger_to
from anialign.models.rewards.anime.probes import Scores, summarise_probes

WARPS = [kind for kind in MUST_NOTICE if hasattr(warps, kind)]
OTHERS = [*(kind for kind in MUST_NOTICE if kind not in WARPS), "recoded", "rescaled"]


def main(tables: list[Path], reward: str = "standard", warps_each: int = 3, others_each: int = 6) -> None:
    """The clips take turns at the kinds of damage, since all kinds on all clips take hours on a CPU."""
    subjects = [Subject(row.clip, row.prompt, row.image, str(row.image)) for row in list_clips(tables, "", None)]
    # Each clip borrows from the next, so tables sorted by prompt would keep borrowing the same one.
    random.Random(0).shuffle(subjects)
    model = Reward.load(reward).model.anime

    def probe(number: int) -> dict[str, Scores]:
        kinds = {
            group[(number * count + turn + number // 3) % len(group)]: 1
            for group, count in ((WARPS, warps_each), (OTHERS, others_each))
            for turn in range(count)
        }
        copies = observe_copies(model.extractor, subjects[number], stranger_to(subjects, number), kinds.items())
        return {kind: model.scores(observation) for kind, observation in copies}

    scored = thread_map(probe, range(len(subjects)), "probing clips")
    summary = summarise_probes(scored)
    for kind, figures in summary["spoiled"].items():
        lower = sum(clip[kind]["reward"] < clip["original"]["reward"] for clip in scored if kind in clip)
        print(f"{kind:22} {figures['clips']:3} clips, {figures['caught']:3} caught, {lower:3} with a lower reward")
    print(
        "Largest harmless move:",
        json.dumps({kind: move for kind, move in summary["largest_harmless_move"].items() if kind in OTHERS}),
    )


if __name__ == "__main__":
    typer.run(main)
