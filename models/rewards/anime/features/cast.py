"""A cast is a folder of reference pictures, with a subfolder for each character."""

from pathlib import Path

from anialign.errors import UserError
from anialign.io.images import IMAGE_SUFFIXES

PICTURE_SUFFIXES = (".gif", *IMAGE_SUFFIXES)


def reference_pictures(folder: Path) -> list[list[Path]]:
    """Return the pictures of each character. A picture that lies in the folder itself is a separate character."""
    members = [sorted(entry.rglob("[!.]*")) if entry.is_dir() else [entry] for entry in sorted(folder.glob("[!.]*"))]
    pictures = [[path for path in member if path.suffix.lower() in PICTURE_SUFFIXES] for member in members]
    if not any(pictures):
        raise UserError(f"{folder}: there are no pictures in it. Give each character a subfolder of pictures.")
    return [member for member in pictures if member]
