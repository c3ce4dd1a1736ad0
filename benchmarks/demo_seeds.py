"""The demo's results over several seeds, and the first run's cost: python benchmarks/demo_seeds.py DIR"""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import psutil
import typer

from anialign.io.files import read_json
from anialign.reports.summary import FORMATS, interval_text, summary
from anialign.workspace import command_environment


def main(folder: Path, seeds: int = 3) -> None:
    """With a new DIR, the first run is timed from nothing but the downloaded backbones."""
    os.environ["ANIALIGN_CACHE"] = str(folder.resolve() / ".work" / "cache")
    evaluations = []
    for seed in range(seeds):
        seconds, memory = _measured(["anialign", "demo", str(folder), "--set", f"seed={seed}"])
        evaluations.append(read_json(folder / "reports" / "evaluation.json"))
        shutil.copytree(folder / "reports", folder / f"reports-{seed}", dirs_exist_ok=True)
        print(f"\nSeed {seed}: {seconds:.0f} s, {memory / 1e9:.2f} GB\n{summary(evaluations[-1])}")
        for name, gains in evaluations[-1]["gapo_against"].items():
            print(f"GAPO against {name}:", *(f"{key} {interval_text(gain)}" for key, gain in gains.items()), flush=True)
    print("\nMeans over the seeds")
    for name in evaluations[0]["variants"]:
        runs = [evaluation["variants"][name] for evaluation in evaluations]
        means = [f"{key} {fmean(run[key]['mean'] for run in runs):{style}}" for key, style in FORMATS.items()]
        print(name, *means, f"drift {fmean(run['drift'] for run in runs):.2f}", sep="  ")


def _measured(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak of the resident memory of all its processes together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=command_environment(), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    typer.run(main)
