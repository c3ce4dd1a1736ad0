"""The outcome of a blind study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign.io.files import file_digest
from anialign.models.evaluation.measuring import Case, takes_of
from anialign.models.evaluation.statistics import mean_interval
from anialign.reliability import krippendorff_alpha


def study_results(cases: Sequence[Case], votes: Sequence[Mapping[str, Any]], variant: str) -> dict[str, Any]:
    """Return the tally of votes on the variant against each other one that it was shown with.

    A vote names its two clips by content, so votes on an earlier model's clips say nothing of this one.
    """
    contents = {place: file_digest(take.clip) for place, take in takes_of(cases).items()} if votes else {}
    duels: dict[tuple[str, str], list[tuple[str, int, int]]] = {}
    for (other, prompt, seed), content in contents.items():
        if other != variant and (ours := contents.get((variant, prompt, seed), content)) != content:
            duels.setdefault((ours, content), []).append((other, prompt, seed))
    met: dict[str, list[dict[str, Any]]] = {}
    for vote in votes:
        for sides, sign in (((vote["left"], vote["right"]), 1), ((vote["right"], vote["left"]), -1)):
            for other, prompt, seed in duels.get(sides, []):
                met.setdefault(other, []).append(
                    {**vote, "outcome": sign * vote["outcome"], "prompt": prompt, "seed": seed}
                )
    return {other: _tally(cast) for other, cast in met.items()}


def _tally(votes: list[dict[str, Any]]) -> dict[str, Any]:
    # Once people have voted, no simulated vote counts.
    votes = [vote for vote in votes if not vote["simulated"]] or votes
    outcomes, prompts = (np.array([vote[key] for vote in votes]) for key in ("outcome", "prompt"))
    pairs = np.array([f"{vote['prompt']}/{vote['seed']}" for vote in votes])
    return {
        "votes": len(votes),
        "prompts": len(set(prompts)),
        "raters": len({vote["rater"] for vote in votes}),
        "simulated": bool(votes[0]["simulated"]),
        **{name: float((outcomes == value).mean()) for name, value in (("win", 1), ("tie", 0), ("loss", -1))},
        "score": mean_interval(
            np.array([(outcomes[prompts == prompt].mean() + 1) / 2 for prompt in set(prompts)]), 0, 1
        ),
        "agreement": krippendorff_alpha(pairs, outcomes, nominal=True),
    }
