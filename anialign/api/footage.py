"""`anialign dataset cut` turns a folder of footage or start frames into a prompts table that a person can edit."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from anialign.config.dimensions import MOST_PROMPT_LETTERS
from anialign.data.duplicates import frames_signature, near_duplicates
from anialign.data.listing import clip_stem, find_clips, read_user_text, say_left_out, sidecar
from anialign.data.shots import Shot, cut
from anialign.data.spelling import composed
from anialign.data.table import read_table, refuse_problems, write_csv
from anialign.errors import BadMedia, UserError
from anialign.io.files import atomic_write
from anialign.io.images import IMAGE_SUFFIXES, read_image
from anialign.io.progress import say, track
from anialign.io.video import WHOLE, Video, write_video
from anialign.io.video.bars import picture_box
from anialign.models.devices import resolve_device
from anialign.models.labelling import ActionLabeller, Captioner
from anialign.models.parallel import thread_map
from anialign.models.rewards.anime.backbones.presets import PRESETS
from anialign.workspace import PACKAGE

ACTIONS = PACKAGE / "data" / "actions.txt"
KEY_FRAMES, LONGEST_SECONDS = 8, 10
# With fewer films than this, each film as one source would leave a split nearly empty. Parts of films serve then.
FEWEST_EPISODES, PART_SECONDS = 10, 120

Opener = Callable[[Path], Video]


@dataclass(frozen=True)
class Choices:
    actions: Path = ACTIONS
    per_action: int = 50
    captions: Path | None = None
    captioner: str | None = None


def make_prompts(source: Path, out: Path, choices: Choices) -> list[str]:
    """Write prompts, start images and shots to `out`, and return the errors of the files that could not be read.

    `source` is a folder, or one film or picture.
    """
    source = source.resolve() if source.name in ("", "..") else source
    files = _files(source, choices)
    folder = source.parent if files == [source] else source
    actions = _actions(choices.actions)
    captions = _captions(choices.captions, files)
    with atomic_write(out) as partial:
        (partial / "images").mkdir(parents=True)
        captioner = Captioner(choices.captioner, resolve_device()) if choices.captioner else None
        films, errors = _cut(files)
        shots, labels = _labelled_shots(films, actions, choices.per_action)
        shots_in = Counter(shot.file for shot in shots)
        # Each reader only goes forward, since going back in a film means starting it again.
        to_caption, to_write = _opener(), _opener()
        rows = []
        for number in track([number for number, shot in enumerate(shots) if not shot.fault], "writing shots"):
            shot, film = shots[number], shots[number].file.relative_to(folder).as_posix()
            caption = _users_caption(shot, captions, shots_in[shot.file] == 1)
            prompt, origin = (
                (caption, "yours") if caption else _made_prompt(shot, labels[number], captioner, to_caption)
            )
            part = int(shot.start_seconds // PART_SECONDS) + 1
            rows.append(
                {
                    "prompt": prompt,
                    **_written(shot, partial, f"{clip_stem(shot.file)[:60]}-{number:05}", to_write),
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


def _files(source: Path, choices: Choices) -> list[Path]:
    if not source.exists():
        raise UserError(f"{source}: no such file or folder.")
    if not source.is_dir():
        return [source]
    clips, others = find_clips(source)
    files = sorted(clips + [path for path in others if path.suffix.lower() in IMAGE_SUFFIXES])
    used = {path.absolute() for path in (*files, *map(sidecar, files), choices.actions, choices.captions) if path}
    say_left_out(source, [path for path in others if path.absolute() not in used], "neither footage nor pictures")
    if not files:
        raise UserError(f"{source}: there is no footage and no picture in it.")
    return files


def _actions(path: Path) -> list[str]:
    actions = [line for line in map(str.strip, read_user_text(path).splitlines()) if line]
    if not actions:
        raise UserError(f"{path}: it names no action. Write one on each line.")
    return actions


def _cut(files: Sequence[Path]) -> tuple[list[list[Shot]], list[str]]:
    """Read every file to its end. Return each readable one's shots, and the errors of the others."""
    errors: list[str] = []

    def shots_of(file: Path) -> list[Shot]:
        try:
            return cut(file)
        except BadMedia as error:
            errors.append(str(error))
            return []

    films = list(filter(None, thread_map(shots_of, files, "cutting")))
    errors.sort()
    if not films:
        raise UserError("\n".join(errors))
    if errors:
        say("\n".join([*errors, "The other files are labelled now."]))
    return films, errors


def _labelled_shots(
    films: Sequence[list[Shot]], actions: Sequence[str], per_action: int
) -> tuple[list[Shot], list[str]]:
    """Return every shot, with a fault if it is to be dropped, and every shot's action."""
    labeller = ActionLabeller(
        actions, PRESETS["standard"], not all(film[0].is_picture for film in films), resolve_device()
    )

    def label_shot(shot: Shot, opener: Opener) -> tuple[Shot, np.ndarray, str]:
        if shot.fault:
            return shot, np.zeros(0), ""
        keys = _key_frames(replace(shot, box=WHOLE), opener)
        # A film may have bars in some shots only, and a dark shot does not show those that the whole film has.
        box = min(shot.box, picture_box(keys), key=lambda box: keys[0][box].size)
        keys = [np.ascontiguousarray(key[box]) for key in keys]
        return replace(shot, box=box), _signature(keys), labeller(keys)

    def label_film(film: list[Shot]) -> list[tuple[Shot, np.ndarray, str]]:
        opener = _opener()
        return [label_shot(shot, opener) for shot in film]

    labelled = [result for found in thread_map(label_film, films, "labelling") for result in found]
    shots, labels = [shot for shot, _, _ in labelled], [label for _, _, label in labelled]
    usable = [number for number, shot in enumerate(shots) if not shot.fault]
    for later, _ in near_duplicates([labelled[number][1] for number in usable], usable):
        shots[usable[later]] = replace(shots[usable[later]], fault="near-duplicate")
    for number in _surplus([n for n in usable if not shots[n].fault], labels, per_action):
        shots[number] = replace(shots[number], fault=f"{labels[number]} has enough shots")
    return shots, labels


def _users_caption(shot: Shot, captions: dict[Path, str], only_shot: bool) -> str:
    caption = captions.get(shot.file, "")
    if caption and not only_shot:
        say(f"{shot.file} has several shots, so its caption is not used for the one at {shot.start_seconds:.0f} s.")
    return caption if only_shot else ""


def _made_prompt(shot: Shot, label: str, captioner: Captioner | None, opener: Opener) -> tuple[str, str]:
    if not captioner:
        return f"A character is {label}.", "model-labelled action"
    return captioner(_key_frames(shot, opener)), "model-labelled caption"


def _opener() -> Opener:
    """Return a function that opens films, and keeps its place in the latest."""
    return lru_cache(1)(lambda file: Video(file, most_seconds=None))


def _captions(table: Path | None, files: Sequence[Path]) -> dict[Path, str]:
    """Return the user's caption of each file that has one: from the table, or else from a text file of its name."""
    captions, faults = _listed_captions(table, files) if table else {}, []
    for file in files:
        if not captions.get(file) and (beside := sidecar(file)).exists():
            try:
                captions[file] = read_user_text(beside).strip()
            except UserError as error:
                faults.append(str(error))
        if len(captions.get(file, "")) > MOST_PROMPT_LETTERS:
            faults.append(f"{file}: its caption is longer than {MOST_PROMPT_LETTERS:,} characters. Shorten it.")
    if faults:
        raise UserError("\n".join(faults))
    return captions


def _listed_captions(path: Path, files: Sequence[Path]) -> dict[Path, str]:
    """Match a table's rows with files by path; or by name alone, where only one file has it."""
    table, by_path, by_name = read_table(path, "prompt"), {file.resolve(): file for file in files}, defaultdict(list)
    for file in files:
        by_name[composed(file.name)].append(file)
    captions = {}
    for row in table.rows.itertuples():
        named = table.locate(row.clip or row.image).resolve()
        if len(fitting := [by_path[named]] if named in by_path else by_name[composed(named.name)]) == 1:
            captions[fitting[0]] = row.prompt
        else:
            table.complain(row.Index, f"{len(fitting) or 'no'} files are called {named.name}. Give its path.")
    refuse_problems(table)
    return captions


def _key_frames(shot: Shot, opener: Opener) -> list[np.ndarray]:
    return list(_frames(shot, np.linspace(shot.frames[0], shot.frames[-1], KEY_FRAMES).round().astype(int), opener))


def _frames(shot: Shot, indices: Iterable[int], opener: Opener) -> Iterable[np.ndarray]:
    """Return frames of a shot's film, inside its bars. A picture gives itself, once."""
    if shot.is_picture:
        return [np.ascontiguousarray(read_image(shot.file)[shot.box])]
    return opener(shot.file).cropped(shot.box).frames(indices)


def _signature(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return the signature of a shot's start frame, which is all that a generator is given."""
    return frames_signature(keys[:1], 14)


def _surplus(numbers: list[int], labels: Sequence[str], most: int) -> list[int]:
    """Return the shots beyond `most` for each action. They are drawn at random, so that those kept span the footage."""
    by_action: dict[str, list[int]] = {}
    for number in random.Random(0).sample(numbers, len(numbers)):
        by_action.setdefault(labels[number], []).append(number)
    return [number for shots in by_action.values() for number in shots[most:]]


def _written(shot: Shot, out: Path, name: str, opener: Opener) -> dict[str, str]:
    row, frames = (
        {"image": f"images/{name}.png"},
        iter(_frames(shot, shot.frames[: round(LONGEST_SECONDS * shot.fps)], opener)),
    )
    start = next(frames)
    (out / row["image"]).write_bytes(cv2.imencode(".png", start[..., ::-1])[1].tobytes())
    if not shot.is_picture:
        row["clip"] = f"shots/{name}.mp4"
        write_video(out / row["clip"], chain([start], frames), shot.fps, crf=16, preset="veryfast")
    return row
