"""Stage: pair each group's best candidate with its worst, or take the pair that people picked."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from anialign import workspace
from anialign.files import read_json, write_json
from anialign.models.mining import Scored, mine_pair, picked_pair
from anialign.progress import say
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    scores = read_json(workspace.SCORES)
    pairs, dropped = pairs_of(scores["groups"], read_json(workspace.PICKS), settings)
    empty_because = None if pairs else scores["empty_because"] or "no group gave a usable pair"
    write_json(workspace.PAIRS, {"pairs": pairs, "empty_because": empty_because})
    figures = {
        "groups": len(scores["groups"]),
        "pairs": len(pairs),
        "picked": sum(pair["picked"] for pair in pairs),
        "mean_gap": fmean(pair["reward_won"] - pair["reward_lost"] for pair in pairs) if pairs else None,
    }
    write_json(workspace.MINING_REPORT, {**figures, "dropped": dict(dropped)})
    say(f"{len(pairs)} pairs from {len(scores['groups'])} groups.")
    for cause, count in dropped.most_common():
        say(f"Dropped {count}: {cause}.")
    with tracked("mine", settings):
        log_figures({**figures, "dropped": dropped.total()})


def pairs_of(groups: Sequence[Any], picks: Sequence[Any], settings: Settings) -> tuple[list[Any], Counter[str]]:
    """The pairs, and how many groups gave none, by cause."""
    pairs, dropped, standing = [], Counter[str](), Counter[str]()
    for pick in picks:
        standing.update({pick["left"]: 1, pick["right"]: -1})
    for group in groups:
        listed, min_gap = group["candidates"], settings.mine.min_gap
        candidates = [Scored(each["latents"], each["reward"], each["flow"]) for each in listed]
        picked = picked_pair(candidates, [standing[each["content"]] for each in listed], min_gap)
        mined = picked or mine_pair(candidates, min_gap, settings.mine.motion_floor)
        if isinstance(mined, str):
            dropped[mined] += 1
        else:
            won, lost = mined
            sides = {"won": won.latents, "lost": lost.latents, "reward_won": won.reward, "reward_lost": lost.reward}
            pairs.append(
                {"prompt": group["prompt"], "condition": listed[0]["condition"], **sides, "picked": bool(picked)}
            )
    return pairs, dropped
