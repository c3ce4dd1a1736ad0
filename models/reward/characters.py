"""Finds the characters in a start image, and follows each through a clip patch by patch."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import logsumexp, softmax

from anialign.cache import Arrays
from anialign.models.reward.picture import lab

MOST_CHARACTERS = 5
# Log odds of "a character" against "scenery" that a region's surest patches must reach.
SURE = 1.5
COLOURS_A_SIDE = 4


@dataclass(frozen=True)
class Patches:
    """One picture through the patch network."""

    pixels: np.ndarray
    summary: np.ndarray
    tokens: np.ndarray
    """[row, column, feature]"""
    attention: np.ndarray
    """[row, column]: where the network looks to sum the picture up."""


def likeness_to_grid(patches: Patches, grid: int) -> np.ndarray:
    """Logits, [patch, cell of another network's square grid], that are high where both show the same thing."""
    own = _centred(patches.tokens)
    rows, columns = (_resampling(length, grid) for length in own.shape[:2])
    cells = _centred(np.einsum("ar,bc,rcf->abf", rows, columns, own, optimize=True))
    return (_flat(own) @ _flat(cells).T / 0.1).astype(np.float32)


def find_characters(patches: Patches, regions: np.ndarray, characters: np.ndarray, scenery: np.ndarray) -> np.ndarray:
    """Labels each patch 0 for scenery, or with its character's number.

    `regions` holds an image-text embedding of the thing that each patch is part of. Characters who touch count as one.
    """
    own = _flat(_centred(patches.tokens))
    smoothing = softmax(own @ own.T / 0.15, axis=1)
    odds = smoothing @ (logsumexp(100 * regions @ characters.T, axis=1) - logsumexp(100 * regions @ scenery.T, axis=1))
    # Empty patches borrow the picture's meaning, so the odds alone would spread a character over a plain backdrop.
    salience = _standardised(odds) + 0.7 * _standardised(
        smoothing @ smoothing @ np.log(patches.attention.ravel() + 1e-9)
    )
    levels = cv2.normalize(salience, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(patches.attention.shape)
    odds = odds.reshape(levels.shape)
    mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1] & (odds > -1)
    count, parts = cv2.connectedComponents(mask, connectivity=4)
    found = [parts == number for number in range(1, count)]
    found = sorted((part for part in found if part.sum() >= 3 and np.sort(odds[part])[-3:].mean() > SURE), key=np.sum)
    labels = np.zeros(levels.shape, np.uint8)
    for number, part in enumerate(found[::-1][:MOST_CHARACTERS], 1):
        if part.sum() >= found[-1].sum() / 5:
            labels[part] = number
    return labels


def describe_characters(patches: Patches, labels: np.ndarray) -> Arrays:
    """The features and colours of the characters' patches."""
    colours = _colour_windows(patches, margin=0)[labels > 0]
    return {
        "labels": labels,
        "part_owner": labels[labels > 0],
        "part_tokens": patches.tokens[labels > 0],
        "part_colours": colours,
        # A patch with drawing in it says more than a flat one at the mask's edge.
        "part_weights": np.clip(np.linalg.norm(colours.std(axis=1), axis=-1), 2, 15),
    }


def follow_characters(reference: Arrays, frames: list[Patches]) -> Arrays:
    """Matches each part of each character with the most alike patch of each frame. Traces are [frame, character]."""
    tokens, owners, weights = reference["part_tokens"], reference["part_owner"], reference["part_weights"]
    shares = (owners[:, None] == np.unique(owners)) * weights[:, None]
    shares /= shares.sum(axis=0)
    traces: dict[str, list[np.ndarray]] = {name: [] for name in ("likeness", "weakest", "colour", "shift", "masks")}
    for frame in frames:
        similarity = tokens @ _flat(frame.tokens).T
        match, best = similarity.argmax(axis=1), similarity.max(axis=1)
        # Each colour of a part looks for itself around the match, which forgives a match that is half a patch off.
        around = _flat(_colour_windows(frame, margin=COLOURS_A_SIDE // 2))[match]
        colour = np.linalg.norm(reference["part_colours"][:, :, None] - around[:, None], axis=-1).min(axis=2)
        mask = np.zeros(frame.attention.size, np.uint8)
        mask[match[best > 0.5]] = owners[best > 0.5]
        traces["likeness"].append(best @ shares)
        traces["weakest"].append(np.array([_worst_quarter(best[owners == owner]) for owner in np.unique(owners)]))
        traces["colour"].append(colour.mean(axis=1) @ shares)
        traces["shift"].append(shares.mean(axis=1) @ (_flat(frame.tokens)[match] - tokens))
        traces["masks"].append(mask.reshape(frame.attention.shape))
    return {f"character_{name}": np.stack(trace) for name, trace in traces.items()}


def _worst_quarter(values: np.ndarray) -> float:
    return float(np.sort(values)[: max(len(values) // 4, 1)].mean())


def _colour_windows(patches: Patches, margin: int) -> np.ndarray:
    """Lab colours sampled in and around each patch, as [row, column, sample, 3]."""
    rows, columns = patches.attention.shape
    small = cv2.resize(patches.pixels, (columns * COLOURS_A_SIDE, rows * COLOURS_A_SIDE), interpolation=cv2.INTER_AREA)
    padded = np.pad(lab(small), ((margin, margin), (margin, margin), (0, 0)), "edge")
    side = COLOURS_A_SIDE + 2 * margin
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side, 3))[::COLOURS_A_SIDE, ::COLOURS_A_SIDE]
    return windows.reshape(rows, columns, -1, 3)


def _resampling(length: int, target: int) -> np.ndarray:
    return cv2.resize(np.eye(length, dtype=np.float32), (length, target), interpolation=cv2.INTER_AREA)


def _flat(grid: np.ndarray) -> np.ndarray:
    return grid.reshape(-1, *grid.shape[2:])


def _centred(tokens: np.ndarray) -> np.ndarray:
    centred = tokens - tokens.mean(axis=(0, 1))
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-6)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
