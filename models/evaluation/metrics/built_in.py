"""Measures after VBench-I2V's definitions, on stand-in networks that the reward does not use."""

from functools import cached_property
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

import cv2
import numpy as np

from anialign.io.cache import Arrays, cached, folder_digest
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.images import fitted, read_image
from anialign.io.video import READER_DIGEST, clip_digest, without_bars
from anialign.models.devices import Device, resolve_device
from anialign.models.evaluation.metrics import optical_flow
from anialign.models.evaluation.metrics.acting import measure_acting
from anialign.models.evaluation.metrics.optical_flow import flow_between, shrunk
from anialign.models.hub import model_folder

# The first frames of a longer clip stand for it, so that memory stays bounded.
MOST_FRAMES = 480


def with_image(image: np.ndarray, frames: np.ndarray) -> float:
    """Return how consistent the frames are with the start image, given the unit vectors of both."""
    neighbours = _neighbour_cosines(frames)
    return float(0.4 * max((frames @ image).max(), 0) + 0.3 * neighbours.mean() + 0.3 * neighbours.min())


def over_time(frames: np.ndarray) -> float:
    return float((_neighbour_cosines(frames) + np.maximum(frames[1:] @ frames[0], 0)).mean() / 2)


def steadiness(frames: list[np.ndarray]) -> float:
    return 1 - float(np.mean([cv2.absdiff(*pair).mean() for pair in pairwise(frames)])) / 255


def interpolation(frames: list[np.ndarray]) -> float:
    """Return how well the odd frames follow from the even ones, from 0 to 1."""
    errors = []
    for before, middle, after in zip(frames[::2], frames[1::2], frames[2::2], strict=False):
        half = flow_between(before, after) / 2
        grid = np.indices(middle.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
        sides = [
            cv2.remap(frame, grid + sign * half, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for frame, sign in ((before, -1), (after, 1))
        ]
        errors.append(np.abs(np.mean(sides, axis=0) - middle).mean())
    return 1 - float(np.mean(errors)) / 255 if errors else np.nan


def is_moving(frames: list[np.ndarray], fps: float) -> bool:
    kept = frames[:: max(round(fps / 8), 1)]
    lengths = [np.linalg.norm(flow_between(*pair), axis=-1).ravel() for pair in pairwise(kept)]
    fastest = [np.sort(speeds)[-max(len(speeds) // 20, 1) :].mean() for speeds in lengths]
    return sum(speed > 6 * min(frames[0].shape[:2]) / 256 for speed in fastest) >= max(round(len(kept) / 4), 1)


class BuiltIn:
    def __init__(self, network: str, device: Device = None) -> None:
        self.network, self.device, self._loading = network, device, Lock()

    @property
    def networks(self) -> dict[str, str]:
        """The name of the network or the method behind each measure."""
        embedded = (f"{part}_{kind}" for part in ("subject", "background") for kind in ("with_image", "over_time"))
        by_flow = dict.fromkeys(("interpolation", "dynamic_degree", "flow"), "Farnebäck flow")
        by_flow |= dict.fromkeys(("acting", "rigidity"), "DIS flow, as in the reward")
        by_pixels = dict.fromkeys(("steadiness", "diversity", "variety"), "pixels")
        return dict.fromkeys([*embedded, "subject_with_last_image"], self.network) | by_flow | by_pixels

    def __call__(self, clip: Path, image: Path | None, last_image: Path | None = None) -> dict[str, float]:
        key = digest(self._key, [file and clip_digest(file) for file in (clip, image, last_image)])
        values = cached("measures", key, lambda: self._measure(clip, image, last_image))
        return {name: float(value) for name, value in values.items()} | measure_acting(clip, image)

    def _measure(self, clip: Path, image: Path | None, last_image: Path | None) -> Arrays:
        video, box = without_bars(clip, image)
        frames = [shrunk(frame) for frame in video.frames(range(min(len(video), MOST_FRAMES)))]
        values = {
            "interpolation": interpolation(frames),
            "steadiness": steadiness(frames),
            "dynamic_degree": float(is_moving(frames, video.fps)),
            # For each second, since generators differ in frame rate.
            "flow": optical_flow.flow_in(frames) * video.fps,
        }
        with self._loading:
            embed = self._embed
        start = embed([shrunk(read_image(image)[box])]) if image else {}
        for part, vectors in embed(frames).items():
            values[f"{part}_over_time"] = over_time(vectors)
            values[f"{part}_with_image"] = with_image(start[part][0], vectors) if start else np.nan
        if last_image:
            ends = next(video.frames([len(video) - 1])), fitted(read_image(last_image), video.width, video.height)
            reached, wanted = embed(list(map(shrunk, ends)))["subject"]
            values["subject_with_last_image"] = max(reached @ wanted, 0)
        return {name: np.array(value) for name, value in values.items()}

    @cached_property
    def _embed(self) -> Any:
        from anialign.models.evaluation.metrics.frame_network import FrameNetwork

        return FrameNetwork(self.network, resolve_device(self.device))

    @cached_property
    def _key(self) -> str:
        sources = Path(__file__), Path(__file__).with_stem("frame_network"), Path(optical_flow.__file__)
        weights = folder_digest(model_folder(self.network), [".safetensors"])
        return digest(code_digest(sources), READER_DIGEST, weights)


def _neighbour_cosines(frames: np.ndarray) -> np.ndarray:
    return np.maximum((frames[1:] * frames[:-1]).sum(axis=1), 0)
