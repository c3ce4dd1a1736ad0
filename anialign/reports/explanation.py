"""`anialign score --html` shows each dimension over time, the worst frames and the character masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from anialign.config.dimensions import DIMENSIONS
from anialign.data.listing import Listed
from anialign.io.images import read_image
from anialign.io.progress import track
from anialign.io.video import without_bars
from anialign.models.rewards.anime.acting import acts
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.footage import scaled_to_area
from anialign.models.rewards.anime.heads.default import default_score
from anialign.models.rewards.anime.model import AnimeJudgement, AnimeReward
from anialign.reports.pages import picture_uri, render

THUMBNAIL_SIDE = 150
TINTS = np.array([(0, 0, 0), (255, 64, 64), (64, 160, 255), (64, 220, 96), (255, 200, 0), (200, 96, 255)])
# Pictures are inside the page. Past this many clips, the best and the worst half of it are explained.
MOST_EXPLAINED = 100


def explanation_page(
    model: AnimeReward, ranked: Sequence[tuple[Listed, Mapping[str, float]]], errors: Sequence[str]
) -> str:
    """Return the page as HTML. `ranked` has each clip with its scores, so judging them again only reads the cache."""
    half = MOST_EXPLAINED // 2
    shown = ranked if len(ranked) <= MOST_EXPLAINED else [*ranked[:half], *ranked[-half:]]
    clips = [
        _explain(clip, model.judge(clip.clip, clip.prompt, clip.image), scores)
        for clip, scores in track(shown, "explaining")
    ]
    return render(
        "scores.html", clips=clips, errors=errors, ratings=model.ratings if model.heads else "none", total=len(ranked)
    )


def _explain(scored: Listed, judgement: AnimeJudgement, scores: Mapping[str, float]) -> dict[str, Any]:
    observation, (video, box) = judgement.observation, without_bars(scored.clip, scored.image)

    def frame_at(seconds: float) -> np.ndarray:
        return next(video.frames([min(round(seconds * video.fps), len(video) - 1)]))

    dimensions: dict[str, Any] = {}
    for name in DIMENSIONS:
        evidence = FEATURES_OF[name](observation)
        if evidence is None or not len(evidence.timeline[0]):
            dimensions[name] = None
            continue
        times, varying = evidence.timeline
        values = evidence.gate * default_score(name, evidence.cues | varying) * np.ones(len(times))
        points = " ".join(
            f"{100 * t * video.fps / len(video):.1f},{40 * (1 - v):.1f}" for t, v in zip(times, values, strict=True)
        )
        worst = float(times[values.argmin()])
        dimensions[name] = {"points": points, "worst_time": worst, "worst_frame": _thumbnail(frame_at(worst))}

    dimensions |= {name: None for name in scores if name not in (*DIMENSIONS, "reward")}
    masks = []
    if scored.image and observation.image and "character_masks" in observation.clip:
        masks.append(("start image", _thumbnail(read_image(scored.image)[box], observation.image["labels"])))
        keys = list(zip(observation.clip["key_time"], observation.clip["character_masks"], strict=True))
        every = max(len(keys) // 4, 1)
        masks += [(f"{time:.1f} s", _thumbnail(frame_at(time), labels)) for time, labels in keys[every - 1 :: every]]
    return {
        "name": scored.name,
        "prompt": scored.prompt,
        "scores": {name: None if np.isnan(score) else score for name, score in scores.items()},
        "notes": judgement.notes,
        "frozen": acts(observation.clip) < 0.5,
        "dimensions": dimensions,
        "masks": masks,
    }


def _thumbnail(picture: np.ndarray, labels: np.ndarray | None = None) -> str:
    small = scaled_to_area(picture, THUMBNAIL_SIDE)
    if labels is not None:
        fine = cv2.resize(labels, small.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        small = (0.6 * small + 0.4 * TINTS[fine]).astype(np.uint8)
    return picture_uri(small)
