"""The clips that files, folders and tables on a command line stand for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anialign.dataset.readers import SUFFIXES as TABLE_SUFFIXES
from anialign.dataset.table import Table, read_table, refuse_problems
from anialign.errors import UserError
from anialign.video import SUFFIXES


@dataclass(frozen=True)
class Listed:
    name: str
    """The clip as the user wrote it."""
    clip: Path
    prompt: str
    image: Path | None


def list_clips(sources: Sequence[Path], prompt: str, image: Path | None) -> list[Listed]:
    """`prompt` and `image` serve every clip that has none of its own. A clip listed twice alike is listed once."""
    return list(dict.fromkeys(each for source in sources for each in _expand(source, prompt, image)))


def read_clip_table(path: Path) -> Table:
    """Its clips are not opened: one that is bad must not stop the others."""
    table = read_table(path, "clip")
    for line in table.rows.index[table.rows["clip"] == ""]:
        table.complain(line, "clip is empty.")
    refuse_problems(table)
    return table


def _expand(source: Path, prompt: str, image: Path | None) -> Iterator[Listed]:
    if source.is_dir():
        paths = [path for path in source.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file()]
        if not paths:
            raise UserError(f"{source}: there are no clips in it ({', '.join(SUFFIXES)}).")
        yield from (Listed(str(path), path, prompt, image) for path in sorted(paths))
    elif source.suffix.lower() in TABLE_SUFFIXES:
        table = read_clip_table(source)
        for row in table.rows.itertuples():
            own_image = table.locate(row.image) if row.image else image
            yield Listed(row.clip, table.locate(row.clip), row.prompt or prompt, own_image)
    else:
        yield Listed(str(source), source, prompt, image)
