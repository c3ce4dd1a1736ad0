"""An item is what a rater is shown at one time. Items come from the pool, a run's candidates and its test clips."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.columns import KEY_FRAMES
from anialign.data.pool import clips_to_rate
from anialign.data.table import Table, read_table
from anialign.errors import UserError
from anialign.io.cache import remembered_digest
from anialign.io.files import digest, read_json
from anialign.io.formats import read_manifest

SOURCES = (
    workspace.CLIPS,
    workspace.RATINGS,
    workspace.CANDIDATES / "candidates.json",
    workspace.TEST_CLIPS,
    workspace.FEATURES / "appeal.safetensors",
    workspace.UNSEEN_SCORES,
    workspace.SCORES,
)
"""The items, and the order that they are offered in, follow from these files."""


@dataclass(frozen=True)
class Study:
    variants: tuple[str, str]
    pairs: int
    votes: int


@dataclass(frozen=True)
class Item:
    prompt: str
    image: Path | None
    clips: list[Path]
    about: Mapping[str, str] = field(default_factory=dict)
    """These are the cells that an answer's row has in a table."""
    raters: frozenset[str] = frozenset()
    """These are the raters who judged the item in an imported table."""
    last_image: Path | None = None


def pool_items(settings: Settings) -> dict[str, Item]:
    """Return an item for each clip that is there to be rated."""
    home = Table.of(workspace.CLIPS, [])
    raters: dict[Path, set[str]] = {}
    if workspace.RATINGS.exists() and not settings.ratings.simulated:
        for row in read_table(workspace.RATINGS, "clip", settings.tables).rows.itertuples():
            raters.setdefault(home.locate(row.clip), set()).add(row.rater)
    items = {}
    for row in clips_to_rate(settings):
        clip, (first, last) = home.locate(row["clip"]), (home.locate(row[n]) if row[n] else None for n in KEY_FRAMES)
        items[digest(clip.as_posix())] = Item(row["prompt"], first, [clip], row, frozenset(raters.get(clip, ())), last)
    return items


def candidate_items() -> dict[str, Item]:
    """Return an item for each prompt of which the last run has several candidates."""
    folder, items = workspace.CANDIDATES, {}
    for group in read_manifest(folder, "candidates")["groups"] if folder.exists() else []:
        names, sample = [candidate["clip"] for candidate in group["candidates"]], group["candidates"][0]
        # The store outlives a rerun of the stage, which deletes its output.
        home = workspace.SAMPLES if (workspace.SAMPLES / names[0]).exists() else folder
        # The prompt's own images, and not the fitted ones, tie an answer to the prompt's split.
        own = zip(KEY_FRAMES, (group.get("start_image"), group.get("last_image")), strict=True)
        cells = {name: os.path.relpath(path, workspace.DATA) if path else "" for name, path in own}
        about = {"prompt": group["prompt"], **cells, "generator": "candidates"}
        first, last = (home / sample[name] if sample.get(name) else None for name in KEY_FRAMES)
        if len(names) > 1:
            items[digest(names)] = Item(group["prompt"], first, [home / name for name in names], about, last_image=last)
    return items


def study_items(study: Study) -> dict[str, Item]:
    """Return an item for each pair of test clips that the two variants made from one prompt and seed."""
    cases, items = read_json(workspace.TEST_CLIPS) if workspace.TEST_CLIPS.exists() else [], dict[str, Item]()
    for name in study.variants:
        if cases and name not in cases[0]["clips"]:
            raise UserError(f"--variants: the evaluation has no {name}, only {', '.join(cases[0]['clips'])}.")
    # Every prompt once before any twice, since the intervals are over prompts.
    takes = sorted(
        (seed, number, pair)
        for number, case in enumerate(cases)
        for seed, pair in enumerate(zip(*(case["clips"][name] for name in study.variants), strict=True))
    )
    for _, number, pair in takes:
        clips, case = [Path(clip) for clip in pair], cases[number]
        if len(items) < study.pairs and all(clip.exists() for clip in clips):
            first, last = (Path(case[name]) if case.get(name) else None for name in KEY_FRAMES)
            items[digest(sorted(map(remembered_digest, clips)))] = Item(case["prompt"], first, clips, last_image=last)
    return items
