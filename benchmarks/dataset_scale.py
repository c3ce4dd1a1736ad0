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
from anialign.dataset.checks import checked_file
from anialign.dataset.duplicates import near_duplicates
from anialign.dataset.records import Prompt
from anialign.dataset.weaknesses import summarise
from anialign.dimensions import DIMENSIONS
from anialign.formats import write_manifest
from anialign.models.generator.source import Source
from anialign.models.generator.store import FILE_KINDS, SampleStore
from anialign.settings import Settings
from anialign.tasks import generate, mine
from anialign.tasks.sampling import requests_for
from anialign.video import write_video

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
            f"{n // raters}.mp4,shot {n // raters // 6},r{n % raters},{','.join(own)}\n" for n, own in enumerate(scores)
        )
        Path("ratings.csv").write_text(f"clip,group,rater,{','.join(DIMENSIONS)}\n" + "".join(rows))
        timed(
            f"checks, {CLIPS * raters:,} rows",
            lambda: summarise(checked_file("ratings", Path("ratings.csv"), Settings()), [1, 5]),
        )


def bookkeeping(count: int) -> None:
    """Finding all candidates finished, writing their manifest, and mining them."""
    settings = Settings()
    source, prompts = (
        Source(settings.generator),
        [Prompt(f"prompt {n}", "clip.mp4", "", "train") for n in range(count // 4)],
    )
    shortcuts = source.shortcuts(settings.generate)
    store = SampleStore(workspace.SAMPLES, source, shortcuts.sampler(source.sampler))
    for name in {getattr(sample, kind) for sample in store.names(requests_for(prompts, 0, 4)) for kind in FILE_KINDS}:
        (store.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (store.folder / name).write_bytes(b"-")

    def work() -> None:
        groups = generate.sample(settings, SampleStore(store.folder, source), shortcuts, prompts, [])["groups"]
        write_manifest(Path("candidates"), "candidates", {"groups": groups})
        for each in (each for group in groups for each in group["candidates"]):
            each |= {"reward": each["seed"] / 2**32, "flow": 1, "content": each["clip"]}
        mine.pairs_of(groups, [], settings)

    timed(f"bookkeeping, {count:,} candidates", work)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["ANIALIGN_CACHE"] = str(Path(folder, "cache"))
        duplicates()
        tables()
        bookkeeping(8_000)
        bookkeeping(80_000)
