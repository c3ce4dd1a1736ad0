"""The size of a report on 500 prompts, and how soon it opens: python benchmarks/report_size.py DATA [FOLDER]

DATA is the folder of real clips. They are copied at Wan's 832×480 and 81 frames, and repeated. Measures are simulated.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import psutil
from playwright.sync_api import sync_playwright

from anialign.config.settings import EvaluateSettings
from anialign.io.images import write_png
from anialign.io.video import Video, write_video
from anialign.models.evaluation.gate import checks_of, verdict
from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.evaluation.metrics.catalogue import MEASURES, TRUTH
from anialign.models.evaluation.results import results
from anialign.models.rewards.base import Take
from anialign.reports.evaluation import evaluation_page

PROMPTS, SIZE, FRAMES, FPS, OPENINGS = 500, (832, 480), 81, 16, 5
SOURCES = {"baseline": "Wan 2.2", "gapo": "Seedance2.0"}
PLAYING = "document.querySelector('video').currentTime > 0"


def real_size_cases(data: Path, folder: Path) -> list[Case]:
    table, cases = pd.read_csv(data / "animationbench/clips.csv"), []
    for name, shot in table[table["generator"].isin(SOURCES.values())].groupby("group"):
        if len(shot) < len(SOURCES):
            continue
        prompt, image, takes = shot["prompt"].iloc[0], folder / f"{name}.png", {}
        for variant, generator in SOURCES.items():
            video = Video(data / "animationbench" / shot.set_index("generator")["clip"][generator])
            frames = [
                cv2.resize(frame, SIZE) for frame in video.frames(np.linspace(0, len(video) - 1, FRAMES, dtype=int))
            ]
            write_video(clip := folder / f"{name}-{variant}.mp4", frames, FPS, preset="veryfast")
            takes[variant] = [Take(clip, prompt, image)]
        write_png(image, frames[0])
        cases.append(Case(prompt, image, takes))
    return [cases[number % len(cases)] for number in range(PROMPTS)]


def write_report(cases: list[Case], page: Path) -> None:
    rng = np.random.default_rng(0)
    before = {name: rng.uniform(0.4, 0.7, (PROMPTS, 1)) for name in MEASURES}
    after = {name: values + rng.normal(0.02, 0.04, values.shape) for name, values in before.items()}
    measured = Measured({"baseline": before, "gapo": after})
    for values in measured.values.values():
        values |= {name: np.nan * before[name] for name, measure in MEASURES.items() if measure.group == TRUTH}
    found = results(measured, "baseline", ["gapo"])
    gate = verdict(checks_of(found["variants"]["gapo"], EvaluateSettings()), PROMPTS)
    evaluation = {"prompts": PROMPTS, "algorithm": "gapo", "simulated_ratings": True, **gate, **found}
    html = evaluation_page(evaluation, cases, measured, "gapo", folder=page.parent)
    page.write_text(html)
    print(f"{page.stat().st_size / 1e6:.1f} MB, with {html.count('data:video/mp4')} of {2 * PROMPTS} clips inside")


def cpu_seconds() -> float:
    """Return the time that the browser's processes have spent, which other work on the machine hardly changes."""
    return sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))


def time_opening(page: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(OPENINGS):
            with browser.new_page(viewport={"width": 1366, "height": 768}) as tab:
                start, spent = time.perf_counter(), cpu_seconds()
                tab.goto(page.as_uri())
                tab.wait_for_function(PLAYING)
                seconds = time.perf_counter() - start
                print(f"The first clip plays after {seconds:.2f} s, and {cpu_seconds() - spent:.2f} CPU seconds.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(sys.argv[2] if len(sys.argv) > 2 else scratch).resolve()
        write_report(real_size_cases(Path(sys.argv[1]), out), out / "report.html")
        time_opening(out / "report.html")
