"""This module reads a sweep's `KEY=A,B,…`, and refuses settings that cannot be compared on the same candidates."""

import json
from collections.abc import Sequence
from itertools import product
from typing import Any

from anialign.config.params import parse_assignments, values, with_values
from anialign.config.settings import Settings, declared, flatten
from anialign.errors import UserError

SWEPT = ("mine.", "finetune.")
NEW_CANDIDATES = "it would need new candidates"
# The first start that fits a key gives the cause.
REFUSED = {
    "finetune.validation_prompts": "it would change the prompts that the trials are compared on",
    "reward.": "it would change the reward that the trials are compared by",
    **dict.fromkeys(("seed", "generator.", "generate.", "split."), NEW_CANDIDATES),
}
IGNORED_BY = {"finetune.beta": {"sft", "online"}, "mine.min_gap": {"online"}}
"""The algorithms to which a setting means nothing."""


def grid(settings: Settings, assignments: Sequence[str]) -> dict[str, Settings]:
    """Return the settings of each combination of values, under the `--set` assignments that would give them."""
    axes: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, options = _axis(settings, assignment)
        if key in axes:
            raise UserError(f"sweep {assignment}: {key} is given twice. List its values once, as in {key}=A,B.")
        axes[key] = options
    for key, deaf in IGNORED_BY.items():
        if key in axes and set(algorithms := axes.get("finetune.algorithm", [settings.finetune.algorithm])) <= deaf:
            raise UserError(f"sweep {key}: it means nothing to {' or '.join(algorithms)}, so every trial is the same.")
    trials = (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))
    return {
        " ".join(f"{key}={_written(value)}" for key, value in trial.items()): with_values(settings, trial, "sweep")
        for trial in trials
    }


def _axis(settings: Settings, assignment: str) -> tuple[str, list[Any]]:
    key, equals, listed = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise UserError(f"sweep {key}: write KEY=A,B, as in finetune.rank=8,32.")
    cause = next((cause for start, cause in REFUSED.items() if key.startswith(start)), None)
    if key not in dict(declared()) and not cause:
        # This names the setting that was meant, unless the key is a whole section.
        settings.changed(parse_assignments([f"{key}={{}}"]), "sweep")
    if cause or not key.startswith(SWEPT):
        raise UserError(
            f"sweep {key}: {cause or 'it is no setting of mining or training'}. A sweep takes a setting under `mine` "
            "or `finetune`. Try others with `anialign run --set`."
        )
    options = []
    for text in listed.split(","):
        given = parse_assignments([f"{key}={text}"])
        if not text.strip() or [name for name, _ in flatten(given)] != [key]:
            raise UserError(f"sweep {assignment}: {text!r} is no value. Write `null` to leave the setting empty.")
        if (value := values(settings.changed(given, "sweep"))[key]) in options:
            raise UserError(f"sweep {assignment}: {text} is given twice.")
        options.append(value)
    return key, options


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
