"""`make bench`: our speed against the paper's recipe, side by side. Needs a demo that has run up to `reward`.

Scoring is timed on the real clips of `animationbench/` in ANIALIGN_TEST_DATA, or else on the demo's drawn ones.
"""

import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from statistics import median

import gpu_step
import numpy as np
import time_to_gain
import torch
import typer
from paper_recipe import score_plainly
from scipy.stats import spearmanr

from anialign import Reward, workspace
from anialign.dataset.listing import list_clips
from anialign.files import write_json
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel

SCORED_CLIPS = 12


def main(demo: Path = Path(), seeds: int = 3) -> None:
    os.chdir(demo)
    reward = RewardModel.from_folder(workspace.REWARD)
    first = list_clips([workspace.RATINGS], "", None)[0]
    score_plainly(reward, first.clip, first.prompt, first.image)
    points = [point for seed in range(seeds) for point in time_to_gain.measure(seed, reward)]
    results = {"points": [asdict(point) for point in points], **_scoring(), **_step()}
    for key, cost in (("time_to_gain", "seconds"), ("passes_to_gain", "passes")):
        by_budget = time_to_gain.speed_ups(points, cost)
        by_seed = [median(time_to_gain.speed_ups([p for p in points if p.seed == seed], cost)) for seed in range(seeds)]
        results |= {key: median(by_budget), f"{key}_by_budget": by_budget, f"{key}_by_seed": by_seed}
    write_json(workspace.REPORTS / "bench.json", results)
    _draw(points, workspace.REPORTS / "bench.png")
    for key in dict.fromkeys((point.recipe, point.prompts) for point in points):
        own = np.array([list(asdict(point).values())[3:] for point in points if (point.recipe, point.prompts) == key])
        print(
            "{:26} {:3} prompts".format(*key),
            "{:5.0f} s {:5.0f} passes  gain {:.3f}  motion {:.2f}  drift {:.2f}".format(*own.mean(axis=0)),
            f"(gains {own[:, 2].round(3)})",
        )
    for key, value in results.items():
        if key != "points":
            print(f"{key}: {np.round(value, 2)}")


def _scoring() -> dict[str, float]:
    data = os.environ.get("ANIALIGN_TEST_DATA")
    first, *clips = list_clips([Path(data, "animationbench/clips.csv") if data else workspace.RATINGS], "", None)[::-1]
    reward, clips, seconds = Reward.load("standard"), clips[-SCORED_CLIPS:], []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ANIALIGN_CACHE"] = cache
        score_plainly(reward.model, first.clip, first.prompt, first.image)
        start = time.perf_counter()
        plain = side_by_side(
            lambda each: score_plainly(reward.model, each.clip, each.prompt, each.image), clips, "plain"
        )
        for _ in range(2):
            seconds.append(-start + (start := time.perf_counter()))
            ours = reward.score(*([getattr(each, part) for each in clips] for part in ("clip", "prompt", "image")))
        seconds.append(time.perf_counter() - start)
    agreement = float(spearmanr(plain, ours["reward"]).statistic)
    return {
        "scoring": seconds[0] / seconds[1],
        "scoring_rank_agreement": agreement,
        "rescoring": seconds[1] / seconds[2],
    }


def _step() -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, paper = (pool.submit(_one_step, way).result() for way in ("ours", "copy"))
    return {"step": paper[0] / ours[0], "step_memory": ours[1] / paper[1]}


def _one_step(way: str) -> tuple[float, float]:
    """Seconds and peak memory. Without a GPU: eight of CogVideoX-5B's layers, on a tiny clip."""
    if torch.cuda.is_available():
        found = gpu_step.measure("cogvideox-5b", way, 3)
        return found["seconds"], found["peak_gib"]
    return gpu_step.measure("cogvideox-5b", way, 1, 8, 15)["seconds"], resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss


def _draw(points: list[time_to_gain.Point], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for axes, cost in zip(figure.subplots(1, 2, sharey=True), ("seconds", "passes"), strict=True):
        for recipe in dict.fromkeys(point.recipe for point in points):
            own = [point for point in points if point.recipe == recipe]
            budgets = [
                [(getattr(p, cost), p.truth_gain) for p in own if p.prompts == n]
                for n in sorted({p.prompts for p in own})
            ]
            [line] = axes.plot(*np.mean(budgets, axis=1).T, "o-", label=recipe)
            axes.plot(*np.concatenate(budgets).T, ".", color=line.get_color(), alpha=0.35)
        axes.set(xlabel=cost, xlim=0, ylim=0)
    figure.axes[0].set_ylabel("held-out truth gain")
    figure.axes[1].legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    typer.run(main)
