"""The pool holds the clips that are there to be rated."""

import re
from pathlib import Path

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.checks import check_table
from anialign.data.columns import KEY_FRAMES
from anialign.data.listing import clip_stem, clips_in
from anialign.data.spelling import composed
from anialign.data.table import ABOUT_A_CLIP, Table, read_prompts, read_table, refuse_problems
from anialign.errors import UserError

# What `importing` adds to a file's name, and what services add to a take's.
MARK, TAKE = re.compile(r"-[0-9a-f]{8}$"), re.compile(r"(?:[-_ .][^\W_]{1,12}| ?\(\d+\))$")


def clips_to_rate(settings: Settings) -> list[dict[str, str]]:
    """Return the clips of `clips.csv`, and those that others have rated. Paths start from `data/`."""
    found: dict[Path, dict[str, str]] = {}
    for path in (path for path in (workspace.CLIPS, workspace.RATINGS) if path.exists()):
        table = read_table(path, "clip", settings.tables)
        for row in table.rows[["clip", *ABOUT_A_CLIP]].drop_duplicates("clip").to_dict("records"):
            found.setdefault(table.locate(row["clip"]), row)
    return list(found.values())


def clips_table(source: Path, generator: str | None, settings: Settings) -> Table:
    table = _matched(source, settings) if source.is_dir() else read_table(source, "clip", settings.tables)
    if generator:
        table.rows["generator"], table.columns = generator, [*table.columns, "generator"]
    if (table.rows["generator"] == "").any():
        raise UserError(f"{source}: say which generator made these clips, with --generator NAME.")
    refuse_problems(check_table("clips", table, settings))
    return table


def _matched(folder: Path, settings: Settings) -> Table:
    """Return a table of a folder's clips with their prompts, matched by the start image's name.

    `shot-12.mp4`, `shot-12_2.mp4` and `shot-12 (3).mp4` all belong to the prompt whose image is `shot-12.png`.
    """
    if not workspace.PROMPTS.exists():
        raise UserError(
            f"{folder}: clips in a folder are matched with prompts, and there are none yet. Add those first."
        )
    prompts = read_prompts(workspace.PROMPTS, settings.tables)
    by_name: dict[str, dict[tuple[str, ...], dict[str, str]]] = {}
    for row in prompts.rows.loc[prompts.rows["image"] != "", list(ABOUT_A_CLIP)].to_dict("records"):
        image = prompts.locate(row["image"])
        for name in map(composed, {image.stem, MARK.sub("", image.stem)}):
            by_name.setdefault(name, {})[row["prompt"], row["image"], row["last_image"]] = row | {
                name: row[name] and str(prompts.locate(row[name]).resolve()) for name in KEY_FRAMES
            }
    rows, strays = [], []
    for clip in clips_in(folder):
        name = clip_stem(clip)
        fitting = list((by_name.get(name) or by_name.get(TAKE.sub("", name), {})).values())
        if len(fitting) == 1:
            rows.append({"clip": clip.relative_to(folder).as_posix(), **fitting[0]})
        else:
            strays.append(
                f"{clip}: {len(fitting) or 'no'} prompts have a start image of that name. Rename it, or use a table."
            )
    if strays:
        raise UserError("\n".join(strays))
    table = Table.of(folder, rows, "clip")
    table.media = folder
    return table
