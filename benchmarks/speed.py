"""`make bench`: our speed against the paper's recipe, side by side. Needs a demo that has run up to `reward`.

Scoring is timed on the real clips of `animationbench/` in ANIALIGN_TEST_DATA, or else on the demo's drawn ones.
"""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import gpu_step
import numpy as np
import psutil
import torch
import typer
from paper_recipe import score_plainly
from scipy.stats import spearmanr
from time_to_gain import Point, means, measure, speed_ups

from anialign import Reward, workspace
from anialign.data.listing import list_clips
from anialign.io.files import write_json
from anialign.models.parallel import thread_map
from anialign.models.rewards.composite import CompositeReward

SCORED_CLIPS = 10


def main(demo: Path = Path(), seeds: int = 3) -> None:
    os.chdir(demo)
    reward = CompositeReward.from_folder(workspace.REWARD)
    # Loads the backbones, which neither recipe is charged for.
    first = list_clips([workspace.RATINGS], "", None)[0]
    score_plainly(reward.anime, first.clip, first.prompt, first.image)
    runs, results = [measure(seed, reward) for seed in range(seeds)], {}
    for key, cost in (("time_to_gain", "seconds"), ("passes_to_gain", "passes")):
        by_budget, by_seed = speed_ups(means(runs), cost), [median(speed_ups(run, cost)) for run in runs]
        results |= {key: median(by_budget), f"{key}_by_budget": by_budget, f"{key}_by_seed": by_seed}
    for figures in ([_scoring(seed) for seed in range(seeds)], [_step() for _ in range(seeds)]):
        results |= {key: median(run[key] for run in figures) for key in figures[0]}
        results |= {f"{key}_by_seed": [run[key] for run in figures] for key in figures[0]}
    write_json(workspace.REPORTS / "bench.json", results | {"points": [list(map(asdict, run)) for run in runs]})
    _draw(runs, workspace.REPORTS / "bench.png")
    for mean, *points in zip(means(runs), *runs, strict=True):
        print(
            f"{mean.recipe:26} {mean.prompts:3} prompts {mean.seconds:5.1f} s {mean.passes:5.0f} passes",
            f" motion {mean.motion_ratio:.2f}  drift {mean.drift:.2f}  gain {mean.truth_gain:.3f}",
            np.round([point.truth_gain for point in points], 3),
        )
    for key, value in results.items():
        print(f"{key}: {np.round(value, 2)}")


def _scoring(seed: int) -> dict[str, float]:
    """Each seed takes other clips, in the table's order, where those of one prompt stand together."""
    data = os.environ.get("ANIALIGN_TEST_DATA")
    listed = list_clips([Path(data, "animationbench/clips.csv") if data else workspace.RATINGS], "", None)
    first, *clips = np.roll(np.array(listed), -seed * SCORED_CLIPS)[: SCORED_CLIPS + 1]
    reward, rows = Reward.load("standard"), [(row.clip, row.prompt, row.image) for row in clips]
    columns = list(zip(*rows, strict=True))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ANIALIGN_CACHE"] = cache
        score_plainly(reward.model.anime, first.clip, first.prompt, first.image)
        plain_seconds, plain = _timed(
            thread_map, lambda row: score_plainly(reward.model.anime, *row), rows, "plain scoring"
        )
        seconds, ours = _timed(reward.score, *columns)
        # New heads make a new reward, which has nothing in memory.
        again, _ = _timed(lambda: Reward.load("standard").score(*columns))
    agreement = float(spearmanr(plain, ours["reward"]).statistic)
    return {"scoring": plain_seconds / seconds, "scoring_rank_agreement": agreement, "rescoring": seconds / again}


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def _step() -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, paper = (pool.submit(_one_step, way).result() for way in ("ours", "copy"))
    return {"step": paper[0] / ours[0], "step_memory": ours[1] / paper[1]}


def _one_step(way: str) -> tuple[float, float]:
    """Seconds and peak memory. Without a GPU: eight of CogVideoX-5B's layers, on a tiny clip."""
    if torch.cuda.is_available():
        figures = gpu_step.measure("cogvideox-5b", way, 3)
        return figures["seconds"], figures["peak_gib"]
    # The libraries themselves take about a gigabyte, which on a GPU is not counted either.
    before = psutil.Process().memory_info().rss
    seconds = gpu_step.measure("cogvideox-5b", way, 1, 8, 15)["seconds"]
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def _draw(runs: Sequence[Sequence[Point]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.2), layout="constrained")
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("seconds", "passes"), strict=True):
        for recipe in ("paper", "ours"):
            mean, *points = (
                np.array([(getattr(point, cost), point.truth_gain) for point in run if point.recipe == recipe])
                for run in (means(runs), *runs)
            )
            [line] = axes.plot(*mean.T, "o-", label=recipe)
            axes.plot(*np.concatenate(points).T, ".", color=line.get_color(), alpha=0.35)
        axes.set(xlabel=cost, xlim=0, ylim=0)
    figure.axes[0].set_ylabel("held-out truth gain")
    figure.axes[1].legend(loc="lower right")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    typer.run(main)
