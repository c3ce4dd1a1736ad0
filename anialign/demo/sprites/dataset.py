"""A workspace's `data/` for the sprite world: prompts, and the generator's own takes with simulated ratings."""

import itertools
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from anialign.api.generator import Generator
from anialign.data.columns import KEY_FRAMES
from anialign.demo.dataset import write_csv
from anialign.demo.raters import BIASES, marks_for
from anialign.demo.sprites.shots import Shot, right_answers, scenery
from anialign.demo.sprites.truth import Match, answers_file, match_for
from anialign.io.files import atomic_write, digest, write_text
from anialign.io.images import write_png
from anialign.io.video import read_frames
from anialign.models.sampling.store import Condition

SAMPLER: dict[str, Any] = {"width": 64, "height": 64, "frames": 9, "steps": 6, "guidance": 2, "negative_prompt": ""}
RATED_SHOTS = {"train": 64, "test": 12}
TAKES = 4
PROMPTS = {"validation": 32, "test": 64, "train": 256}
# The likenesses that get the worst and the best mark.
ACTION, DRAWING = (0.3, 0.95), (0.15, 0.65)


def settings_for(model: Path, last_frames: bool = False) -> dict[str, Any]:
    """Return all that is set for this world: how the model samples, and nothing about how it is trained."""
    return {
        "ratings": {"simulated": True},
        "generator": {"model": str(model.resolve()), **SAMPLER},
        "evaluate": {"truth": f"anialign.demo.sprites.truth:{'inbetween' if last_frames else 'true'}_quality"},
    }


def write_sprite_data(
    folder: Path,
    art: Path,
    model: Path,
    rated: Mapping[str, int] = RATED_SHOTS,
    prompts: Mapping[str, int] = PROMPTS,
    last_frames: bool = False,
) -> None:
    """Write the folder. `rated` and `prompts` give the number of shots in each split.

    With `last_frames`, each shot is given the last frame of one of its right answers, and has no other answer.
    """
    with atomic_write(folder) as partial:
        (partial / "images").mkdir(parents=True)
        shots = _written_shots(partial, art, last_frames)
        rated_rows, prompt_rows = (
            [next(shots) | {"split": split} for split, count in counts.items() for _ in range(count)]
            for counts in (rated, prompts)
        )
        write_csv(partial / "prompts.csv", prompt_rows)
        write_csv(partial / "ratings.csv", list(_rated_takes(partial, rated_rows, Generator(model, **SAMPLER))))
        write_text(partial / "SIMULATED.md", "These ratings are simulated. No person rated the takes.\n")


def _written_shots(folder: Path, art: Path, last_frames: bool) -> Iterator[dict[str, str]]:
    """Yield shots that share no key frame. Each start image has the real clips beside it, for `true_quality`."""
    seen = set[str]()
    for number in itertools.count():
        shot, image = Shot.numbered(number), f"images/shot-{number:04}.png"
        answers = right_answers(shot, art)
        answers = answers[[number % len(answers)]] if last_frames else answers
        pictures = {digest(frame.tolist()) for frame in answers[0, [0, -1] if last_frames else [0]]}
        if seen.isdisjoint(pictures):
            seen |= pictures
            write_png(folder / image, answers[0, 0])
            row = {"prompt": shot.prompt, "image": image}
            if last_frames:
                row["last_image"] = f"images/shot-{number:04}-last.png"
                write_png(folder / row["last_image"], answers[0, -1])
            np.savez_compressed(answers_file(folder / image), answers=answers, scenery=scenery(shot))
            yield row


def _rated_takes(folder: Path, shots: list[dict[str, str]], generator: Generator) -> Iterator[dict[str, object]]:
    takes = [(shot, f"clips/{Path(shot['image']).stem}-{take}.mp4") for shot in shots for take in range(TAKES)]
    conditions = [
        Condition(shot["prompt"], *(folder / shot[name] for name in KEY_FRAMES if name in shot)) for shot, _ in takes
    ]
    generator.save(conditions, [folder / clip for _, clip in takes], range(len(takes)))
    for shot, clip in takes:
        flaws, rng = _flaws(match_for(read_frames(folder / clip), folder / shot["image"])), random.Random(clip)
        for rater in BIASES:
            marks = marks_for(flaws, rater, rng)
            yield {"clip": clip, **shot, "group": Path(shot["image"]).stem, "rater": rater, **marks}


def _flaws(match: Match) -> dict[str, float]:
    """Return what a rater who knew the real animation would mark down. No take flickers or changes its scenery."""
    action, drawing = float(np.interp(match.action, ACTION, (1, 0))), float(np.interp(match.drawing, DRAWING, (1, 0)))
    return {
        "appeal": drawing,
        "character_consistency": drawing,
        "text_consistency": action,
        "overall": (action + drawing) / 2,
    }
