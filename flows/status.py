"""`anialign status`: where a workspace stands, on one screen. It imports neither torch, Prefect nor MLflow."""

import csv
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from textwrap import wrap
from typing import Any

from anialign import workspace
from anialign.config.dimensions import OVERALL
from anialign.config.settings import Settings
from anialign.errors import RunError
from anialign.flows.freshness import changed_stages, code_is_newer, logged_answers
from anialign.flows.graph import NOT_RUN
from anialign.io.files import read_json
from anialign.reports.summary import verdict
from anialign.tasks.runtime.delivery import reaching_mlflow
from anialign.workspace.disk import size_text, usage
from anialign.workspace.locking import is_in_use
from anialign.workspace.registry import GENERATOR_NAME, REWARD_NAME, Registered, champions_in_file

WIDTH, MOST_STAGES, MOST_WARNINGS = 100, 3, 2
TABLES = {
    "ratings": workspace.RATINGS,
    "votes": workspace.VOTES,
    "clips to rate": workspace.CLIPS,
    "prompts": workspace.PROMPTS,
}
ANSWERS = "answers from the rating page"
DISK = {
    "data": [workspace.DATA],
    "samples": [workspace.SAMPLES],
    "outputs": [workspace.ARTIFACTS, workspace.REPORTS],
    "DVC's cache": [Path(".dvc")],
    "MLflow": [Path("mlruns")],
    "checkpoints and logs": [workspace.WORK],
}
Champions = Mapping[str, tuple[int, Mapping[str, str]]]


def status_screen(settings: Settings) -> str:
    evaluation, is_running = _report(workspace.EVALUATION), is_in_use()
    # With 10,000 prompts, the disk takes as long as DVC does.
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        sizes, counting = pool.submit(usage, DISK), pool.submit(_counts)
        changed, is_newer = changed_stages(settings), code_is_newer(settings)
    counts = counting.result()
    try:
        champions = _champions()
        standing = list(_champion_lines(champions))
    except RunError as error:
        champions, standing = {}, [f"Unknown. {error}"]
    due = bool(changed or is_newer)
    sections = {
        "Data": _data_lines(counts, settings),
        "Reward": _reward_lines(),
        "Adapter": [verdict(evaluation) if evaluation and counts["prompts"] else "None has been evaluated."],
        "Champion": standing,
        "Stages": _stage_lines(changed, is_newer),
        "Disk": [_disk_line(sizes.result())],
        "Next": ["A run is going on. Wait for it." if is_running else _next_step(counts, due, evaluation, champions)],
    }
    rows = []
    for title, lines in sections.items():
        wrapped = [part for line in lines for part in wrap(line, WIDTH - 10, break_on_hyphens=False)]
        rows += [f"{'' if number else title:10}{part}" for number, part in enumerate(wrapped)]
    return "\n".join(rows)


def _report(path: Path) -> dict[str, Any]:
    """Return a stage's report, which is empty before the stage has run and while it runs."""
    try:
        return read_json(path)
    except FileNotFoundError:
        return {}


def _counts() -> dict[str, int]:
    def rows(table: Path) -> int:
        with table.open(encoding="utf-8", errors="replace", newline="") as file:
            return max(sum(map(any, csv.reader(file))) - 1, 0)

    # A quote that is never closed makes one field of the rest of the file, which is for a run to refuse.
    csv.field_size_limit(sys.maxsize)
    counts = {name: rows(table) if table.exists() else 0 for name, table in TABLES.items()}
    if not workspace.ANSWERS.exists():
        return counts | {ANSWERS: len(logged_answers())}
    # Imported late, since it brings pandas.
    from anialign.data.answers import standing_answers

    return counts | {ANSWERS: len(standing_answers(workspace.ANSWERS))}


def _data_lines(counts: Mapping[str, int], settings: Settings) -> Iterator[str]:
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    yield f"{listed.capitalize() or 'None'}.{' The ratings are simulated.' * settings.ratings.simulated}"
    report = _report(workspace.VALIDATION_REPORT)
    for kind, splits in report.get("splits", {}).items():
        if any(splits.values()):
            yield f"{kind.capitalize()} as last split: {', '.join(f'{n:,} {split}' for split, n in splits.items())}."
    if weaknesses := report.get("weaknesses"):
        yield f"Weaknesses: {len(weaknesses)}, in {workspace.VALIDATION_PAGE}."


def _reward_lines() -> Iterator[str]:
    if not (report := _report(workspace.REWARD_REPORT)):
        yield "None has been trained."
        return
    results = {OVERALL: report.get(OVERALL) or {}, **report["dimensions"]}
    measured = [
        f"{name} {found['pair_accuracy']['mean']:.0%} of {found['pairs']}"
        for name, found in results.items()
        if found.get("pair_accuracy")
    ]
    if report["ratings"] == "none":
        yield "It has the default heads: no ratings stand behind it."
    elif measured:
        whose = "simulated" if report["ratings"] == "simulated" else "people's"
        yield f"Unseen pairs that it orders as {whose} ratings do: {', '.join(measured)}."
    else:
        yield "No shot has both a better and a worse clip, so how well it picks between them is unknown."
    yield from report["warnings"][:MOST_WARNINGS]
    if more := report["warnings"][MOST_WARNINGS:]:
        yield f"More warnings: {len(more)}, in {workspace.REWARD_REPORT}."


def _champions() -> Champions:
    if "MLFLOW_TRACKING_URI" not in os.environ:
        return champions_in_file(Path("mlflow.db"))
    os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_HTTP_REQUEST_TIMEOUT="5")
    with reaching_mlflow():
        found = {name: Registered(name).champion() for name in (GENERATOR_NAME, REWARD_NAME)}
    return {name: (int(version.version), version.tags) for name, version in found.items() if version}


def _champion_lines(champions: Champions) -> Iterator[str]:
    for name in (GENERATOR_NAME, REWARD_NAME):
        if name not in champions:
            yield f"{name}: none."
            continue
        number, tags = champions[name]
        notes = [f"gain {tags['reward_gain']}"] if "reward_gain" in tags else []
        notes += ["chosen by hand"] * ("by_hand" in tags)
        notes += ["on simulated ratings"] * (tags.get("ratings") == "simulated")
        yield f"{name}: {', '.join([f'version {number}', *notes])}."


def _stage_lines(changed: Mapping[str, str], is_newer: bool) -> Iterator[str]:
    if not workspace.LOCK.exists():
        yield "None has run yet."
        return
    for name, reason in list(changed.items())[:MOST_STAGES]:
        yield f"{name} has not run yet." if reason == NOT_RUN else f"{name} is out of date: {reason}."
    if more := list(changed)[MOST_STAGES:]:
        yield f"Also out of date: {', '.join(dict.fromkeys(name.partition('@')[0] for name in more))}."
    if is_newer:
        yield "The code is newer than the last run. `anialign run --dry-run` says whether that changes anything."
    elif not changed:
        yield "All are up to date."


def _disk_line(sizes: Mapping[str, int]) -> str:
    parts = "".join(f", {name} {size_text(size)}" for name, size in sizes.items() if size >= 1e6)
    return f"{size_text(sum(sizes.values()))} in all{parts}; {size_text(shutil.disk_usage('.').free)} is free."


def _next_step(counts: Mapping[str, int], due: bool, evaluation: Mapping[str, Any], champions: Champions) -> str:
    if not any(counts.values()):
        return "Add ratings, sorted takes or prompts with `anialign dataset add`."
    # A finished run may have had a reward plug-in in place of feedback.
    if not (counts["ratings"] or counts["votes"] or counts[ANSWERS] or evaluation.get("promoted")):
        if counts["clips to rate"]:
            return "The reward has no feedback yet. Have the clips rated: `anialign rate`."
        return "The reward has no feedback yet. Make clips with `anialign dataset sample`, then `anialign rate` them."
    if (budget := _report(workspace.BUDGET)) and not budget["finished"]:
        hours, spent = budget["seconds"] / 3600, budget["spent"] / 3600
        return f"A run has spent {spent:.2g} of its {hours:.3g} GPU hours. Give its `anialign run --budget` again."
    if due and counts["prompts"] and not workspace.REWARD.exists():
        return "`anialign run reward` trains the reward, and needs no GPU."
    if due and counts["prompts"] and not (workspace.CANDIDATES.exists() or workspace.REHEARSAL.exists()):
        return "`anialign check` finds in minutes what would stop a run. Then `anialign run`."
    if due:
        return "`anialign run`."
    if not counts["prompts"]:
        return "Rank new takes with `anialign score`. To tune a generator: `anialign dataset add --prompts FILE`."
    if evaluation.get("to_decide"):
        return f"To decide on the adapter: {'; and '.join(evaluation['to_decide'])}."
    if not evaluation.get("promoted"):
        return f"Read why in {workspace.REPORT_PAGE}. Then add feedback, or try other settings with `anialign sweep`."
    if GENERATOR_NAME not in champions:
        return "`anialign promote` lists the versions, and makes one the champion."
    return "Make a clip with `anialign generate`, or take the adapter away with `anialign export DIR`."
