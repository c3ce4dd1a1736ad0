"""Corrupts every clip of some tables and counts what the reward catches: python benchmarks/reward_probes.py TABLE…"""

import json
import random
from pathlib import Path

import typer

from anialign import Reward
from anialign.data.listing import list_clips
from anialign.models.rewards.anime.probes import Subject, run_probes


def main(tables: list[Path], reward: str = "standard") -> None:
    subjects = [Subject(row.clip, row.prompt, row.image, str(row.image)) for row in list_clips(tables, "", None)]
    # Each clip borrows from the next, so tables sorted by prompt would keep borrowing the same one.
    random.Random(0).shuffle(subjects)
    print(json.dumps(run_probes(Reward.load(reward).model.anime, subjects), indent=1))


if __name__ == "__main__":
    typer.run(main)
