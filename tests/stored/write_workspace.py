"""Writes a small finished workspace, as `workspace-1.tar.xz` was written. Run it with the release to be sampled."""

import subprocess
import sys
import tarfile
from pathlib import Path

from anialign.demo.dataset import write_demo_data

QUICK = (
    *("finetune={steps: 4, validations: 1, rank: 2}", "objectives={dpo: true, sft: false}"),
    *("generator.steps=4", "mine.min_gap=0", "reward.probe_clips=1"),
)

folder, anialign = Path("workspace"), [sys.executable, "-m", "anialign"]
write_demo_data(folder / "data", {"train": 4, "test": 2}, {"train": 3, "validation": 1, "test": 1})
subprocess.run([*anialign, "demo", folder, *(word for setting in QUICK for word in ("--set", setting))], check=True)
subprocess.run([*anialign, "promote", "1"], cwd=folder, check=True)
with tarfile.open(sys.argv[1], "w:xz") as archive:
    # These hold nothing but logs, locks and DVC's indexes.
    skipped = "workspace/.work", "workspace/.dvc/tmp"
    archive.add(folder, filter=lambda entry: None if entry.name in skipped else entry)
