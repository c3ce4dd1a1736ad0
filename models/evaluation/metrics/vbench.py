"""The official VBench-I2V, which needs an environment of its own: its inputs laid out, and its results read."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anialign.errors import UserError
from anialign.io.cache import Arrays, cached
from anialign.io.files import digest, file_digest, read_json
from anialign.io.images import read_image, write_png
from anialign.io.video import READER_DIGEST, clip_digest, ordinary_clip
from anialign.models.evaluation.metrics.catalogue import VBENCH_I2V, VBENCH_QUALITY
from anialign.models.evaluation.metrics.vbench_installation import installation_digest
from anialign.models.rewards.base import Take

CAMERA_MOVE = re.compile(r"camera (?:pans (?:left|right)|tilts (?:up|down)|zooms (?:in|out)|static)")


def run_vbench(command: Sequence[str], takes: Sequence[Take]) -> Arrays:
    """Run VBench, and return each dimension and score with a value for each take."""

    def run() -> Arrays:
        # A clip's name is how VBench finds its image, and learns which camera move was asked for.
        moves = [CAMERA_MOVE.search(take.prompt.lower()) for take in takes]
        names = [f"clip {number}, {move[0] if move else 'any'}" for number, move in enumerate(moves)]
        named = dict(zip(names, takes, strict=True))
        results = _call(command, named, [name for name in VBENCH_I2V | VBENCH_QUALITY if name != "camera_motion"])
        if any(moves):
            results |= _call(command, {name: named[name] for name in names if "camera" in name}, ["camera_motion"])
        return with_scores(per_clip(results, names))

    if not all(take.image for take in takes):
        raise UserError("it needs a start image for every clip")
    contents = [(clip_digest(take.clip), take.image and file_digest(take.image), take.prompt) for take in takes]
    return cached("vbench", digest(command, installation_digest(command), READER_DIGEST, contents), run)


def per_clip(results: Mapping[str, Any], names: Sequence[str]) -> Arrays:
    """Return each dimension's value for each clip from a results file, or NaN where it was not measured."""
    values = {}
    for dimension in (VBENCH_I2V | VBENCH_QUALITY).keys() & results.keys():
        by_clip = {Path(entry["video_path"]).stem: float(entry["video_results"]) for entry in results[dimension][-1]}
        scale = 100 if dimension == "imaging_quality" else 1
        values[dimension] = np.array([by_clip.get(f"{name}-0", np.nan) for name in names]) / scale
    return values


def with_scores(values: Arrays) -> Arrays:
    """Add `i2v`, `quality` and `total`, whose means over the clips are VBench's scores.

    Where no prompt names a camera move, `camera_motion` is left out of the weights. The official script counts it as 0.
    """

    def weighted(dimensions: Mapping[str, tuple[float, float, float]]) -> np.ndarray:
        terms, weights = [], []
        for name in dimensions.keys() & values.keys():
            low, high, weight = dimensions[name]
            measured = ~np.isnan(values[name])
            terms.append(np.where(measured, (values[name] - low) / (high - low), 0) / measured.mean())
            weights.append(weight)
        return np.average(terms, axis=0, weights=weights)

    i2v, quality = weighted(VBENCH_I2V), weighted(VBENCH_QUALITY)
    return values | {"i2v": i2v, "quality": quality, "total": (i2v + quality) / 2}


def _call(command: Sequence[str], takes: Mapping[str, Take], dimensions: Sequence[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        videos, images, out = (Path(folder, name) for name in ("videos", "images", "out"))
        for subfolder in (videos, images, out):
            subfolder.mkdir()
        for name, take in takes.items():
            assert take.image is not None
            (videos / f"{name}-0.mp4").symlink_to(ordinary_clip(take.clip).resolve())
            write_png(images / f"{name}.png", read_image(take.image))
        places = ["--videos_path", videos, "--custom_image_folder", images, "--output_path", out]
        arguments = [*command, "--mode", "custom_input", *map(str, places), "--dimension", *dimensions]
        try:
            done = subprocess.run(arguments, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise UserError(f"{command[0]} cannot be started ({error.strerror})") from error
        files = list(out.glob("*_eval_results.json"))
        if done.returncode or not files:
            last_words = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-12:])
            raise UserError(f"it ended with status {done.returncode} and no results:\n{last_words}")
        results = read_json(files[0])
    if missing := [name for name in dimensions if len(results.get(name, [[]])[-1]) != len(takes)]:
        raise UserError(f"its results lack some clips for {', '.join(missing)}")
    return results
