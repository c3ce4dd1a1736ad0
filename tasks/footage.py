"""`anialign dataset cut`: from a folder of footage or start frames to a prompts table that a person can edit."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from anialign.dataset.duplicates import frames_signature, near_duplicates
from anialign.dataset.readers import read_text
from anialign.dataset.shots import BLACK, Shot, cut
from anialign.dataset.table import read_table, refuse_problems, write_csv
from anialign.errors import BadMedia, UserError
from anialign.files import written_whole
from anialign.images import IMAGE_SUFFIXES, read_image
from anialign.models.labelling import ActionLabeller, Captioner
from anialign.models.parallel import side_by_side
from anialign.models.reward.presets import PRESETS
from anialign.progress import say, track
from anialign.video import SUFFIXES, Video, write_video
from anialign.workspace import PACKAGE

ACTIONS = PACKAGE / "dataset" / "actions.txt"
KEY_FRAMES, LONGEST_SECONDS = 8, 10
# With fewer films than this, each film as one source would leave a split nearly empty. Parts of films serve then.
FEWEST_EPISODES, PART_SECONDS = 10, 120


@dataclass(frozen=True)
class Choices:
    actions: Path = ACTIONS
    per_action: int = 50
    captions: Path | None = None
    captioner: str | None = None


def make_prompts(folder: Path, out: Path, choices: Choices) -> list[str]:
    """Returns what was wrong with the files that could not be read."""
    files = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES + IMAGE_SUFFIXES)
    if not files:
        raise UserError(f"{folder}: there is no footage and no picture in it.")
    actions = [line.strip() for line in read_text(choices.actions).splitlines() if line.strip()]
    captions = _captions(choices.captions, files)
    captioner = Captioner(choices.captioner) if choices.captioner else None
    labeller = ActionLabeller(actions, PRESETS["standard"], any(path.suffix.lower() in SUFFIXES for path in files))
    shots, labels, errors = _surveyed(files, labeller, choices.per_action)
    shots_in = Counter(shot.file for shot in shots)
    with written_whole(out) as partial:
        (partial / "images").mkdir(parents=True)
        rows = []
        for number in track([number for number, shot in enumerate(shots) if not shot.fault], "writing shots"):
            shot, film = shots[number], shots[number].file.relative_to(folder).as_posix()
            own = _own_caption(shot, captions, shots_in[shot.file] == 1)
            prompt, origin = (own, "yours") if own else _made_prompt(shot, labels[number], captioner)
            part = int(shot.frames[0] / shot.fps // PART_SECONDS) + 1
            rows.append(
                {
                    "prompt": prompt,
                    **_written(shot, partial, f"{shot.file.stem[:60]}-{number:05}"),
                    "action": labels[number],
                    "episode": film if len(shots_in) >= FEWEST_EPISODES else f"{film}, part {part}",
                    "prompt_from": origin,
                    "action_from": "model-labelled",
                    "first_frame": shot.frames[0],
                }
            )
        write_csv(partial / "prompts.csv", pd.DataFrame(rows))
        dropped = [
            (s.file.relative_to(folder).as_posix(), s.frames.start, len(s.frames), s.fault) for s in shots if s.fault
        ]
        write_csv(partial / "dropped.csv", pd.DataFrame(dropped, columns=["file", "first_frame", "frames", "why"]))
    say(f"{len(rows)} prompts over {len({row['action'] for row in rows})} actions; {len(dropped)} shots dropped.")
    return errors


def _surveyed(
    files: Sequence[Path], labeller: ActionLabeller, per_action: int
) -> tuple[list[Shot], list[str], list[str]]:
    """Every shot, with a fault if it is to be dropped; its action; and the errors of unreadable files."""
    errors: list[str] = []

    def look_at(file: Path) -> list[tuple[Shot, Any, str]]:
        try:
            video = None if file.suffix.lower() in IMAGE_SUFFIXES else Video(file, most_seconds=None)
            shots = (
                cut(file) if video else [Shot(file, range(1), 1, "black" if read_image(file).max() < BLACK else None)]
            )
            keys = ((shot, None if shot.fault else _key_frames(shot, video)) for shot in shots)
            return [(shot, own and _signature(own), labeller(own) if own else "") for shot, own in keys]
        except BadMedia as error:
            errors.append(str(error))
            return []

    seen = [each for found in side_by_side(look_at, files, "cutting and labelling") for each in found]
    shots, labels = [shot for shot, _, _ in seen], [label for _, _, label in seen]
    usable = [number for number, shot in enumerate(shots) if not shot.fault]
    for later, _ in near_duplicates([seen[number][1] for number in usable], usable):
        shots[usable[later]] = replace(shots[usable[later]], fault="near-duplicate")
    for number in _surplus([n for n in usable if not shots[n].fault], labels, per_action):
        shots[number] = replace(shots[number], fault=f"{labels[number]} has enough shots")
    return shots, labels, sorted(errors)


def _own_caption(shot: Shot, captions: dict[Path, str], only_shot: bool) -> str:
    sidecar, start = shot.file.with_suffix(".txt"), shot.frames[0] / shot.fps
    own = captions.get(shot.file) or (read_text(sidecar).strip() if sidecar.is_file() else "")
    if own and not only_shot:
        say(f"{shot.file} has several shots, so its caption is not used for the one at {start:.0f} s.")
    return own if only_shot else ""


def _made_prompt(shot: Shot, label: str, captioner: Captioner | None) -> tuple[str, str]:
    if not captioner:
        return f"A character is {label}.", "model-labelled action"
    return captioner(_key_frames(shot, _opened(shot))), "model-labelled caption"


def _opened(shot: Shot) -> Video | None:
    return Video(shot.file, most_seconds=None) if len(shot.frames) > 1 else None


def _captions(path: Path | None, files: Sequence[Path]) -> dict[Path, str]:
    """By path; or by name alone, where only one file has it."""
    if path is None:
        return {}
    table, by_path, by_name = read_table(path, "prompt"), {file.resolve(): file for file in files}, defaultdict(list)
    for file in files:
        by_name[file.name].append(file)
    captions = {}
    for row in table.rows.itertuples():
        named = table.locate(row.clip or row.image).resolve()
        if len(fitting := [by_path[named]] if named in by_path else by_name[named.name]) == 1:
            captions[fitting[0]] = row.prompt
        else:
            table.complain(row.Index, f"{len(fitting) or 'no'} files are called {named.name}. Give its path.")
    refuse_problems(table)
    return captions


def _key_frames(shot: Shot, video: Video | None) -> list[np.ndarray]:
    if video is None:
        return [read_image(shot.file)]
    return list(video.frames(np.linspace(shot.frames[0], shot.frames[-1], KEY_FRAMES).round().astype(int)))


def _signature(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Of the start frame, which is all that a generator is given."""
    return frames_signature(keys[:1], 14)


def _surplus(numbers: list[int], labels: Sequence[str], most: int) -> list[int]:
    """Drawn at random, so that what is kept comes from all the footage."""
    by_action: dict[str, list[int]] = {}
    for number in random.Random(0).sample(numbers, len(numbers)):
        by_action.setdefault(labels[number], []).append(number)
    return [number for own in by_action.values() for number in own[most:]]


def _written(shot: Shot, out: Path, name: str) -> dict[str, str]:
    row, video = {"image": f"images/{name}.png"}, _opened(shot)
    start = next(video.frames(shot.frames[:1])) if video else read_image(shot.file)
    (out / row["image"]).write_bytes(cv2.imencode(".png", start[..., ::-1])[1].tobytes())
    if video:
        row["clip"] = f"shots/{name}.mp4"
        frames = video.frames(shot.frames[: round(LONGEST_SECONDS * shot.fps)])
        write_video(out / row["clip"], frames, shot.fps, crf=16, preset="veryfast")
    return row
