"""Lets DVC see params.yaml with other contents than it has on disk.

Run as a module, this is the `dvc` command with params.yaml pinned as it is at the start. DVC reads that file again
when a stage ends, and would record an edit made meanwhile as the settings that the result was made with.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

from dvc.cli import main
from dvc.utils.serialize import LOADERS, parse_yaml

from anialign import workspace


@contextmanager
def pinned_params(text: str) -> Iterator[None]:
    """Within the block, DVC reads params.yaml as holding `text`."""
    load_from_disk, params = LOADERS[".yaml"], workspace.PARAMS.resolve()

    # DVC reads the file again for every stage.
    parsed = cache(partial(parse_yaml, text))

    def load(path: str, **options: Any) -> Any:
        return deepcopy(parsed(path)) if Path(path).resolve() == params else load_from_disk(path, **options)

    LOADERS[".yaml"] = load
    try:
        yield
    finally:
        LOADERS[".yaml"] = load_from_disk


if __name__ == "__main__":
    with pinned_params(workspace.PARAMS.read_text(encoding="utf-8")) if workspace.PARAMS.exists() else nullcontext():
        sys.exit(main(sys.argv[1:]))
