"""Takes are clips in folders: sorted into one to keep and one to reject, or waiting to be rated."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anialign.config.dimensions import MOST_PROMPT_LETTERS
from anialign.data.comfyui import Workflow, read_workflow
from anialign.data.listing import find_clips, read_user_text, say_left_out, sidecar
from anialign.data.media import inspect_media
from anialign.data.rating_words import KEEP, REJECT
from anialign.data.table import Table, counted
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
    """This is KEEP or REJECT, or empty for a take that waits to be rated."""
    prompt: str
    """This is the text of the `.txt` file beside the clip, or else the workflow's prompt, or empty."""
    workflow: Workflow | None
    generator: str = ""

    @property
    def has_stored_prompt(self) -> bool:
        """Return whether the prompt is the one in the clip's file, and so what the clip was really made from."""
        return bool(self.workflow and self.prompt and self.prompt == self.workflow.prompt)


def read_takes(keep: Path | None, reject: Path | None) -> list[Take]:
    """Return each distinct take of the folders, and name what is left out. Raise with every fault that is found."""
    folders = {verdict: folder for verdict, folder in ((KEEP, keep), (REJECT, reject)) if folder}
    for verdict, folder in folders.items():
        if not folder.is_dir():
            raise UserError(f"--{verdict} {folder}: {'not a folder' if folder.exists() else 'no such folder'}.")
    if keep and reject and keep.samefile(reject):
        raise UserError(f"--keep and --reject are both {keep}. Sort its takes into two folders.")
    listed = [
        (verdict, clip)
        for verdict, folder in folders.items()
        for clip in _clips(verdict, folder, reject if verdict == KEEP else keep)
    ]
    return _distinct_takes(listed)


def read_unrated_takes(folder: Path, generator: str) -> list[Take]:
    return _distinct_takes([("", clip) for clip in _clips("clips", folder, None)], generator)


def named_takes(names: Sequence[str], what: str) -> list[str]:
    """Return a line that says this of the takes, or no line if there are none."""
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return [f"{counted(len(names), 'take')} {what}: {', '.join(names[:3])}{more}."] if names else []


def _distinct_takes(listed: Sequence[tuple[str, Path]], generator: str = "") -> list[Take]:
    """Return a take for each content among the clips, which come with their verdicts."""
    prompts = [_prompt(clip) for _, clip in listed]
    found = inspect_media(Table.of(Path(), [{"clip": str(clip.absolute())} for _, clip in listed]), "clip")
    takes: dict[str, Take] = {}
    faults = list(filter(None, found["clip_fault"]))
    for (verdict, clip), written, content in zip(listed, prompts, found["clip_digest"], strict=True):
        workflow = read_workflow(clip)
        prompt = written or (workflow.prompt if workflow else "")
        take = Take(str(clip), clip.absolute(), content, verdict, prompt, workflow, generator)
        if not content or (first := takes.setdefault(content, take)) is take:
            continue
        if first.verdict == verdict:
            say(f"{clip}: left out, as a copy of {first.name}.")
        else:
            faults.append(f"{clip}: it is the same clip as {first.name}, so it is both kept and rejected. Remove one.")
    if faults:
        raise UserError("\n".join(faults))
    return list(takes.values())


def _clips(option: str, folder: Path, other: Path | None) -> list[Path]:
    """Return the clips in a folder and its subfolders, but for those of the other folder if that lies within it."""
    clips, others = find_clips(folder)
    if other and other.resolve().is_relative_to(folder.resolve()):
        inner = folder / other.resolve().relative_to(folder.resolve())
        clips, others = ([path for path in paths if not path.is_relative_to(inner)] for paths in (clips, others))
    prompts = set(map(sidecar, clips))
    say_left_out(folder, [path for path in others if path not in prompts], "not clips")
    if not clips:
        raise UserError(f"--{option} {folder}: there are no clips in it.")
    subfolders = sorted({clip.parent.relative_to(folder).as_posix() for clip in clips if clip != folder} - {"."})
    if subfolders and option in (KEEP, REJECT):
        more = f" and {len(subfolders) - 5} more" if len(subfolders) > 5 else ""
        say(f"{folder}: the clips in its subfolders count as `{option}` too: {', '.join(subfolders[:5])}{more}.")
    return clips


def _prompt(clip: Path) -> str:
    path = sidecar(clip.absolute())
    prompt = read_user_text(path).strip() if path.exists() else ""
    if len(prompt) > MOST_PROMPT_LETTERS:
        raise UserError(f"{path}: the prompt is longer than {MOST_PROMPT_LETTERS:,} characters. Shorten it.")
    return prompt
