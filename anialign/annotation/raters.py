"""These figures tell a lead how much each rater has done, how fast, and how far the others agree."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations
from statistics import fmean, median

import pandas as pd

from anialign import workspace
from anialign.annotation.assignment import Assignment
from anialign.annotation.modes import Rate
from anialign.config.dimensions import JUDGED
from anialign.config.settings import Settings
from anialign.data.answers import REMOVAL, Answer, AnswerLog, known_spelling, latest, removed_in, standing_answers
from anialign.data.collection import Collection
from anialign.data.records import VOTES
from anialign.data.spelling import composed
from anialign.data.table import counted, read_table
from anialign.data.weaknesses import rater_figures
from anialign.errors import UserError
from anialign.reliability import FEWEST_TO_JUDGE_A_RATER

# A longer time between two answers is a break.
LONGEST_SECONDS = 300
HABITS = ("random", "contrary", "constant")
LEGEND = f"""A mode's column has the answers given, and the median seconds that one took.
scores: correlation with other raters' scores of the same clips. votes: how often others voted the same way.
Each needs {FEWEST_TO_JUDGE_A_RATER} marks or pairs that are shared with others."""


@dataclass(frozen=True)
class RaterFigures:
    rater: str
    answers: dict[str, int]
    """These are the answers that stand, by mode."""
    imported: int
    skipped: int
    left_to_rate: int | None
    seconds: dict[str, float]
    """This is the median time for an answer, by mode."""
    correlation: float | None
    """This sets the rater's scores against the other raters' on the same clips."""
    same_votes: float | None
    """This is the share of other raters' votes on the same pairs that went the same way."""
    flags: list[str]
    """These are any of `removed`, `simulated`, and the habits `random`, `contrary` and `constant`."""


def list_raters(settings: Settings) -> list[RaterFigures]:
    entries = _log().synchronised()
    collection, removed, imported = Collection.of_workspace(settings), removed_in(entries), _imported(settings)
    by_rater: dict[str, list[Answer]] = defaultdict(list)
    for entry in entries:
        if entry.mode != REMOVAL:
            by_rater[composed(entry.rater)].append(entry)
    ratings, same_votes = collection.rows("ratings"), _same_votes(collection)
    habits = rater_figures(ratings)["by_rater"] if len(ratings) else {}
    assignment = Assignment(Rate(settings), (entry for entry in entries if entry.mode == "rate"), removed)

    def figures(name: str) -> RaterFigures:
        own, standing = by_rater[name], latest(by_rater[name])
        simulated = all(entry.simulated for entry in own) if own else settings.ratings.simulated
        found = habits.get(name, {})
        flags = {"removed": name in removed, "simulated": simulated} | {habit: found.get(habit) for habit in HABITS}
        return RaterFigures(
            name,
            dict(Counter(answer.mode for answer in standing if answer.content)),
            imported[name],
            sum(answer.content == {} for answer in standing),
            assignment.progress((name, simulated))["left"] if own and name not in removed else None,
            _seconds(own),
            found.get("correlation"),
            same_votes.get(name),
            [flag for flag, applies in flags.items() if applies],
        )

    return [figures(name) for name in sorted({*by_rater, *imported, *removed}, key=str.casefold)]


def raters_text(raters: Sequence[RaterFigures]) -> str:
    """Return the figures as a table for the terminal."""
    if not raters:
        return "No one has rated yet. `anialign rate` opens the rating page."
    modes = dict.fromkeys(mode for rater in raters for mode in rater.answers)

    def row(rater: RaterFigures) -> dict[str, object]:
        pace = {mode: f" ({seconds:.1f} s)" for mode, seconds in rater.seconds.items()}
        return {
            **{mode: f"{rater.answers.get(mode, 0)}{pace.get(mode, '')}" for mode in modes},
            "imported": rater.imported,
            "skipped": rater.skipped,
            "left to rate": "–" if rater.left_to_rate is None else rater.left_to_rate,
            "scores": "–" if rater.correlation is None else f"{rater.correlation:+.2f}",
            "votes": "–" if rater.same_votes is None else f"{rater.same_votes:.0%}",
            "": ", ".join(rater.flags),
        }

    # A control character in a name would be a command to the terminal.
    names = [re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", rater.rater) for rater in raters]
    with pd.option_context("display.unicode.east_asian_width", True):
        return f"{pd.DataFrame(map(row, raters), index=names).to_string()}\n\n{LEGEND}"


def set_removed(name: str, removed: bool, settings: Settings) -> str:
    """Leave out a rater's answers and imported rows, or let them count again. Return what was done."""
    log, imported = _log(), _imported(settings)
    entries = log.synchronised()
    known = sorted({*imported, *(composed(entry.rater) for entry in entries)})
    if (name := known_spelling(name.strip(), known)) not in known:
        raise UserError(f"--rater: no rater is called {name!r}. `anialign dataset raters` lists them.")
    if removed == (name in removed_in(entries)):
        return f"{name} is {'already' if removed else 'not'} removed, so nothing has changed."
    log.set_removed(name, removed)
    answers = sum(composed(answer.rater) == name and bool(answer.content) for answer in latest(entries) if answer.item)
    what = f"{name}: {counted(answers, 'answer')} and {counted(imported[name], 'imported row')}"
    if removed:
        return f"{what} are left out from the next run on. `anialign dataset restore --rater NAME` brings them back."
    return f"{what} count again from the next run on."


def _log() -> AnswerLog:
    return AnswerLog(workspace.answer_log(), workspace.ANSWERS)


def _imported(settings: Settings) -> Counter[str]:
    """Return how many rows of the ratings and votes tables each named rater has."""
    files = ((workspace.RATINGS, "clip"), (workspace.VOTES, "left"))
    tables = (read_table(path, column, settings.tables) for path, column in files if path.exists())
    return Counter(name for table in tables for name in table.rows["rater"] if name)


def _seconds(entries: Sequence[Answer]) -> dict[str, float]:
    times = defaultdict(list)
    for before, answer in pairwise(entries):
        if answer.content and before.content is not None and answer.time - before.time < LONGEST_SECONDS:
            times[answer.mode].append(answer.time - before.time)
    return {mode: median(seconds) for mode, seconds in times.items()}


def _same_votes(collection: Collection) -> dict[str, float]:
    questions: dict[Hashable, dict[str, int]] = defaultdict(dict)
    for topic, rater, left, right, outcome in _votes(collection):
        questions[topic, *sorted((left, right))][rater] = outcome if left < right else -outcome
    matches = defaultdict(list)
    for outcomes in questions.values():
        for rater, other in permutations(outcomes, 2):
            matches[rater].append(outcomes[rater] == outcomes[other])
    shared = Counter(rater for outcomes in questions.values() if len(outcomes) > 1 for rater in outcomes)
    return {rater: fmean(same) for rater, same in matches.items() if shared[rater] >= FEWEST_TO_JUDGE_A_RATER}


def _votes(collection: Collection) -> Iterator[tuple[Hashable, str, str, str, int]]:
    """Yield each vote's topic, rater, two clips and outcome."""
    for row in collection.rows("votes").to_dict("records"):
        for name in filter(row.get, JUDGED):
            yield name, row["rater"], row["left_digest"], row["right_digest"], VOTES[row[name]]
    for answer in standing_answers(workspace.ANSWERS):
        if answer.mode == "compare" and answer.content:
            vote = answer.content["duel"]
            # A script's votes in the study are never set against people's.
            yield ("study", answer.simulated), composed(answer.rater), vote["left"], vote["right"], vote["outcome"]
