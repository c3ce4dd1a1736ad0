"""Sorted takes give a workspace prompts to fine-tune on, as long as the user has brought none."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from anialign import workspace
from anialign.data.collection import Collection
from anialign.data.columns import KEY_FRAMES
from anialign.data.first_frames import group, read_thumbnails
from anialign.data.merging import Cells, merge_rows
from anialign.data.rating_words import KEEP
from anialign.data.table import Table, counted
from anialign.data.take_shots import OWN_FRAME, OWN_FRAMES
from anialign.data.takes import Take, named_takes
from anialign.io.progress import track

ORIGIN, TAKES = "prompt_from", "takes"
"""In `data/prompts.csv`, this column and value mark a prompt that was made from takes."""


def add_prompts(rows: Mapping[Take, Cells], collection: Collection, merged: dict[str, pd.DataFrame]) -> list[str]:
    """Add the takes' distinct prompts to `merged`, and return lines that say what was done.

    `rows` are the takes' ratings, and `collection` is the workspace without them.
    """
    # A kept take's frames make the better key frames.
    takes = sorted((take for take in rows if rows[take]["prompt"]), key=lambda take: take.verdict != KEEP)
    old = merged.get("prompts", pd.DataFrame())
    if not takes:
        return []
    if len(old) and (ORIGIN not in old or (old[ORIGIN] != TAKES).any()):
        return [f"{workspace.PROMPTS} holds your own prompts, so the takes add none."]
    earlier, ratings = old.to_dict("records"), [rows[take] for take in takes]
    shared, sources = _shared_files(earlier, ratings), _Sources(collection)
    for row in ratings:
        sources.join([row["group"], row["image"]])
    starts = {_shot_and_prompt(row): row.get("image", "") for row in earlier}
    prompts: dict[tuple[str, ...], Cells] = {}
    bridging = []
    for take, row in zip(takes, ratings, strict=True):
        # Matching may join pictures that differ in one colour, so a prompt starts from a take that was made with it.
        image = row["image"] if shared[row["image"]].startswith(OWN_FRAME) else shared[row["image"]]
        image = starts.setdefault(_shot_and_prompt(row), image)
        cells = {"prompt": row["prompt"], "image": image, "last_image": shared[row["last_image"]]}
        if sources.join([row["group"], row["image"], *(cells[name] for name in KEY_FRAMES)]):
            prompts.setdefault(tuple(cells.values()), cells | {"group": row["group"], ORIGIN: TAKES})
        else:
            bridging.append(take.name)
    report = named_takes(bridging, "added no prompt, since its key frames lie in two splits")
    if not prompts:
        return report
    new = pd.DataFrame(prompts.values())
    kinds = {"text-to-video": (new["image"] == "").sum(), "in-betweening": (new["last_image"] != "").sum()}
    report += [f"{counted(count, 'prompt')} for {kind}." for kind, count in kinds.items() if count]
    table = Table.of(Path("the takes"), [], "prompt")
    merged["prompts"], summary = merge_rows("prompts", old, new.loc[:, (new != "").any()], table)
    return [*report, f"{workspace.PROMPTS}: {summary}"]


def _shot_and_prompt(row: Cells) -> tuple[str, str]:
    return row.get("group") or row.get("image", ""), row["prompt"]


def _shared_files(prompts: Sequence[Cells], ratings: Sequence[Cells]) -> dict[str, str]:
    """Return for each key frame the first file that shows its picture.

    One file then ties a shot that ends on a picture to the one that starts from it.
    """
    old, new = ([cell for name in KEY_FRAMES for row in rows if (cell := row.get(name))] for rows in (prompts, ratings))
    settled = list(dict.fromkeys([*old, *(cell for cell in new if not cell.startswith(OWN_FRAMES))]))
    files = list(dict.fromkeys([*settled, *new]))
    pictures = [read_thumbnails(workspace.DATA / cell, is_image=True) for cell in track(files, "Key frames")]
    return {"": ""} | {cell: files[first] for cell, first in zip(files, group(pictures, len(settled)), strict=True)}


class _Sources:
    """This tracks which groups and key frames hang together, so that no new prompt joins two splits."""

    def __init__(self, collection: Collection) -> None:
        self.splits = {
            cell: split
            for rows in collection.placed
            for name in ("group", *KEY_FRAMES)
            for cell, split in zip(rows[name], rows["split"], strict=True)
        }
        self.linked = DisjointSet()

    def join(self, cells: Sequence[str]) -> bool:
        """Join the sources of these cells and return True, unless they lie in different splits."""
        ties = list(filter(None, cells))
        for tie in ties:
            self.linked.add(tie)
        splits = {self.splits[root] for tie in ties if (root := self.linked[tie]) in self.splits}
        if len(splits) > 1:
            return False
        for tie in ties:
            self.linked.merge(ties[0], tie)
        if splits:
            self.splits[self.linked[ties[0]]] = splits.pop()
        return True
