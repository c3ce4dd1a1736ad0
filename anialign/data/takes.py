"""Takes are clips that a studio has sorted into a folder to keep and a folder to reject."""

from dataclasses import dataclass
from pathlib import Path

from anialign.config.dimensions import MOST_PROMPT_LETTERS
from anialign.data.listing import find_clips, read_user_text, say_left_out, sidecar
from anialign.data.media import inspect_media
from anialign.data.rating_words import KEEP, REJECT
from anialign.data.table import Table
from anialign.errors import UserError
from anialign.io.progress import say


@dataclass(frozen=True)
class Take:
    name: str
    """This is the clip's path as the user would write it."""
    clip: Path
    """This is the absolute path, which holds after a change of working directory."""
    content: str
    verdict: str
    """This is KEEP or REJECT."""
    prompt: str
    """This is the text of the `.txt` file beside the clip, or empty."""


def read_takes(keep: Path | None, reject: Path | None) -> list[Take]:
    """Return each distinct take of the folders, and name what is left out. Raise with every fault that is found."""
    folders = {verdict: folder for verdict, folder in ((KEEP, keep), (REJECT, reject)) if folder}
    for verdict, folder in folders.items():
        if not folder.is_dir():
            raise UserError(f"--{verdict} {folder}: {'not a folder' if folder.exists() else 'no such folder'}.")
    if keep and reject and keep.samefile(reject):
        raise UserError(f"--keep and --reject are both {keep}. Sort its takes into two folders.")
    listed = [
        (verdict, clip, _prompt(clip))
        for verdict, folder in folders.items()
        for clip in _clips(verdict, folder, reject if verdict == KEEP else keep)
    ]
    found = inspect_media(Table.of(Path(), [{"clip": str(clip.absolute())} for _, clip, _ in listed]), "clip")
    takes: dict[str, Take] = {}
    faults = list(filter(None, found["clip_fault"]))
    for (verdict, clip, prompt), content in zip(listed, found["clip_digest"], strict=True):
        take = Take(str(clip), clip.absolute(), content, verdict, prompt)
        if not content or (first := takes.setdefault(content, take)) is take:
            continue
        if first.verdict == verdict:
            say(f"{clip}: left out, as a copy of {first.name}.")
        else:
            faults.append(f"{clip}: it is the same clip as {first.name}, so it is both kept and rejected. Remove one.")
    if faults:
        raise UserError("\n".join(faults))
    return list(takes.values())


def _clips(verdict: str, folder: Path, other: Path | None) -> list[Path]:
    """Return the clips in a folder and its subfolders, but for those of the other folder if that lies within it."""
    clips, others = find_clips(folder)
    if other and other.resolve().is_relative_to(folder.resolve()):
        inner = folder / other.resolve().relative_to(folder.resolve())
        clips, others = ([path for path in paths if not path.is_relative_to(inner)] for paths in (clips, others))
    prompts = set(map(sidecar, clips))
    say_left_out(folder, [path for path in others if path not in prompts], "not clips")
    if not clips:
        raise UserError(f"--{verdict} {folder}: there are no clips in it.")
    if subfolders := sorted({clip.parent.relative_to(folder).as_posix() for clip in clips if clip != folder} - {"."}):
        more = f" and {len(subfolders) - 5} more" if len(subfolders) > 5 else ""
        say(f"{folder}: the clips in its subfolders count as `{verdict}` too: {', '.join(subfolders[:5])}{more}.")
    return clips


def _prompt(clip: Path) -> str:
    path = sidecar(clip.absolute())
    prompt = read_user_text(path).strip() if path.exists() else ""
    if len(prompt) > MOST_PROMPT_LETTERS:
        raise UserError(f"{path}: the prompt is longer than {MOST_PROMPT_LETTERS:,} characters. Shorten it.")
    return prompt
