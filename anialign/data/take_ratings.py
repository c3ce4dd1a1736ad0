"""This module makes `overall` ratings of takes, and keeps them in step with what is added later.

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
from anialign.data.first_frames import read_thumbnails
from anialign.data.listing import MOST_NAMED
from anialign.data.rating_words import KEEP, is_top
from anialign.data.table import ABOUT_A_CLIP, Table, counted
from anialign.data.take_shots import CLIP_COLUMNS, OWN_FRAME, Shot, matched_images, shots_of, start_images
from anialign.data.takes import Take
from anialign.io.files import atomic_write
from anialign.io.progress import track
from anialign.io.video import without_bars

RATER = "keep/reject"
OWN_GROUP = r"shot-[0-9a-f]{8}"
Cells = dict[str, str]
Merged = Mapping[str, pd.DataFrame]
"""These are the rows that will be written to `data/`, by kind."""


def rate_takes(
    takes: Sequence[Take], collection: Collection, merged: Merged, made: list[Path]
) -> tuple[Table, list[str]]:
    """Return the takes as a table of ratings, and lines that say how they were grouped.

    `collection` is `merged`, checked. The verdict of a take that has changed folders is changed in `merged`, and the
    files that are written are noted in `made`.
    """
    stored = _stored_clips(collection)
    rows = {take: dict(stored[take.content]) for take in takes if take.content in stored}
    for take, row in rows.items():
        if take.prompt and row["image"] and not row["prompt"]:
            row["prompt"] = take.prompt
            _update(merged, ["clip"], [row["clip"]], {"prompt": take.prompt})
    moved = _follow_moves(rows, merged)
    shots = shots_of([take for take in takes if take not in rows], collection)
    for shot in shots:
        if not (shot.image or shot.group):
            shot.group = f"shot-{shot.takes[0].content[:8]}"
            _update(merged, CLIP_COLUMNS, shot.clips, {"group": shot.group})
    shot_of = {take: shot for shot in shots for take in shot.takes}
    for take, shot in track(shot_of.items(), "Start images"):
        image = shot.image or _write_first_frame(take, made)
        rows[take] = {"clip": str(take.clip), "prompt": _prompt(take, shot), "image": image, "group": shot.group}
    report = _describe(shots) + _named(moved, "changed folders, and the new verdict holds")
    unused = [take.name for take in takes if take.prompt not in ("", rows[take]["prompt"])]
    report += _named(unused, "had a known prompt, which holds in place of the .txt file's")
    records = [rows[take] | {"rater": RATER, OVERALL: take.verdict} for take in takes]
    table = Table.of(Path("the takes"), records, "take")
    table.media = workspace.DATA
    # The images are in `data/` already, so their digests name nothing.
    table.rows = table.rows.assign(clip_digest=[take.content for take in takes], image_digest="", last_image_digest="")
    return table, report


def adopt_start_images(before: Collection, now: Collection, merged: Merged) -> list[str]:
    """Give earlier takes, in `merged`, the start images that have come since. Return a line on each such shot."""
    ratings = before.rows("ratings")
    own = ratings[ratings["image"].str.startswith(OWN_FRAME)].drop_duplicates("image") if len(ratings) else ratings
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
        cells = {"image": shot.image} | ({"prompt": min(shot.prompts)} if len(shot.prompts) == 1 else {})
        _update(merged, ["image"], list(own["image"][own["group"] == name]), cells)
    return [f"The takes of {name} match {shot.picture}, and take it and its prompt." for name, shot in found.items()]


def agree_with_tables(merged: Merged) -> None:
    """Make a clip's ratings say the same of it, where takes said something first. What a table gives holds."""
    ratings = merged["ratings"]
    if not {"rater", "prompt", "image", "group"} <= set(ratings):
        return
    is_take, has_own_group = ratings["rater"] == RATER, ratings["group"].str.fullmatch(OWN_GROUP)
    shared = ratings["clip"].isin(ratings["clip"][is_take | has_own_group]) & ratings["clip"].duplicated(keep=False)
    derived = {"image": ratings["image"].str.startswith(OWN_FRAME), "group": has_own_group}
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


def _prompt(take: Take, shot: Shot) -> str:
    """Return the start image's only prompt, or the take's own, or else the only one that its shot has."""
    if shot.image and len(shot.prompts) == 1:
        return min(shot.prompts)
    prompts = shot.prompts or {other.prompt for other in shot.takes if other.prompt}
    return take.prompt or (min(prompts) if len(prompts) == 1 else "")


def _write_first_frame(take: Take, made: list[Path]) -> str:
    cell = f"{OWN_FRAME}{take.content}.png"
    if not (path := workspace.DATA / cell).exists():
        made.append(path)
        with atomic_write(path) as partial:
            Image.fromarray(next(without_bars(take.clip)[0].frames([0]))).save(partial, compress_level=1)
    return cell


def _describe(shots: Sequence[Shot]) -> list[str]:
    if not shots:
        return []
    matched, new = sum(bool(shot.image) for shot in shots), sum(not shot.split for shot in shots)
    lines = [
        f"{counted(sum(len(shot.takes) for shot in shots), 'new take')} in {counted(len(shots), 'shot')}: "
        f"{matched} of a known start image, {len(shots) - matched - new} of earlier clips, {new} new."
    ]
    for shot in shots[:MOST_NAMED]:
        kept = sum(take.verdict == KEEP for take in shot.takes)
        name = f"{shot.picture if shot.image else shot.group} ({shot.split or 'new'})"
        lines.append(f"  {name}: {kept} kept and {len(shot.takes) - kept} rejected, such as {shot.takes[0].name}")
    if len(shots) > MOST_NAMED:
        lines.append(f"  And {len(shots) - MOST_NAMED} more. See `image` and `group` in {workspace.RATINGS}.")
    alone = [shot.takes[0].name for shot in shots if len(shot.takes) == 1 and not shot.split]
    unprompted = [take.name for shot in shots for take in shot.takes if not _prompt(take, shot)]
    return [
        *lines,
        *_named(alone, "started like no other clip"),
        *_named(unprompted, "got no prompt, for lack of a .txt file or of one known prompt"),
    ]


def _named(takes: Sequence[str], what: str) -> list[str]:
    """Return a line that says this of the takes, or no line if there are none."""
    more = f" and {len(takes) - 3} more" if len(takes) > 3 else ""
    return [f"{counted(len(takes), 'take')} {what}: {', '.join(takes[:3])}{more}."] if takes else []
