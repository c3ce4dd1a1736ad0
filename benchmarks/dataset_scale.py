"""Table checks, duplicate search and bookkeeping at the size of the paper: python benchmarks/dataset_scale.py"""

import os
import resource
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.duplicates import near_duplicates
from anialign.data.weaknesses import summarise
from anialign.io.video import write_video
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import ScoredGroup, ScoredSample, sample_candidates
from anialign.models.sampling.mining import mine_pairs
from anialign.models.sampling.store import Condition, SampleStore, StoredSample, requests_for

CLIPS = 30_000


def timed(label: str, work: Callable[[], object]) -> None:
    start = time.perf_counter()
    work()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{label}: {time.perf_counter() - start:.1f} s; peak memory so far {memory:.2f} GB", flush=True)


def duplicates() -> None:
    signatures = np.random.default_rng(0).standard_normal((36_000, 576), np.float32)
    signatures /= np.linalg.norm(signatures, axis=1, keepdims=True)
    signatures[-1] = signatures[0]
    timed(
        "duplicate search, 36,000 clips",
        lambda: print(list(near_duplicates(list(signatures), [0] * 30_000 + [1] * 6_000))),
    )


def tables() -> None:
    """Every clip is a link to one file, so decoding is done once, as it is for clips that have been checked before."""
    write_video(Path("clip.mp4"), np.zeros((2, 16, 16, 3), np.uint8), 8)
    for number in range(CLIPS):
        os.link("clip.mp4", f"{number}.mp4")
    for raters in (3, 3, 30):
        scores = np.random.default_rng(0).integers(1, 6, (CLIPS * raters, len(DIMENSIONS))).astype(str)
        rows = (
            f"{n // raters}.mp4,shot {n // raters // 6},r{n % raters},{','.join(row)}\n" for n, row in enumerate(scores)
        )
        Path("ratings.csv").write_text(f"clip,group,rater,{','.join(DIMENSIONS)}\n" + "".join(rows))
        timed(
            f"checks, {CLIPS * raters:,} rows",
            lambda: summarise(checked_file("ratings", Path("ratings.csv"), Settings()), [1, 5]),
        )


def bookkeeping(count: int) -> None:
    """Time finding all candidates finished, writing their manifest, and mining them."""
    settings = Settings()
    generator, conditions = (
        LazyGenerator(settings.generator),
        [Condition(f"prompt {n}", Path("clip.mp4")) for n in range(count // 4)],
    )
    shortcuts = generator.shortcuts(settings.generate)
    store = SampleStore(workspace.SAMPLES, generator)
    drafts = store.with_sampler(shortcuts.sampler(generator.sampler)).names(requests_for(conditions, 0, 4))
    for name in {name for sample in drafts for name in sample.files}:
        (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (store.folder / name).write_bytes(b"-")

    def scored(sample: StoredSample) -> ScoredSample:
        return ScoredSample(sample, {"reward": sample.seed / 2**32}, 1, sample.clip)

    def work() -> None:
        candidates = sample_candidates(
            store, conditions, [], settings, shortcuts, lambda: CompositeReward.untrained(settings.reward)
        )
        candidates.write(Path("candidates"))
        mine_pairs([ScoredGroup(group, list(map(scored, group.samples))) for group in candidates.groups], settings.mine)

    timed(f"bookkeeping, {count:,} candidates", work)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["ANIALIGN_CACHE"] = str(Path(folder, "cache"))
        duplicates()
        tables()
        bookkeeping(8_000)
        bookkeeping(80_000)
