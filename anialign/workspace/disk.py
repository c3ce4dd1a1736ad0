"""How much of the disk a workspace's files take. A sample has up to three names, which are links to one file."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count > 1e8 else f"{count / 1e6:.0f} MB"


def files_in(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yield the files at any depth. A folder that is missing, or that a run deletes meanwhile, has none."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from files_in(entry.path)
            else:
                yield entry


def usage(parts: Mapping[str, Iterable[Path]]) -> dict[str, int]:
    """Return the bytes in each part's folders. A file with several names counts in the first part that has it."""
    sizes, seen = dict.fromkeys(parts, 0), dict[int, set[int]]()
    for name, folders in parts.items():
        for folder in filter(Path.is_dir, folders):
            inodes = seen.setdefault(folder.stat().st_dev, set())
            for file in files_in(folder):
                # Unlike its size, a file's inode comes with the folder's listing.
                if (inode := file.inode()) not in inodes:
                    inodes.add(inode)
                    try:
                        sizes[name] += file.stat(follow_symlinks=False).st_size
                    except FileNotFoundError:
                        continue
    return sizes


def freed_bytes(files: Iterable[Path]) -> int:
    """Return what deleting the files would free, which leaves out those that keep another name."""
    names = Counter((found.st_dev, found.st_ino, found.st_nlink, found.st_size) for found in map(Path.lstat, files))
    return sum(size for (_, _, links, size), count in names.items() if count == links)
