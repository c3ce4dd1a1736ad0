"""Stage: pair each group's best candidate with its worst, or take the pair that people picked."""

from dataclasses import asdict
from statistics import fmean

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import read_json, write_json
from anialign.io.progress import say
from anialign.models.sampling.candidates import ScoredGroup
from anialign.models.sampling.mining import mine_pairs
from anialign.tasks.runtime.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    scores = read_json(workspace.SCORES)
    groups = list(map(ScoredGroup.from_json, scores["groups"]))
    pairs, dropped = mine_pairs(groups, settings.mine, read_json(workspace.PICKS))
    empty_because = None if pairs else scores["empty_because"] or "no group gave a usable pair"
    write_json(workspace.PAIRS, {"pairs": list(map(asdict, pairs)), "empty_because": empty_because})
    figures = {
        "groups": len(groups),
        "pairs": len(pairs),
        "picked": sum(pair.picked for pair in pairs),
        "mean_gap": fmean(pair.reward_won - pair.reward_lost for pair in pairs) if pairs else None,
    }
    write_json(workspace.MINING_REPORT, {**figures, "dropped": dict(dropped)})
    say(f"{len(pairs)} pairs from {len(groups)} groups.")
    for cause, count in dropped.most_common():
        say(f"Dropped {count}: {cause}.")
    with tracked("mine", settings):
        log_figures({**figures, "dropped": dropped.total()})
