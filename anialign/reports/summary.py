"""These functions put an evaluation in words, for the terminal and the top of the report."""

from collections.abc import Mapping
from typing import Any

from anialign.models.evaluation.statistics import FEWEST_PROMPTS, above

MOST_REASONS = 2
FORMATS = {"reward_gain": "+.3f", "win_rate": ".0%", "motion_ratio": ".2f", "truth_gain": "+.3f"}


def verdict(evaluation: Mapping[str, Any]) -> str:
    if not evaluation["promoted"]:
        reasons = evaluation["reasons"]
        more = f"; and {len(reasons) - MOST_REASONS} more" if len(reasons) > MOST_REASONS else ""
        found = f"Nothing is promoted: {'; '.join(reasons[:MOST_REASONS])}{more}."
        if not (evaluation["variants"] and "verdict" in evaluation):
            return found
        remedies = f" To decide: {'; and '.join(evaluation['to_decide'])}." if evaluation["to_decide"] else ""
        return f"{found} {evaluation['algorithm'].upper()} is {evaluation['verdict']}.{remedies}"
    winner = evaluation["variants"][evaluation["promoted"]]
    return (
        f"{evaluation['promoted'].upper()} passes the gate: on {evaluation['prompts']} held-out prompts it wins "
        f"{winner['win_rate']['mean']:.0%} against the baseline, by the reward that it was trained on, "
        f"and moves {winner['motion_ratio']['mean']:.2f} times as much."
    )


def ranked_generators(evaluation: Mapping[str, Any]) -> list[str]:
    return [name for name in evaluation["ranking"] if name not in evaluation["unranked"]]


def leader_verdict(evaluation: Mapping[str, Any]) -> tuple[str, str]:
    """Return a comparison's outcome as a headline, and a sentence on what it rests on."""
    if not (leads := evaluation["lead_over"]):
        return "Nothing can be ranked", "No two generators have a readable clip for the same prompt."
    leader, count = evaluation["ranking"][0], evaluation["shared_prompts"]
    shared = f"{count} shared prompt{'s' * (count > 1)}"
    if count < FEWEST_PROMPTS:
        top = f"{leader} scores highest" if all(lead["mean"] for lead in leads.values()) else "The leaders score alike"
        return (
            f"{top}, on too few prompts to be sure",
            f"With {shared}, no difference is claimed. It takes {FEWEST_PROMPTS} to tell one from luck.",
        )
    if level := [name for name, lead in leads.items() if not above(lead, 0)]:
        return (
            f"No clear leader between {', '.join([leader, *level[:-1]])} and {level[-1]}",
            f"On {shared}, their difference in reward could be chance.",
        )
    runner_up, lead = next(iter(leads.items()))
    return f"{leader} clearly leads", f"On {shared}, its reward is {interval_text(lead, '.3f')} above {runner_up}'s."


def ranking_warnings(evaluation: Mapping[str, Any]) -> list[str]:
    unranked = [
        f"{name} is not ranked: it has clips for {count} of {evaluation['prompts']} prompts, "
        "and shares too few with the others."
        for name, count in evaluation["unranked"].items()
    ]
    return [*evaluation["warnings"], *unranked]


def ranking_summary(evaluation: Mapping[str, Any]) -> str:
    rows = [
        [
            name,
            f"{evaluation['measures']['reward']['means'][name]:.3f}",
            interval_text(evaluation["lead_over"].get(name), ".3f"),
        ]
        for name in ranked_generators(evaluation)
    ]
    table = _aligned(["", "reward", "behind the leader by"], rows)
    verdict = ". ".join(leader_verdict(evaluation))
    return "\n".join([*table, verdict, *ranking_warnings(evaluation), *_simulated(evaluation)])


def plain_name(name: str) -> str:
    return name.replace("_", " ")


def interval_text(interval: Mapping[str, float | None] | None, style: str = "+.3f") -> str:
    if interval is None:
        return "–"
    bounds = "" if interval["low"] is None else f" [{interval['low']:{style}}, {interval['high']:{style}}]"
    return f"{interval['mean']:{style}}{bounds}"


def summary(evaluation: Mapping[str, Any]) -> str:
    variants = evaluation["variants"]
    shown = {name: style for name, style in FORMATS.items() if any(results[name] for results in variants.values())}
    rows = [
        [name, *(interval_text(results[measure], style) for measure, style in shown.items())]
        for name, results in variants.items()
    ]
    table = _aligned(["", *map(plain_name, shown)], rows)
    further = [f"Also: {reason}." for reason in evaluation["reasons"][MOST_REASONS:]]
    return "\n".join([*table, verdict(evaluation), *further, *_simulated(evaluation)])


def _aligned(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in [header, *rows]] if rows else []


def _simulated(evaluation: Mapping[str, Any]) -> list[str]:
    return ["The ratings behind this reward are simulated."] if evaluation["simulated_ratings"] else []


def reward_summary(report: Mapping[str, Any]) -> str:
    lines = []
    for name, results in report["dimensions"].items():
        whose = "simulated" if report["ratings"] == "simulated" else "people's"
        parts = [f"the default head ({results['why']})" if results["why"] else f"{whose} ratings"]
        for key, style in (("pair_accuracy", ".0%"), ("spearman", ".2f")):
            if results[key]:
                parts.append(f"{_tried_on(results)} {key.replace('_', ' ')} {interval_text(results[key], style)}")
        lines.append(f"{name}: {'; '.join(parts)}")
    lines += overall_summary(report)
    if probes := report["probes"]["spoiled"].values():
        lines.append(f"Spoiled copies caught: {sum(p['caught'] for p in probes)} of {sum(p['clips'] for p in probes)}.")
    return "\n".join(lines)


def overall_summary(report: Mapping[str, Any]) -> list[str]:
    """Return sentences on what the overall answers taught, how good the reward is so far, and what more it needs."""
    if not (overall := report.get("overall")) or not overall["answers"]:
        return []
    whose = "simulated" if report["ratings"] == "simulated" else "overall"
    shares = {name: weight / sum(overall["weights"].values()) for name, weight in overall["weights"].items()}
    weights = ", ".join(f"{name} {share:.0%}" for name, share in sorted(shares.items(), key=lambda item: -item[1]))
    lines = [
        f"{overall['answers']} {whose} answers set the weights: {weights}."
        if overall["learned"]
        else f"{overall['answers']} {whose} answers have taught nothing yet that beats the weights of the settings."
    ]
    if accuracy := overall["pair_accuracy"]:
        lines.append(
            f"It picks the preferred take in {interval_text(accuracy, '.0%')} of {overall['pairs']} "
            f"{_tried_on(overall)} pairs; with the settings' weights, in "
            f"{overall['pair_accuracy_with_given_weights']['mean']:.0%}."
        )
    else:
        lines.append("No shot has both a better and a worse take, so how well it picks between takes is unknown.")
    if overall["answers_wanted"]:
        lines.append(f"About {overall['answers_wanted']} more answers, on new shots, would tell that within 10 points.")
    return lines


def _tried_on(results: Mapping[str, Any]) -> str:
    return "cross-validated" if results.get("cross_validated") else "held-out"


def pilot_summary(report: Mapping[str, Any]) -> str:
    projected = report["projected_seconds"]
    lines = [
        f"{report['pairs']} of {report['prompts']} prompts gave a usable pair.",
        *(f"  {count} did not: {cause}" for cause, count in report["dropped"].items()),
        f"The whole run is projected to take {duration_text(sum(projected.values()))} on one {report['device']}:",
        *(f"  {stage:9} {duration_text(seconds)}" for stage, seconds in projected.items()),
    ]
    for run in report["sweep"]:
        figures = "no validation prompts to judge it by"
        if run["validation_gain"] is not None:
            gain = f"{run['validation_gain']:+.3f} ± {run['validation_error']:.3f}"
            figures = f"validation gain {gain}, motion {run['validation_motion']:.2f}, drift {run['drift']:.2f}"
        beta = f"β {run['beta']:.0f}, " if run["beta"] else ""
        lines.append(f"{beta}{run['steps']} steps: {figures}")
    return "\n".join(lines)


def duration_text(seconds: float) -> str:
    if seconds > 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.0f} s"


def rehearsal_summary(report: Mapping[str, Any]) -> str:
    pace, peaks = report["pace"], report["peak_bytes"]
    lines = [
        f"Every GPU stage and the export ran, on {report['processes']} × {report['device']}.",
        f"A pass takes {pace['sampling_pass']:.3g} s in sampling and {pace['training_pass']:.3g} s in training. "
        f"A clip takes {pace['decoding']:.3g} s to decode and {pace['score']:.3g} s to score.",
    ]
    if any(peaks.values()):
        lines.append(f"Peak GPU memory: {', '.join(f'{name} {peak / 1e9:.1f} GB' for name, peak in peaks.items())}.")
    return "\n".join(lines)
