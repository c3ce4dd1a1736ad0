"""These functions track each character of a start image through a clip, patch by patch."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.picture import Patches, flat, lab

COLOURS_A_SIDE = 4
# How alike two patches are, at least, to count as the same part of a character.
SAME_PART = 0.5


def describe_characters(patches: Patches, labels: np.ndarray) -> Arrays:
    """Return the features and colours of the characters' patches."""
    colours = _colour_windows(patches, margin=0)[labels > 0]
    return {
        "labels": labels,
        "part_owner": labels[labels > 0],
        "part_tokens": patches.tokens[labels > 0],
        "part_colours": colours,
        # A patch with drawing in it says more than a flat one at the mask's edge.
        "part_weights": np.clip(np.linalg.norm(colours.std(axis=1), axis=-1), 2, 15),
    }


def follow_characters(image: Arrays, frames: Sequence[Patches], cast: Sequence[Sequence[Arrays]]) -> Arrays:
    """Return traces, as [frame, character], of how well each character is kept.

    `cast` holds reference pictures, by character. One who is recognised there may look like any of those pictures.
    """
    masks = np.zeros((len(frames), *frames[0].attention.shape), np.uint8)
    found = []
    for number in np.unique(image["part_owner"]):
        parts = _parts_of(image, number)
        views = [parts, *_views_of(parts, cast)]
        found.append([max((_match(view, frame) for view in views), key=lambda m: m["likeness"]) for frame in frames])
        for mask, match in zip(masks, found[-1], strict=True):
            mask.flat[match["patches"]] = number
    traces = {
        f"character_{name}": np.array([[match[name] for match in character] for character in found]).swapaxes(0, 1)
        for name in ("likeness", "weakest", "colour", "shift")
    }
    return traces | {"character_masks": masks}


def cutouts(picture: np.ndarray, labels: np.ndarray, count: int) -> list[np.ndarray]:
    """Return a picture of each character alone on grey. An absent character's is all grey."""
    fine = cv2.resize(labels, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    pieces = []
    for number in range(1, count + 1):
        left, top, width, height = cv2.boundingRect((fine == number).astype(np.uint8))
        alone = np.where((fine == number)[..., None], picture, np.uint8(128))
        pieces.append(alone[top : top + height, left : left + width] if width else alone)
    return pieces


def _parts_of(picture: Arrays, number: int) -> Arrays:
    return {name: picture[f"part_{name}"][picture["part_owner"] == number] for name in ("tokens", "colours", "weights")}


def _views_of(character: Arrays, cast: Sequence[Sequence[Arrays]]) -> list[Arrays]:
    def resemblance(views: list[Arrays]) -> float:
        return max((float((character["tokens"] @ view["tokens"].T).max(axis=1).mean()) for view in views), default=0)

    # A reference picture shows one character, who is the first found in it.
    members = [[_parts_of(picture, 1) for picture in pictures] for pictures in cast]
    closest = max(members, key=resemblance, default=[])
    return closest if resemblance(closest) > SAME_PART else []


def _match(parts: Arrays, frame: Patches) -> Arrays:
    """Match each part with the frame's most similar patch, and return how alike they are."""
    similarity = parts["tokens"] @ flat(frame.tokens).T
    match, best, shares = similarity.argmax(axis=1), similarity.max(axis=1), parts["weights"] / parts["weights"].sum()
    # Each colour of a part looks for itself around the match, which forgives a match that is half a patch off.
    around = flat(_colour_windows(frame, margin=COLOURS_A_SIDE // 2))[match]
    colour = np.array([cdist(*pair).min(axis=1).mean() for pair in zip(parts["colours"], around, strict=True)])
    return {
        "likeness": best @ shares,
        "weakest": np.sort(best)[: max(len(best) // 4, 1)].mean(),
        "colour": colour @ shares,
        "shift": shares @ (flat(frame.tokens)[match] - parts["tokens"]),
        "patches": match[best > SAME_PART],
    }


def _colour_windows(patches: Patches, margin: int) -> np.ndarray:
    """Return Lab colours sampled in and around each patch, as [row, column, sample, 3]."""
    rows, columns = patches.attention.shape
    small = cv2.resize(patches.pixels, (columns * COLOURS_A_SIDE, rows * COLOURS_A_SIDE), interpolation=cv2.INTER_AREA)
    padded = np.pad(lab(small), ((margin, margin), (margin, margin), (0, 0)), "edge")
    side = COLOURS_A_SIDE + 2 * margin
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side, 3))[::COLOURS_A_SIDE, ::COLOURS_A_SIDE]
    return windows.reshape(rows, columns, -1, 3)
