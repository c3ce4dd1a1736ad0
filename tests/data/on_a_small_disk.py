"""Run with a folder and a command's arguments, in a mount namespace of its own.

It moves the folder onto a small disk, and repeats the command there with more and more room until it succeeds. For each
try it prints, as JSON, the exit status, what was said, and whether any file outside DVC's and our own folders changed.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from anialign.cli import main

PAGE = 4096


def files():
    paths = (path for path in disk.rglob("*") if path.is_file() and not {".dvc", ".work", "filler"} & set(path.parts))
    return {path: path.read_bytes() for path in paths}


folder, step, *sys.argv[1:] = sys.argv[1:]
disk = Path(f"{folder}-disk")
disk.mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)
shutil.copytree(folder, disk, symlinks=True, dirs_exist_ok=True)
for pages in range(0, 100, int(step)):
    os.chdir(disk)
    before, said = files(), io.StringIO()
    Path("filler").write_bytes(b"0" * (shutil.disk_usage(disk).free - pages * PAGE))
    try:
        with contextlib.redirect_stderr(said):
            main()
    except SystemExit as exit:
        status = exit.code
    (disk / "filler").unlink()
    print(json.dumps({"status": status, "said": said.getvalue(), "changed": files() != before}), file=sys.stderr)
    if not status:
        break
subprocess.run(["dvc", "status", "--quiet", "data.dvc"], check=True)
