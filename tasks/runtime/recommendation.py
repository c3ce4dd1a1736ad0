"""What to do after a pilot."""

from collections.abc import Mapping
from typing import Any

from anialign.models.training.selection import merit
from anialign.reports.summary import duration_text
from anialign.tasks.runtime.preflight import promotion_obstacles

TELLING_PROMPTS = 16
LEAST_YIELD = 0.25
"""With fewer pairs for each prompt, most of the sampling would teach nothing."""


def recommendation(report: Mapping[str, Any], prompts: dict[str, int], least_seconds: float) -> tuple[str, str]:
    """Return the advice on a pilot's report, and the next command. `prompts` has the count in each split."""
    if obstacle := next(promotion_obstacles(prompts), None):
        return f"{obstacle} Add prompts first.", "anialign dataset add --prompts FILE"
    trials = [trial for trial in report["sweep"] if trial["validation_gain"] is not None]
    best = max(trials, key=merit, default=None)
    doubt = None
    if report["pairs"] < LEAST_YIELD * report["prompts"]:
        doubt = "Few prompts gave a pair, so the reward hardly tells this model's takes apart."
    elif best and best["validation_gain"] + 2 * best["validation_error"] < 0:
        doubt = "Training lowered the reward on the validation prompts."
    if doubt and report["prompts"] < (telling := min(TELLING_PROMPTS, prompts["train"])):
        return f"{doubt} So few prompts may show that by chance.", f"anialign run --pilot {telling}"
    if doubt:
        return f"{doubt} Have some of its takes rated first.", "anialign dataset sample --most 20 && anialign rate"
    whole, beta = sum(report["projected_seconds"].values()), best["beta"] if best and len(trials) > 1 else None
    cheaper = f" With less GPU time, add --budget; the least is {duration_text(least_seconds)}."
    advice = "Nothing speaks against the whole run." + (cheaper if least_seconds < whole else "")
    return advice, "anialign run" + (f" --set finetune.beta={beta:.0f}" if beta else "")
