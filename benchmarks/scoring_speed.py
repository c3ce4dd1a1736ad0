"""Clips per second and peak memory of one preset, with an empty cache: python benchmarks/scoring_speed.py TABLE"""

import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from anialign import Reward
from anialign.data.listing import list_clips
from anialign.io.images import fitted
from anialign.io.video import Video, write_video

FRAMES, WIDTH, HEIGHT = 49, 720, 480


def main(table: Path, backbones: str = "standard") -> None:
    """The table's clips are first brought to CogVideoX's size. Each has its own prompt and start image to look at."""
    listed = [row for row in list_clips([table], "", None) if len(Video(row.clip)) >= FRAMES]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANIALIGN_CACHE"] = folder
        jobs = [(Path(folder, f"{number}.mp4"), row.prompt, row.image) for number, row in enumerate(listed)]
        for row, (path, *_) in zip(listed, jobs, strict=True):
            frames = [fitted(frame, WIDTH, HEIGHT) for frame in Video(row.clip).frames(range(FRAMES))]
            write_video(path, np.stack(frames), 16, crf=18, preset="veryfast")

        start = time.perf_counter()
        reward = Reward.load(backbones)
        print(f"{backbones}: first clip, loading included: {_timed(reward, jobs[:1], start):.1f} s")
        for name in ("new", "cached"):
            seconds = _timed(reward, jobs[1:], time.perf_counter()) / len(jobs[1:])
            print(f"{len(jobs[1:])} {name} clips: {seconds:.3f} s each, {1 / seconds:.2f} a second")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def _timed(reward: Reward, jobs: list[tuple[Path, str, Path | None]], start: float) -> float:
    errors = reward.score(*zip(*jobs, strict=True))["error"]
    assert not any(errors), errors
    return time.perf_counter() - start


if __name__ == "__main__":
    typer.run(main)
