"""This module makes rows of takes, with an `overall` rating if they are sorted, and keeps them up to date.

A take of a known start image gets that image, which puts it in the image's split. Any other starts from its own first
frame, since a frame that one take lent to the rest would favour that take. A `group` then holds its shot together.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from PIL import Image

from anialign import workspace
from anialign.config.dimensions import OVERALL
from anialign.data.collection import Collection
from anialign.data.columns import KEY_FRAMES, LABELS
from anialign.data.comfyui import Workflow, read_workflow
from anialign.data.first_frames import read_thumbnails
from anialign.data.listing import MOST_NAMED
from anialign.data.merging import Cells
from anialign.data.rating_words import KEEP, is_top
from anialign.data.table import ABOUT_A_CLIP, Table, counted
from anialign.data.take_prompts import add_prompts
from anialign.data.take_shots import (
    CLIP_COLUMNS,
    OWN_FRAME,
    OWN_LAST_FRAME,
    Shot,
    matched_images,
    shots_of,
    start_images,
)
from anialign.data.takes import Take, named_takes
from anialign.io.files import atomic_write
from anialign.io.progress import track
from anialign.io.video import without_bars

RATER = "keep/reject"
OWN_GROUP = r"shot-[0-9a-f]{8}"
Merged = dict[str, pd.DataFrame]
"""These are the rows that will be written to `data/`, by kind."""


def takes_table(
    takes: Sequence[Take], collection: Collection, merged: Merged, made: list[Path]
) -> tuple[Table, list[str]]:
    """Return the takes as a table, and lines that say how they were matched.

    It is a table of ratings if the takes are sorted, and of clips if they are not. `collection` is `merged`, checked.
    New prompts, and the verdict of a take that has changed folders, go into `merged`. New files are noted in `made`.
    """
    stored = _stored_clips(collection)
    rows = {take: dict(stored[take.content]) for take in takes if take.content in stored}
    prompted = [take for take, row in rows.items() if take.prompt and row["image"] and not row["prompt"]]
    for take in prompted:
        rows[take]["prompt"] = take.prompt
        _update(merged, ["clip"], [rows[take]["clip"]], {"prompt": take.prompt})
    moved = _follow_moves({take: row for take, row in rows.items() if take.verdict}, merged)
    shots = shots_of([take for take in takes if take not in rows], collection)
    for shot in shots:
        if not (shot.image or shot.group or shot.is_text_to_video):
            shot.group = f"shot-{shot.takes[0].content[:8]}"
            _update(merged, CLIP_COLUMNS, shot.clips, {"group": shot.group})
    shot_of = {take: shot for shot in shots for take in shot.takes}
    rows |= {take: _row(take, shot, made) for take, shot in track(shot_of.items(), "Start images")}
    report = _describe(shots) + named_takes(moved, "changed folders, and the new verdict holds")
    unused = [take.name for take in takes if take.prompt not in ("", rows[take]["prompt"])]
    report += named_takes(unused, "had a known prompt, which holds in place of its own")
    if takes[0].verdict:
        report += add_prompts({take: rows[take] for take in (*prompted, *shot_of)}, collection, merged)
        records = [rows[take] | {"rater": RATER, OVERALL: take.verdict} for take in takes]
    else:
        records = [
            row | {"generator": takes[0].generator} for row in _labelled([rows[take] for take in takes], collection)
        ]
    table = Table.of(Path("the takes"), records, "take")
    table.media = workspace.DATA
    # The images are in `data/` already, so their digests name nothing.
    table.rows = table.rows.assign(clip_digest=[take.content for take in takes], image_digest="", last_image_digest="")
    return table, report


def adopt_start_images(before: Collection, now: Collection, merged: Merged) -> list[str]:
    """Give earlier takes, in `merged`, the start images that have come since. Return a line on each such shot."""
    takes = pd.concat([before.rows("ratings"), before.rows("clips")])
    own = takes[takes["image"].str.startswith(OWN_FRAME)].drop_duplicates("image") if len(takes) else takes
    if own.empty:
        return []
    old = start_images(before)
    images = [shot for content, shot in start_images(now).items() if content not in old]
    if not images:
        return []
    frames = [read_thumbnails(Path(path), is_image=False) for path in own["clip_path"]]
    found = {
        name: shot for name, shot in zip(own["group"], matched_images(frames, images), strict=True) if name and shot
    }
    for name, shot in found.items():
        members = own[own["group"] == name]
        for column in KEY_FRAMES:
            _update(merged, [column], list(members["image"]), {column: shot.image})
        if len(shot.prompts) == 1:
            unstored = [not (read_workflow(Path(path)) or Workflow()).prompt for path in members["clip_path"]]
            _update(merged, CLIP_COLUMNS, list(members["clip"][unstored]), {"prompt": min(shot.prompts)})
    return [
        f"The takes of {name} match {shot.picture}, which is now their start image." for name, shot in found.items()
    ]


def agree_with_tables(merged: Merged) -> None:
    """Make a clip's ratings say the same of it, where takes said something first. What a table gives holds."""
    ratings = merged["ratings"]
    if not {"rater", "prompt", "image", "group"} <= set(ratings):
        return
    is_take, has_own_group = ratings["rater"] == RATER, ratings["group"].str.fullmatch(OWN_GROUP)
    shared = ratings["clip"].isin(ratings["clip"][is_take | has_own_group]) & ratings["clip"].duplicated(keep=False)
    derived = {"image": ratings["image"].str.startswith(OWN_FRAME), "group": has_own_group}
    if "last_image" in ratings:
        derived["last_image"] = ratings["last_image"].str.startswith(OWN_LAST_FRAME)
    for name in ratings.columns.intersection(ABOUT_A_CLIP):
        cells = ratings[name][shared].where(lambda cells: cells != "")
        yields = (is_take | derived.get(name, False))[shared] | cells.isna()
        given, any_cell = (part.groupby(ratings["clip"]).transform("first") for part in (cells.mask(yields), cells))
        agreed = given.where(given.notna(), any_cell)[yields].dropna()
        if name == "group":
            # The shot's other takes follow, or the shot would come apart.
            for old, new in dict(zip(ratings[name][agreed.index], agreed, strict=True)).items():
                if old != new and re.fullmatch(OWN_GROUP, old):
                    _update(merged, [name], [old], {name: new})
        ratings.loc[agreed.index, name] = agreed


def _stored_clips(collection: Collection) -> dict[str, Cells]:
    """Return what the workspace says of each clip, by its content. A take's own row counts first, then a rating's."""
    stored: dict[str, Cells] = {}
    for kind, column in (("votes", "left"), ("votes", "right"), ("clips", "clip"), ("ratings", "clip")):
        if len(rows := collection.rows(kind)):
            rows = rows.sort_values("rater", key=lambda raters: raters == RATER, kind="stable")
            for row in rows.drop_duplicates(f"{column}_digest", keep="last").to_dict("records"):
                stored[row[f"{column}_digest"]] = {"clip": row[column], **{name: row[name] for name in ABOUT_A_CLIP}}
    return stored


def _follow_moves(rows: Mapping[Take, Cells], merged: Merged) -> list[str]:
    """Give each stored take the verdict of the folder that it is in now, and return those that this changes."""
    ratings = merged.get("ratings", pd.DataFrame())
    if not {"rater", OVERALL} <= set(ratings):
        return []
    sorted_rows = ratings[ratings["rater"] == RATER]
    lines = dict(zip(sorted_rows["clip"], sorted_rows.index, strict=True))
    moved = []
    for take, row in rows.items():
        if (line := lines.get(row["clip"])) is not None:
            moved += [take.name] * (is_top(ratings.loc[line, OVERALL]) != is_top(take.verdict))
            ratings.loc[line, OVERALL] = take.verdict
    return moved


def _update(merged: Merged, columns: Sequence[str], values: Sequence[str], cells: Cells) -> None:
    """Write the cells into every row that has one of the values in one of the columns."""
    for rows in merged.values() if values else ():
        if (chosen := rows.filter(columns).isin(values).any(axis=1)).any():
            for name, cell in cells.items():
                rows[name] = rows.get(name, "")
                rows.loc[chosen, name] = cell


def _row(take: Take, shot: Shot, made: list[Path]) -> Cells:
    image = "" if shot.is_text_to_video else shot.image or _write_frame(take, made)
    cells = {"image": image, "last_image": _last_image(take, shot, made), "group": shot.group}
    return {"clip": str(take.clip), "prompt": _prompt(take, shot), **cells}


def _prompt(take: Take, shot: Shot) -> str:
    """Return the prompt in the take's file, the start image's only one, the take's own, or else its shot's only one."""
    if take.has_stored_prompt:
        return take.prompt
    if shot.image and len(shot.prompts) == 1:
        return min(shot.prompts)
    prompts = shot.prompts or {other.prompt for other in shot.takes if other.prompt}
    return take.prompt or (min(prompts) if len(prompts) == 1 else "")


def _last_image(take: Take, shot: Shot, made: list[Path]) -> str:
    """Return the only last image that the shot has, or else the take's own last frame if it was given one."""
    known = min(shot.last_images) if len(shot.last_images) == 1 else ""
    if not take.workflow or take.workflow.doubt:
        return known
    return (known or _write_frame(take, made, last=True)) if take.workflow.has_last_image else ""


def _write_frame(take: Take, made: list[Path], last: bool = False) -> str:
    cell = f"{OWN_LAST_FRAME if last else OWN_FRAME}{take.content}.png"
    if not (path := workspace.DATA / cell).exists():
        made.append(path)
        video, _ = without_bars(take.clip)
        with atomic_write(path) as partial:
            Image.fromarray(next(video.frames([len(video) - 1 if last else 0]))).save(partial, compress_level=1)
    return cell


def _labelled(rows: Sequence[Cells], collection: Collection) -> list[Cells]:
    """Return the rows with the group, episode and action of their prompts."""
    prompts = {(row["prompt"], row["image"]): row for row in collection.rows("prompts").to_dict("records")}
    return [
        row | {name: row.get(name) or prompts.get((row["prompt"], row["image"]), {}).get(name, "") for name in LABELS}
        for row in rows
    ]


def _describe(shots: Sequence[Shot]) -> list[str]:
    if not shots:
        return []
    takes = [take for shot in shots for take in shot.takes]
    matched, new = sum(bool(shot.image) for shot in shots), sum(not shot.split for shot in shots)
    lines = [
        f"{counted(len(takes), 'new take')} in {counted(len(shots), 'shot')}: "
        f"{matched} of a known start image, {len(shots) - matched - new} of earlier clips, {new} new.",
        *map(_shot_line, shots[:MOST_NAMED]),
    ]
    if len(shots) > MOST_NAMED:
        table = workspace.RATINGS if takes[0].verdict else workspace.CLIPS
        lines.append(f"  And {len(shots) - MOST_NAMED} more. See `image` and `group` in {table}.")
    alone = [shot.takes[0].name for shot in shots if len(shot.takes) == 1 and not shot.split]
    lines += named_takes(alone, "started like no other clip")
    if stored := sum(take.has_stored_prompt for take in takes):
        lines.append(f"{counted(stored, 'take')} had the prompt in ComfyUI's metadata.")
    doubts: dict[str, list[str]] = {}
    for take in takes:
        if take.workflow and take.workflow.doubt and not take.prompt:
            doubts.setdefault(take.workflow.doubt, []).append(take.name)
    for doubt, names in doubts.items():
        lines += named_takes(names, f"had an unclear ComfyUI graph ({doubt})")
    unprompted = [take.name for shot in shots for take in shot.takes if not _prompt(take, shot)]
    return lines + named_takes(unprompted, "got no prompt (write it in NAME.txt beside NAME.mp4, and add it again)")


def _shot_line(shot: Shot) -> str:
    first, kept = shot.takes[0], sum(take.verdict == KEEP for take in shot.takes)
    name = shot.picture if shot.image else shot.group or repr(first.prompt[:50])
    count = f"{kept} kept and {len(shot.takes) - kept} rejected" if first.verdict else f"{len(shot.takes)} to rate"
    return f"  {name} ({shot.split or 'new'}): {count}, such as {first.name}"
