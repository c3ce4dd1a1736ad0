"""Finds a model's files, given its folder or its hub id."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from anialign.errors import UserError

# No pickles and no code.
SUFFIXES = (".json", ".model", ".safetensors", ".txt")
CHAT_SUFFIXES = (*SUFFIXES, ".jinja")
"""A chat model has a template too, which transformers renders in a sandbox."""


@cache
def model_folder(reference: str, without: tuple[str, ...] = (), also: tuple[str, ...] = (), within: str = "") -> Path:
    """Return the model's folder, downloading it if need be. `without` and `also` are file patterns to skip and add.

    `within` names a folder, where the repository holds other models too.
    """
    if Path(reference).is_dir():
        return Path(reference, within).resolve()
    from huggingface_hub import snapshot_download

    try:
        wanted = [*(Path(within, f"*{suffix}").as_posix() for suffix in SUFFIXES), *also]
        return Path(snapshot_download(reference, allow_patterns=wanted, ignore_patterns=list(without)), within)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{reference}: not a folder, and it cannot be downloaded from the hub ({cause}).") from error


def load_weights(architecture: Any, reference: str, **options: Any) -> Any:
    """Load a transformers model. Refuse missing weights, which transformers would fill with random numbers."""
    try:
        model, loading = architecture.from_pretrained(
            model_folder(reference), use_safetensors=True, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{reference}: it cannot be loaded as a {architecture.__name__} ({cause}).") from error
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"{reference}: it is not a {architecture.__name__}; it lacks weights such as {missing[0]}.")
    return model


def downloaded_bytes() -> int:
    """Return the size of the hub's cache on this machine, with any files that are still arriving."""
    from huggingface_hub.constants import HF_HUB_CACHE

    # A file may be renamed between the listing and the look at it.
    return sum(os.path.exists(file) and os.path.getsize(file) for file in Path(HF_HUB_CACHE).glob("*/blobs/*"))  # noqa: PTH110, PTH202
