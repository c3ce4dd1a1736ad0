"""`anialign score --html` plays each clip beside its scores over time, their causes, and the character masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anialign.config.dimensions import DIMENSIONS
from anialign.data.listing import Listed
from anialign.io.images import read_image
from anialign.io.progress import track
from anialign.io.video import Reel, Video, without_bars
from anialign.models.rewards.anime.acting import acts
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.heads.default import default_score
from anialign.models.rewards.anime.model import AnimeReward
from anialign.reports.causes import cause
from anialign.reports.gallery import KEY_FRAMES
from anialign.reports.glossary import MEANINGS
from anialign.reports.pages import render
from anialign.reports.previews import Previews, picture_uri

MASK_SIDE, KEY_FRAMES_SHOWN = 480, 3
# One for each character. They are painted into the pictures, so they do not follow the theme.
OUTLINES = ((255, 64, 160), (0, 200, 255), (255, 210, 0), (60, 230, 100), (170, 110, 255))
# Pictures are inside the page. Past this many clips, the best and the worst half of it are explained.
MOST_EXPLAINED = 100


def explanation_page(
    model: AnimeReward, ranked: Sequence[tuple[Listed, Mapping[str, float]]], errors: Sequence[str], folder: Path
) -> str:
    """Return the page as HTML. `ranked` has each clip with its scores, so judging them again only reads the cache."""
    half, previews = MOST_EXPLAINED // 2, Previews(folder)
    places = list(enumerate(ranked, 1))
    shown = places if len(places) <= MOST_EXPLAINED else [*places[:half], *places[-half:]]
    return render(
        "scores.html",
        clips=[{"place": place, **_explain(model, *scored, previews)} for place, scored in track(shown, "explaining")],
        errors=errors,
        ratings=model.ratings if model.heads else "none",
        total=len(ranked),
        meanings=MEANINGS,
    )


def _explain(model: AnimeReward, listed: Listed, scores: Mapping[str, float], previews: Previews) -> dict[str, Any]:
    judgement = model.judge(listed.clip, listed.prompt, listed.image)
    observation, (video, box) = judgement.observation, without_bars(listed.clip, listed.image)
    masks, characters = {}, 0
    if listed.image and observation.image and "character_masks" in observation.clip:
        masks["characters, start image"] = _outlined(read_image(listed.image)[box], observation.image["labels"])
        characters = int(observation.image["labels"].max())
        keys = list(zip(observation.clip["key_time"], observation.clip["character_masks"], strict=True))
        for place in np.unique(np.linspace(0, len(keys) - 1, KEY_FRAMES_SHOWN + 1).round().astype(int)[1:]):
            frame = _frame_at(video, keys[place][0])
            masks[f"frame {frame + 1}"] = _outlined(next(video.frames([frame])), keys[place][1])
    pictures = {caption: path for key, caption in KEY_FRAMES.items() if (path := getattr(listed, key))}
    curves = {name: _curve(name, observation, video) for name in DIMENSIONS}
    return {
        "name": listed.name,
        "prompt": listed.prompt,
        "path": listed.clip,
        "pictures": pictures,
        "previews": previews.of([listed.clip], list(pictures.values())),
        "scores": {name: None if np.isnan(score) else score for name, score in scores.items()},
        "notes": judgement.notes,
        "frozen": acts(observation.clip) < 0.5,
        "curves": {name: curve for name, curve in curves.items() if curve},
        "masks": masks,
        "legend": OUTLINES[:characters],
    }


def _curve(dimension: str, observation: Observation, video: Video | Reel) -> dict[str, Any] | None:
    """Return the default head's score by frame, with its worst frame and the cause."""
    evidence = FEATURES_OF[dimension](observation)
    if evidence is None or not len(evidence.timeline[0]):
        return None
    times, varying = evidence.timeline
    values = evidence.gate * default_score(dimension, evidence.cues | varying) * np.ones(len(times))
    points = [(_frame_at(video, time), float(value)) for time, value in zip(times, values, strict=True)]
    worst = int(values.argmin())
    cues = evidence.cues | {name: float(trace[worst]) for name, trace in varying.items()}
    sentence = cause(dimension, cues, evidence.gate, points[worst][0], len(points))
    return {"points": points, "worst": points[worst], "cause": sentence}


def _frame_at(video: Video | Reel, seconds: float) -> int:
    return min(round(float(seconds) * video.fps), len(video) - 1)


def _outlined(picture: np.ndarray, labels: np.ndarray) -> str:
    """Return a picture with each character outlined in its colour, and the scenery dimmed."""
    size = [round(length * MASK_SIDE / max(picture.shape)) for length in picture.shape[1::-1]]
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    fine = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    small[fine == 0] //= 2
    for number, colour in enumerate(OUTLINES, 1):
        contours = cv2.findContours((fine == number).astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(small, contours, -1, colour, 4)
    return picture_uri(small)
