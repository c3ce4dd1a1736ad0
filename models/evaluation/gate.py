"""Whether a tuned model may become the champion. A check passes or fails on evidence, and else stays open."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from anialign.config.settings import EvaluateSettings
from anialign.models.evaluation.statistics import FEWEST_PROMPTS, Interval, above, below

PROMOTED, REJECTED, UNDECIDED = "promoted", "rejected", "undecided"
LOST = "it lost the blind study"
STUDY = "a blind study (`anialign rate`)"
NO_GAIN, CHAMPION_TOLERANCE = 0.002, 0.01
# How far below what is wanted a value may yet lie, with a chance of one in ten. The paper's moving clips fell 0.14.
ACTING_DOUBT, MOVING_DOUBT, VARIETY_DOUBT = 0.15, 0.13, 0.2
MOST_PROMPTS = 2000
Results = Mapping[str, Any]
"""One variant's entry in `evaluation.json`."""


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["passed", "failed", "open"]
    finding: str
    remedy: str | None = None
    """What would decide an open check, unless that is more prompts."""
    prompts: int = 0
    """About how many test prompts in all would decide it."""


def verdict(checks: Sequence[Check], prompts: int, samples: int = 1) -> dict[str, Any]:
    """Return the gate's part of `evaluation.json`, for so many test prompts with so many seeds each."""
    failed, undecided = ([check for check in checks if check.outcome == outcome] for outcome in ("failed", "open"))
    remedies = list(dict.fromkeys(check.remedy for check in undecided if check.remedy))
    if (wanted := max((check.prompts for check in undecided), default=0)) > prompts:
        more = f"about {wanted - prompts} more test prompts"
        seeds = math.ceil(samples * wanted / max(prompts, 1))
        # Seeds do not help where the prompts themselves differ, or are too few for an interval.
        remedies.append(more + f", or perhaps evaluate.samples={seeds}" * (prompts >= FEWEST_PROMPTS and seeds <= 16))
    return {
        "verdict": REJECTED if failed else UNDECIDED if undecided else PROMOTED,
        "reasons": [check.finding for check in failed + undecided],
        "to_decide": [] if failed else remedies,
        "checks": list(map(asdict, checks)),
    }


def checks_of(results: Results, settings: EvaluateSettings, failed_judges: Sequence[str] = ()) -> list[Check]:
    """Return every check of a variant. `failed_judges` are set, and did not run."""
    if results["reward_gain"]["low"] is None:
        finding = f"too few test prompts to tell ({results['prompts']}, and {FEWEST_PROMPTS} are needed)"
        measured = [Check("gain", "open", finding, prompts=FEWEST_PROMPTS)]
    else:
        measured = [
            _gain(results),
            _acting(results, settings.min_motion_ratio),
            _moving_clips(results),
            _variety(results),
            _confirmation(results),
            *_judges(results, settings),
        ]
    broken = [
        Check(name, "open", f"{name} is set, but did not run", f"mending {name}, then `dvc repro -f -s evaluate`")
        for name in failed_judges
    ]
    harms = [Check(name, "failed", finding) for name, finding in results["harms"].items()]
    return [*measured, *broken, _drift(results, settings.max_drift), *_rivals(results), *harms]


def _gain(results: Results) -> Check:
    reward = results["reward_gain"]
    span = f"({reward['low']:+.3f} to {reward['high']:+.3f})"
    if above(reward, 0):
        return Check("gain", "passed", f"the reward rose {span}")
    finding = f"no clear gain in reward {span}"
    if below(reward, NO_GAIN):
        return Check("gain", "failed", finding)
    return Check("gain", "open", finding, prompts=_prompts_to_tell(reward, 0, results["prompts"]))


def _acting(results: Results, least: float) -> Check:
    acting = results["kept"]["acting"]
    finding = f"it keeps {acting['mean']:.1%} of the baseline's motion"
    if acting["mean"] < least:
        outcome: Literal["failed", "open"] = "failed" if below(results["motion_ratio"], least) else "open"
        prompts = _prompts_to_tell(results["motion_ratio"], least, results["prompts"])
        return Check("motion", outcome, f"{finding}, and {least:.0%} is needed", prompts=prompts)
    return _kept("motion", acting, least - ACTING_DOUBT, finding, ".0%", results["prompts"])


def _moving_clips(results: Results) -> Check:
    change = results["kept"]["dynamic_degree"]
    finding = f"the share of moving clips changes by {change['mean']:+.0%}"
    return _kept("moving clips", change, -MOVING_DOUBT, finding, "+.0%", results["prompts"])


def _variety(results: Results) -> Check:
    spare = results["kept"]["variety"]
    if spare is None or spare["low"] is None:
        return Check("variety", "open", "variety was measured on too few prompts", "evaluate.samples=2")
    before = results["variety"]["baseline"]
    finding = f"variety among sound takes goes from {before:.2f} to {results['variety']['mean']:.2f}"
    if above(spare, -VARIETY_DOUBT):
        return Check("variety", "passed", finding)
    if below(spare, -VARIETY_DOUBT):
        return Check("variety", "failed", finding)
    # With one seed, only the first prompts get a second.
    return Check("variety", "open", f"{finding}, which may be too little", "more seeds in evaluate.samples")


def _kept(name: str, interval: Interval, floor: float, finding: str, style: str, prompts: int) -> Check:
    if above(interval, floor):
        return Check(name, "passed", finding)
    doubt = f"{finding}, but that could be as low as {interval['low']:{style}}"
    return Check(name, "open", doubt, prompts=_prompts_to_tell(interval, floor, prompts))


def _confirmation(results: Results) -> Check:
    witnesses, study = list(results["confirmed_by"].values()), results.get("human", {}).get("baseline")
    if study and not study["simulated"] and above(study["score"], 0.5):
        witnesses.insert(0, "people's votes")
    if witnesses:
        return Check("confirmation", "passed", f"outside the reward, a gain shows in {'; '.join(witnesses)}")
    remedy = f"{STUDY}, or a judge in evaluate.judges"
    return Check("confirmation", "open", "nothing outside the reward confirms a gain", remedy)


def _judges(results: Results, settings: EvaluateSettings) -> Iterator[Check]:
    for name in settings.judges:
        # Without an interval no fall is ever sure, and the judge would pass anything.
        if results["gains"].get(name, {}).get("low") is None:
            finding = f"the judge {name} scored fewer than {FEWEST_PROMPTS} of the test prompts"
            yield Check(name, "open", finding, f"more test prompts that {name} applies to")


def _drift(results: Results, most: float) -> Check:
    if (drift := results.get("drift")) is None:
        return Check("drift", "open", "drift is unknown, since there are no validation prompts", "validation prompts")
    if drift > most:
        return Check("drift", "failed", f"drift is {drift:.2f}, past evaluate.max_drift ({most:g})")
    return Check("drift", "passed", f"drift is {drift:.2f}")


def _rivals(results: Results) -> Iterator[Check]:
    for other, study in results.get("human", {}).items():
        if below(study["score"], 0.5) and other in ("baseline", "champion"):
            whose = "simulated votes" if study["simulated"] else "people"
            finding = f"{LOST}: {whose} preferred the {other} ({study['loss']:.0%} to {study['win']:.0%})"
            yield Check("study", "failed", finding)
    if lead := results.get("against_champion"):
        is_behind = lead["mean"] < -CHAMPION_TOLERANCE or below(lead, 0)
        side = "below" if lead["mean"] < 0 else "above"
        finding = f"its reward is {abs(lead['mean']):.3f} {side} the present champion's"
        yield Check("champion", "failed" if is_behind else "passed", finding)


def _prompts_to_tell(interval: Interval, limit: float, prompts: int) -> int:
    """Return the prompts at which the interval would lie on one side of the limit, if its mean stayed."""
    assert interval["high"] is not None
    narrowing = (interval["high"] - interval["mean"]) / max(abs(interval["mean"] - limit), 1e-9)
    # The mean will not stay, so exactly that many would decide only half of the time.
    return min(10 * math.ceil(prompts * max(1.5 * narrowing**2, 1.5) / 10), max(MOST_PROMPTS, 2 * prompts))
