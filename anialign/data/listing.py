"""This module lists the clips that files, folders and tables on a command line stand for."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anialign.data.comfyui import Workflow, read_workflow
from anialign.data.duplicates import frames_signature
from anialign.data.readers import SUFFIXES as TABLE_SUFFIXES
from anialign.data.readers import read_text
from anialign.data.spelling import composed, existing_spelling
from anialign.data.table import Table, counted, read_table, refuse_problems
from anialign.errors import BadMedia, UserError
from anialign.io.images import read_image
from anialign.io.progress import say
from anialign.io.video import is_clip_file
from anialign.io.video.frame_folders import DEFAULT_FPS, RATE_FILE, numbered_runs

MOST_NAMED = 10
FEWEST_FRAMES, PAIRS_COMPARED = 5, 7
# This is a correlation of thumbnails. Neighbouring frames of animation have over 0.75, and start images about 0.2.
LEAST_LIKENESS = 0.7


@dataclass(frozen=True)
class Listed:
    name: str
    """This is the clip as the user wrote it."""
    clip: Path
    prompt: str
    image: Path | None
    last_image: Path | None = None


def list_clips(
    sources: Sequence[Path], prompt: str, image: Path | None, last_image: Path | None = None
) -> list[Listed]:
    """Return each distinct clip of the sources. The prompt and the images serve every clip that a table gives none.

    A clip that is left without a prompt gets the one that ComfyUI stored in it.
    """
    given = dict.fromkeys(listed for source in sources for listed in _expand(source, prompt, image, last_image))
    clips = [
        replace(listed, prompt=listed.prompt or (read_workflow(listed.clip) or Workflow()).prompt) for listed in given
    ]
    if found := sum(listed not in given for listed in clips):
        say(f"The prompt is read from ComfyUI's metadata for {found} of {counted(len(clips), 'clip')}.")
    return clips


def read_clip_table(path: Path) -> Table:
    """Read a table of clips without opening them, so that a bad clip does not stop the others."""
    table = read_table(path, "clip")
    for line in table.rows.index[table.rows["clip"] == ""]:
        table.complain(line, "clip is empty.")
    refuse_problems(table)
    return table


def clips_in(folder: Path, used: Collection[Path] = ()) -> list[Path]:
    """Return the clips in a folder and its subfolders, and name the other files, apart from those `used` otherwise."""
    clips, others = find_clips(folder)
    say_left_out(folder, [path for path in others if path not in used], "not clips")
    if not clips:
        raise UserError(
            f"{folder}: there are no clips in it. If its pictures are the numbered frames of one clip, "
            f"put a file {RATE_FILE} with their frame rate beside them."
        )
    return clips


def find_clips(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the clips in a folder and its subfolders, and the other files. A folder of frames is one clip."""
    clips, others = [], []
    for parent in [folder, *(path for path in folder.rglob("*") if path.is_dir() and not path.is_symlink())]:
        # A link to a folder is not followed, so it is named among the others.
        files = [path for path in parent.glob("[!.]*") if path.is_symlink() or not path.is_dir()]
        clip_files = list(filter(is_clip_file, files))
        clips += clip_files
        taken = set(clip_files)
        runs = [[path for _, path in run] for run in numbered_runs(parent)]
        is_stated = (parent / RATE_FILE).exists()
        if runs and (is_stated or (not clip_files and any(map(_plays_on, runs)))):
            clips.append(parent)
            taken.update(*runs, [parent / RATE_FILE])
            if not is_stated:
                say(
                    f"{parent}: taken as the frames of one clip, at {DEFAULT_FPS} fps. Put another rate in {RATE_FILE}."
                )
        others += [path for path in files if path not in taken]
    return sorted(clips), sorted(others)


def say_left_out(folder: Path, paths: Sequence[Path], why: str) -> None:
    """Name files that are not used, on a line for each kind of file in each folder."""
    kinds = defaultdict(list)
    for path in paths:
        kinds[path.parent, path.suffix.lower()].append(path.relative_to(folder).as_posix())
    for names in kinds.values():
        more = f" and {len(names) - MOST_NAMED} more like them" if len(names) > MOST_NAMED else ""
        say(f"{folder}: left out, as {why}: {', '.join(names[:MOST_NAMED])}{more}.")


def clip_stem(clip: Path) -> str:
    """Return a clip's composed name without its suffix. A folder of frames has none, even if its name has a dot."""
    return composed(clip.resolve().name if clip.is_dir() else clip.stem)


def sidecar(file: Path) -> Path:
    """Return where the prompt of a clip or a picture lies, if it has one: in a `.txt` file of its name."""
    return existing_spelling(file.with_name(f"{file.name if file.is_dir() else file.stem}.txt"))


def read_user_text(path: Path) -> str:
    try:
        return read_text(path)
    except OSError as error:
        raise UserError(f"{path}: it cannot be read ({error.strerror}).") from error
    except UserError as error:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error


def _plays_on(pictures: Sequence[Path]) -> bool:
    """Return whether numbered pictures follow one another as frames do. Start images and key frames do not."""
    if len(pictures) < FEWEST_FRAMES:
        return False
    likenesses = []
    for place in np.unique(np.linspace(0, len(pictures) - 2, PAIRS_COMPARED).astype(int)):
        # A damaged frame is reported when the clip is read.
        with suppress(BadMedia):
            first, second = (frames_signature([read_image(path)], 24) for path in pictures[place : place + 2])
            likenesses.append(1 - np.square(first - second).sum() / 2)
    return bool(likenesses and np.median(likenesses) >= LEAST_LIKENESS)


def _expand(source: Path, prompt: str, image: Path | None, last_image: Path | None) -> Iterator[Listed]:
    if source.is_dir():
        clips = clips_in(source, list(filter(None, (image, last_image))))
        yield from (Listed(str(path), path, prompt, image, last_image) for path in clips)
    elif source.suffix.lower() in TABLE_SUFFIXES:
        table = read_clip_table(source)
        for row in table.rows.itertuples():
            first = table.locate(row.image) if row.image else image
            last = table.locate(row.last_image) if row.last_image else last_image
            yield Listed(row.clip, table.locate(row.clip), row.prompt or prompt, first, last)
    else:
        yield Listed(str(source), source, prompt, image, last_image)
