"""Sharding efficiency on single-threaded workers, in a finished demo: python benchmarks/sharding.py DIR"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import typer

from anialign.config.environment import KEEP_FREED_MEMORY
from anialign.config.params import read_settings, write_settings
from anialign.workspace import command_environment


def main(demo: Path, candidates: int = 4) -> None:
    """Times the whole `generate` stage from an empty store, with no shortcuts. Starting the processes counts."""
    seconds = {}
    for processes in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            skipped = shutil.ignore_patterns("samples", "candidates", ".dvc", ".work", "mlruns", "reports*")
            folder = shutil.copytree(demo, Path(scratch, "demo"), ignore=skipped)
            changes = {"compute": {"processes": processes}, "generate": {"candidates": candidates, "shortcuts": False}}
            write_settings(folder / "params.yaml", read_settings(folder / "params.yaml").changed(changes))
            subprocess.run(["anialign", "stage", "calibrate"], cwd=folder, env=command_environment(), check=True)
            one_thread, start = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}, time.perf_counter()
            subprocess.run(
                ["anialign", "stage", "generate"],
                cwd=folder,
                env=KEEP_FREED_MEMORY | command_environment() | one_thread,
                check=True,
            )
            seconds[processes] = time.perf_counter() - start
    print(f"one worker {seconds[1]:.0f} s, two {seconds[2]:.0f} s: efficiency {seconds[1] / seconds[2] / 2:.0%}")


if __name__ == "__main__":
    typer.run(main)
