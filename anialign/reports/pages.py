"""A page is one file that works offline, with its plots and small copies of its media. Users' text is escaped."""

import base64
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from anialign.io.video import Video, clip_files, write_video
from anialign.models.evaluation.statistics import Interval
from anialign.reports.summary import interval_text

LONGEST_SIDE, MOST_FRAMES = 384, 240
# Below this, a copy would lose more than it saves.
SMALL_ENOUGH_BYTES = 40_000


def render(template: str, also_from: Path | None = None, **values: Any) -> str:
    loader = FileSystemLoader([Path(__file__).parent / "templates", *filter(None, [also_from])])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(interval=interval_text, figure=_figure)
    return environment.get_template(template).render(**values)


def _figure(value: float | None, style: str = ".2f") -> str:
    return "–" if value is None else format(value, style)


def line_chart(lines: Mapping[str, Sequence[tuple[float, float]]], across: str) -> dict[str, Any]:
    """Return a chart's lines as points in a box of 100 by 100, with y downwards."""
    points = np.array([point for line in lines.values() for point in line], float)
    low, high = points.min(axis=0), points.max(axis=0)
    low[0] = min(low[0], 0)
    span = np.maximum(high - low, 1e-9)
    placed = {
        name: [(100 * x, 100 * (1 - y)) for x, y in (np.array(line) - low) / span] for name, line in lines.items()
    }
    return {"lines": placed, "low": low[1], "high": high[1], "last": high[0], "across": across}


def interval_bars(gains: Mapping[str, Interval], tolerance: float | None) -> dict[str, Any]:
    """Return the intervals as positions from -1 to 1, with no change at 0. Each measure is scaled separately."""
    bars = {
        name: [gain["mean"], *(gain["mean"] if end is None else end for end in (gain["low"], gain["high"]))]
        for name, gain in gains.items()
    }
    reach = 1.1 * max(tolerance or 0, 1e-6, *(abs(value) for bar in bars.values() for value in bar))
    return {
        "bars": {name: [value / reach for value in bar] for name, bar in bars.items()},
        "limit": tolerance and -tolerance / reach,
    }


def picture_uri(picture: np.ndarray) -> str:
    return _uri("image/jpeg", cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes())


def picture_preview(picture: np.ndarray) -> str:
    return picture_uri(_smaller(picture))


def clip_preview(path: Path) -> dict[str, Any]:
    video = Video(path)
    count = min(len(video), MOST_FRAMES)
    frames = np.stack([_smaller(frame) for frame in video.frames(range(count))])
    is_small = sum(file.stat().st_size for file in clip_files(path)) <= SMALL_ENOUGH_BYTES
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "clip.mp4")
        write_video(copy, frames, video.fps, crf=12 if is_small else 27, preset="veryfast")
        return {"uri": _uri("video/mp4", copy.read_bytes()), "fps": video.fps, "frames": count}


def _smaller(picture: np.ndarray) -> np.ndarray:
    scale = min(LONGEST_SIDE / max(picture.shape), 1)
    size = [max(round(side * scale / 2), 1) * 2 for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
