"""This module finds each new take's shot by its first frame: a known start image, earlier clips, or a new shot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anialign import workspace
from anialign.data.collection import Collection
from anialign.data.first_frames import Thumbnails, group, matches, read_thumbnails
from anialign.data.takes import Take
from anialign.io.progress import track

OWN_FRAME = "media/first-frame-"
"""The path of a take's own first frame starts like this, from `data/`."""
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


def shots_of(takes: Sequence[Take], collection: Collection) -> list[Shot]:
    """Return the shots that these new takes belong to, each with its share of them."""
    if not takes:
        return []
    frames = [read_thumbnails(take.clip, is_image=False) for take in track(takes, "First frames")]
    found = matched_images(frames, list(start_images(collection).values()))
    rest = [place for place, shot in enumerate(found) if not shot]
    # A take that is too unlike the start image may still be like a take that matched it.
    settled = [(shot, frame) for shot, frame in zip(found, frames, strict=True) if shot]
    settled += _shots_without_image(collection) if rest else []
    shots = [shot for shot, _ in settled] + [Shot(takes[place].clip) for place in rest]
    firsts = group([frame for _, frame in settled] + [frames[place] for place in rest], len(settled))
    joined = dict(zip(rest, firsts[len(settled) :], strict=True))
    assigned = [shot or shots[joined[place]] for place, shot in enumerate(found)]
    for take, shot in zip(takes, assigned, strict=True):
        shot.takes.append(take)
    return list(dict.fromkeys(assigned))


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
    """Return a shot for each start image that the user gave, by its content."""
    shots: dict[str, Shot] = {}
    for rows in collection.placed:
        for row in rows.drop_duplicates(["image_digest", "prompt"]).itertuples():
            if row.image and not row.image.startswith(OWN_FRAME):
                shot = shots.setdefault(row.image_digest, Shot(Path(row.image_path), row.image, split=row.split))
                shot.prompts |= {row.prompt} - {""}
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
