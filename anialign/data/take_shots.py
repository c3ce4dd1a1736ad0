"""This module finds each new take's shot by its first frame: a known start image, earlier clips, or a new shot."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anialign import workspace
from anialign.data.collection import Collection
from anialign.data.first_frames import Thumbnails, group, matches, read_thumbnails
from anialign.data.listing import clip_stem
from anialign.data.spelling import composed
from anialign.data.takes import Take
from anialign.io.progress import track

OWN_FRAMES = OWN_FRAME, OWN_LAST_FRAME = "media/first-frame-", "media/last-frame-"
"""The paths of a take's own first and last frames start like this, from `data/`."""
# What `importing` adds to a file's name, and what services add to a take's.
MARK, TAKE = re.compile(r"-[0-9a-f]{8}$"), re.compile(r"(?:[-_ .][^\W_]{1,12}| ?\(\d+\))$")
# ComfyUI counts pictures and clips apart, so two files with one such name have nothing in common.
COUNTER = re.compile(r"_\d{5}_$")
CLIP_COLUMNS = ("clip", "left", "right")


@dataclass(eq=False)
class Shot:
    picture: Path
    """This is the start image, or else one of the shot's clips."""
    image: str = ""
    group: str = ""
    prompts: set[str] = field(default_factory=set)
    split: str = ""
    """This is empty for a shot that is new."""
    clips: list[str] = field(default_factory=list)
    """These are the workspace's clips of a shot that has no start image."""
    takes: list[Take] = field(default_factory=list)
    last_images: set[str] = field(default_factory=set)
    """These are what the workspace's rows with this start image end on, with "" for a row that names nothing."""
    is_text_to_video: bool = False
    """Whether the takes share only a prompt."""


def shots_of(takes: Sequence[Take], collection: Collection) -> list[Shot]:
    """Return the shots that these new takes belong to, each with its share of them."""
    if not takes:
        return []
    images = start_images(collection)
    shots = _named_shots(takes, images, collection) | _text_shots(takes, collection)
    if rest := [take for take in takes if take not in shots]:
        shots |= zip(rest, _shots_by_first_frame(rest, list(images.values()), collection), strict=True)
    for take in takes:
        shots[take].takes.append(take)
    return list(dict.fromkeys(shots[take] for take in takes))


def _named_shots(takes: Sequence[Take], images: Mapping[str, Shot], collection: Collection) -> dict[Take, Shot]:
    """Return the shot of each unrated take that is named after one prompt's start image.

    `shot-12.mp4`, `shot-12_2.mp4` and `shot-12 (3).mp4` all belong to `shot-12.png`.
    """
    by_name: dict[str, set[Shot]] = {}
    for row in collection.rows("prompts").itertuples():
        if shot := images.get(row.image_digest):
            stem = composed(Path(row.image_path).stem)
            for name in (stem, MARK.sub("", stem)):
                by_name.setdefault(name, set()).add(shot)
    names = {take: clip_stem(take.clip) for take in takes if not take.verdict}
    fitting = {take: by_name.get(name) or by_name.get(TAKE.sub("", name), set()) for take, name in names.items()}
    return {
        take: next(iter(shots))
        for take, shots in fitting.items()
        if len(shots) == 1 and not COUNTER.search(names[take])
    }


def _text_shots(takes: Sequence[Take], collection: Collection) -> dict[Take, Shot]:
    """Return the shot of each text-to-video take."""
    splits = {row.prompt: row.split for rows in collection.placed for row in rows[rows["image"] == ""].itertuples()}
    shots: dict[str, Shot] = {}
    return {
        take: shots.setdefault(take.prompt, Shot(take.clip, split=splits.get(take.prompt, ""), is_text_to_video=True))
        for take in takes
        if take.prompt and take.workflow and take.workflow.is_text_to_video
    }


def _shots_by_first_frame(takes: Sequence[Take], images: Sequence[Shot], collection: Collection) -> list[Shot]:
    frames = [read_thumbnails(take.clip, is_image=False) for take in track(takes, "First frames")]
    found = matched_images(frames, images)
    rest = [place for place, shot in enumerate(found) if not shot]
    # A take that is too unlike the start image may still be like a take that matched it.
    settled = [(shot, frame) for shot, frame in zip(found, frames, strict=True) if shot]
    settled += _shots_without_image(collection) if rest else []
    shots = [shot for shot, _ in settled] + [Shot(takes[place].clip) for place in rest]
    firsts = group([frame for _, frame in settled] + [frames[place] for place in rest], len(settled))
    joined = dict(zip(rest, firsts[len(settled) :], strict=True))
    return [shot or shots[joined[place]] for place, shot in enumerate(found)]


def matched_images(frames: Sequence[Thumbnails], images: Sequence[Shot]) -> list[Shot | None]:
    """Return the start image that each frame shows, if any."""
    known = [read_thumbnails(shot.picture, is_image=True) for shot in track(images, "Known start images")]
    found: list[Shot | None] = []
    for indices in matches(frames, known):
        # One picture may be there as several files. If any is a test prompt's, the take must not train.
        shot = min((images[index] for index in indices), key=lambda shot: shot.split != "test", default=None)
        if shot:
            shot.prompts.update(*(images[index].prompts for index in indices))
        found.append(shot)
    return found


def start_images(collection: Collection) -> dict[str, Shot]:
    """Return a shot for each key frame that the user gave, by its content. One shot's last may be another's first."""
    shots: dict[str, Shot] = {}
    for rows in collection.placed:
        for row in rows.drop_duplicates(["image_digest", "last_image_digest", "prompt"]).itertuples():
            if row.image and not row.image.startswith(OWN_FRAMES):
                shot = shots.setdefault(row.image_digest, Shot(Path(row.image_path), row.image, split=row.split))
                shot.prompts |= {row.prompt} - {""}
                shot.last_images.add(row.last_image)
            if row.last_image and not row.last_image.startswith(OWN_FRAMES):
                shots.setdefault(
                    row.last_image_digest, Shot(Path(row.last_image_path), row.last_image, split=row.split)
                )
    return shots


def _shots_without_image(collection: Collection) -> list[tuple[Shot, Thumbnails]]:
    """Return the first frame of each clip that was given no start image, with the clip's shot."""
    shots: dict[tuple[str, str], Shot] = {}
    frames: dict[str, tuple[Shot, Thumbnails]] = {}
    for (_, table), rows in zip(collection.tables, collection.placed, strict=True):
        bare = rows[(rows["image"] == "") | rows["image"].str.startswith(OWN_FRAME)]
        for column in (name for name in CLIP_COLUMNS if f"{name}_path" in rows and table.path != workspace.ANSWERS):
            for row in bare.drop_duplicates(column).to_dict("records"):
                clip = Path(row[f"{column}_path"])
                shot = Shot(clip, group=row["group"], split=row["split"])
                shot = shots.setdefault((row["source"], row["group"]), shot)
                shot.prompts |= {row["prompt"]} - {""}
                shot.clips.append(row[column])
                frames[row[column]] = shot, read_thumbnails(clip, is_image=False)
    return list(frames.values())
