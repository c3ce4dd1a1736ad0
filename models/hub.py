"""Finds a model's files, given its folder or its hub id."""

from functools import cache
from pathlib import Path

from anialign.errors import UserError

# No pickles and no code.
SUFFIXES = (".json", ".model", ".safetensors", ".txt")


@cache
def model_folder(reference: str) -> Path:
    if Path(reference).is_dir():
        return Path(reference).resolve()
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(reference, allow_patterns=[f"*{suffix}" for suffix in SUFFIXES]))
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{reference}: not a folder, and it cannot be downloaded from the hub ({cause}).") from error
