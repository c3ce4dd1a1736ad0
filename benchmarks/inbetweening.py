"""What training gains in in-betweening, in a workspace of the sprite world that has last frames.

    python benchmarks/inbetweening.py WORKSPACE --prompts 64      # with the workspace's reward
    python benchmarks/inbetweening.py WORKSPACE --arrival-alone

True quality is judged on the frames before the last drawing, which neither the model is given nor arrival looks for.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from anialign import Generator, Reward, Sample, train, workspace
from anialign.config.params import read_settings
from anialign.demo.sprites.truth import inbetween_quality
from anialign.io.video import read_frames
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.evaluation.statistics import gain, ratio, win_rate
from anialign.models.rewards.anime.arrival import arrival
from anialign.models.sampling.store import Request, requests_for
from anialign.reports.summary import interval_text
from anialign.tasks.runtime.inputs import read_conditions

TAKES = 2


def arrives(samples: Sequence[Sample]) -> list[float]:
    return list(map(arrival, samples))


def measured(generator: Generator, requests: Sequence[Request]) -> np.ndarray:
    """Return true quality, arrival and acting, each as [prompt, take]."""
    with generator.opened_store(()) as store:
        adapter = generator.base.adapter(generator.adapter) if generator.adapter else ()
        rows = []
        for request, sample in zip(requests, store.fetch(requests, "test clips", adapter), strict=True):
            take, image = sample.take(request.condition.prompt, store.folder), Path(str(request.condition.image))
            truth = inbetween_quality(read_frames(take.clip), take.prompt, image)
            rows.append((truth, arrival(take), acting_of(take.clip, take.image)))
    return np.array(rows).T.reshape(3, -1, TAKES)


def main(folder: Path, arrival_alone: bool = False, prompts: int = 128) -> None:
    os.chdir(folder)
    base = Generator(store=workspace.SAMPLES, **read_settings(workspace.PARAMS).generator.model_dump())
    adapter = workspace.WORK / f"inbetweening-{'arrival' if arrival_alone else 'reward'}-{prompts}"
    if not adapter.exists():
        reward = Reward.of({"arrives": arrives}) if arrival_alone else Reward.load(workspace.REWARD)
        train(base, reward, read_conditions("train")[:prompts], adapter, validation=read_conditions("validation"))
    requests = requests_for(read_conditions("test"), 0, TAKES)
    before, after = measured(base, requests), measured(base.with_adapter(adapter), requests)
    for row, name in enumerate(("true quality", "arrival")):
        change, wins = gain(after[row], before[row]), win_rate(after[row], before[row])
        print(f"{name}: {before[row].mean():.3f}, {interval_text(change, '+.3f')}, wins {interval_text(wins, '.0%')}")
    print(f"acting: {interval_text(ratio(after[2], before[2]), '.2f')} of the baseline's")


if __name__ == "__main__":
    typer.run(main)
