"""Times the units of a run's work, with everything loaded and nothing cached."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from anialign.config.settings import Settings
from anialign.io.cache import cache_folder
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.evaluation.metrics.built_in import BuiltIn
from anialign.models.generators.base import Shortcuts
from anialign.models.parallel import thread_map
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Group
from anialign.models.sampling.store import SampleStore


def clip_seconds(
    settings: Settings, store: SampleStore, reward: CompositeReward, groups: Sequence[Group]
) -> dict[str, float]:
    """Return the fields of `Pace` that concern a clip, from repeats of the groups' first clips."""
    preset, built_in, seconds = store.generator.preset, BuiltIn(settings.evaluate.network), {}
    jobs = [(group.prompt, sample) for group in groups for sample in group.samples][
        : 2 * preset.batch if preset.small else 1
    ]
    samples = [sample for _, sample in jobs]

    def timed(work: Callable[..., object], *arguments: Any) -> float:
        start = time.perf_counter()
        work(*arguments)
        return (time.perf_counter() - start) / len(jobs)

    store.set_loras(store.generator.start)
    with _empty_cache() as folder:
        # One unguided step is a pass and a decoding, which tells the two apart.
        barest = store.with_sampler(Shortcuts(1, 0).sampler(store.sampler))
        least, whole = (timed(timed_store.sample, samples, "timing", folder) for timed_store in (barest, store))
        seconds["sampling_pass"] = max(whole - least, 0) / max(store.sampler.passes - 1, 1)
        seconds["decoding"] = max(least - seconds["sampling_pass"], 0)
        takes = [sample.take(prompt, store.folder, folder) for prompt, sample in jobs]
        warming = groups[-1].samples[-1].take(groups[-1].prompt, store.folder)
        _ = reward([warming]), built_in(warming.clip, None)
        seconds["score"] = timed(
            thread_map, lambda take: (reward([take]), acting_of(take.clip, take.image)), takes, "timing"
        )
        seconds["measure"] = timed(thread_map, lambda take: built_in(take.clip, take.image), takes, "timing")
    return seconds


@contextmanager
def _empty_cache() -> Iterator[Path]:
    before = str(cache_folder())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANIALIGN_CACHE"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ["ANIALIGN_CACHE"] = before
