"""`anialign compare` runs the evaluation on clips that were made elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anialign.config.settings import EvaluateSettings
from anialign.data.listing import clip_stem, read_clip_table, say_left_out
from anialign.data.spelling import composed
from anialign.data.table import Table
from anialign.errors import UserError
from anialign.io.files import write_json, write_text
from anialign.io.progress import say
from anialign.io.video import is_clip_file
from anialign.io.video.frame_folders import numbered_runs
from anialign.models.evaluation.measuring import Case, measure
from anialign.models.evaluation.ranking import ranking
from anialign.models.evaluation.results import prompt_rows
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward
from anialign.reports.comparison import comparison_page

CONDITION = ["prompt", "image", "last_image"]
UNTRAINED = (
    "The reward is untrained: no ratings stand behind it, so it knows common faults, and not your taste. "
    "Give a trained one with --reward."
)


def cases_from(prompts: Path, folders: Sequence[Path]) -> list[Case]:
    """Return a case for each prompt with its key frames, and the baseline's clips first. Its rows are its seeds."""
    table = read_clip_table(prompts)
    # A ratings table names a clip once for each rater.
    table.rows = table.rows.drop_duplicates("clip")
    clips = _in_folders(table, folders) if len(folders) > 1 else _by_generator(table)
    cases = []
    rows = table.rows.assign(alone=table.rows["clip"].where(table.rows[CONDITION].eq("").all(axis=1), ""))
    for (prompt, *cells, _), seeds in rows.groupby([*CONDITION, "alone"], sort=False):
        image, last_image = (table.locate(cell) if cell else None for cell in cells)
        takes = {
            variant: [
                Take(clip, prompt, image, last_image) if clip else None
                for clip in (found[line] for line in seeds.index if line in found)
            ]
            for variant, found in clips.items()
        }
        cases.append(Case(prompt, image, takes, last_image=last_image))
    for variant in clips:
        if lacking := sum(not case.clips(variant) for case in cases):
            say(f"{variant} has no clip for {lacking} of {len(cases)} prompts.")
    return cases


def write_comparison(
    cases: Sequence[Case], reward: CompositeReward, settings: EvaluateSettings, out: Path
) -> dict[str, Any]:
    measured = measure(cases, reward, settings)
    found = ranking(measured)
    evaluation = {
        "prompts": len(cases),
        "promoted": None,
        "reasons": [],
        "simulated_ratings": reward.ratings == "simulated",
        "bad_clips": sorted(set(measured.bad_clips)),
        **found,
        "by_prompt": prompt_rows(cases, measured, found["baseline"]),
    }
    if reward.is_untaught:
        evaluation["warnings"].insert(0, UNTRAINED)
    evaluation["not_run"] |= {"Drift": "it needs the models", "Human votes": "they are collected in a workspace"}
    write_json(out / "evaluation.json", evaluation)
    write_text(out / "report.html", comparison_page(evaluation, cases, measured, out))
    return evaluation


def _in_folders(table: Table, folders: Sequence[Path]) -> dict[str, dict[int, Path | None]]:
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise UserError("A folder is named twice. Name each generator's folder once.")
    # Folders of one name are told apart by their parents.
    depth = next(n for n in range(1, 100) if len({path.parts[-n:] for path in paths}) == len(paths))
    names = {line: composed(table.locate(cell).name) for line, cell in table.rows["clip"].items()}
    if len(set(names.values())) < len(names):
        raise UserError(f"{table.path}: two clips have one file name, and clips are matched by name alone. Rename one.")
    clips = {}
    for folder, path in zip(folders, paths, strict=True):
        found = _named_in(folder, names)
        if not any(found.values()):
            raise UserError(
                f"{folder}: it has none of the clips in {table.path}, such as {next(iter(names.values()))}."
            )
        clips["/".join(path.parts[-depth:])] = found
    return clips


def _named_in(folder: Path, names: dict[int, str]) -> dict[int, Path | None]:
    """Return each line's clip: the one of its name, or else the only one that differs from that in its format alone."""
    by_name = {composed(path.name): path for path in sorted(folder.glob("[!.]*"))}
    found = {line: by_name.pop(name, None) for line, name in names.items()}
    spare = [path for path in by_name.values() if is_clip_file(path) or numbered_runs(path)]
    by_stem = defaultdict(list)
    for path in spare:
        by_stem[clip_stem(path)].append(path)
    for line, name in names.items():
        if not found[line] and len(alike := by_stem[name] or by_stem[Path(name).stem]) == 1:
            spare.remove(alike[0])
            found[line] = alike.pop()
    say_left_out(folder, spare, "not in the table")
    return found


def _by_generator(table: Table) -> dict[str, dict[int, Path | None]]:
    """Return each generator's clips by line. The one with the most clips comes first, as the baseline."""
    rows = table.rows
    if rows["generator"].nunique() < 2 or (rows["generator"] == "").any():
        raise UserError(f"Name two folders or more, or give every row of {table.path} its `generator`.")
    groups = sorted(rows.groupby("generator", sort=False), key=lambda group: -len(group[1]))
    return {name: {line: table.locate(cell) for line, cell in made["clip"].items()} for name, made in groups}
