"""Spoils every clip of some tables and counts what the reward catches: python benchmarks/reward_probes.py TABLE…"""

import json
import random
from pathlib import Path

import typer

from anialign import Reward
from anialign.dataset.listing import list_clips
from anialign.models.reward.probes import Subject, run_probes


def main(tables: list[Path], reward: str = "standard") -> None:
    subjects = [Subject(each.clip, each.prompt, each.image, str(each.image)) for each in list_clips(tables, "", None)]
    # Each clip borrows from the next, so tables sorted by prompt would keep borrowing the same one.
    random.Random(0).shuffle(subjects)
    print(json.dumps(run_probes(Reward.load(reward).model, subjects), indent=1))


if __name__ == "__main__":
    typer.run(main)
