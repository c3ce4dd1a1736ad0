"""Character detection labels a picture's patch grid: 0 for scenery, then 1, 2 and so on for the characters."""

import cv2
import numpy as np
from scipy.special import logsumexp, softmax

from anialign.models.rewards.anime.features.picture import Patches, flat

MOST_CHARACTERS = 5
# Log odds of "a character" against "scenery" that a region's surest patches must reach.
SURE, POSSIBLE = 1.5, -1.5
EMPTY_COST = 4


def likeness_to_grid(patches: Patches, grid: int) -> np.ndarray:
    """Return logits, [patch, cell of another network's square grid], that are high where both show the same thing."""
    tokens = _centred(patches.tokens)
    rows, columns = (_resampling(length, grid) for length in tokens.shape[:2])
    cells = _centred(np.einsum("ar,bc,rcf->abf", rows, columns, tokens, optimize=True))
    return (flat(tokens) @ flat(cells).T / 0.1).astype(np.float32)


def find_characters(patches: Patches, regions: np.ndarray, characters: np.ndarray, scenery: np.ndarray) -> np.ndarray:
    """Return the label of each patch, found without a detector by comparing patches with embedded phrases.

    `regions` holds an image-text embedding of the thing that each patch is part of. Characters who touch count as one.
    """
    tokens = flat(_centred(patches.tokens))
    smoothing = softmax(tokens @ tokens.T / 0.15, axis=1)
    odds = smoothing @ (logsumexp(100 * regions @ characters.T, axis=1) - logsumexp(100 * regions @ scenery.T, axis=1))
    # Empty patches borrow the picture's meaning, so the odds alone would spread a character over a plain backdrop.
    odds -= EMPTY_COST * smoothing @ _emptiness(patches).ravel()
    attention = smoothing @ smoothing @ np.log(patches.attention.ravel() + 1e-9)
    # What also lies along the top and the sides is seldom a character.
    edge = np.ones(patches.attention.shape)
    edge[1:, 1:-1] = 0
    salience = 0.7 * _standardised(odds) + _standardised(attention) - 0.6 * _standardised(smoothing @ edge.ravel())
    levels = cv2.normalize(salience, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(patches.attention.shape)
    odds = odds.reshape(levels.shape)
    mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1] & (odds > min(odds.max() - 2, -1.5))
    count, parts = cv2.connectedComponents(mask, connectivity=4)
    found = sorted((part for number in range(1, count) if (part := parts == number).sum() >= 3), key=np.sum)
    sureness = [np.sort(odds[part])[-3:].mean() for part in found]
    # A small or odd figure, or one that fills the frame, is never sure. The likeliest region then stands alone.
    least = min(SURE, max([POSSIBLE, *sureness]))
    found = [part for part, sure in zip(found, sureness, strict=True) if sure >= least]
    labels = np.zeros(levels.shape, np.uint8)
    for number, part in enumerate(found[::-1][:MOST_CHARACTERS], 1):
        if part.sum() >= found[-1].sum() / 5:
            labels[part] = number
    return labels


def boxes_around(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the left, top, right and bottom of each character in a picture of this shape."""
    fine = cv2.resize(labels, shape[1::-1], interpolation=cv2.INTER_NEAREST)
    rectangles = [cv2.boundingRect((fine == number).astype(np.uint8)) for number in range(1, labels.max() + 1)]
    return np.array([(left, top, left + width, top + height) for left, top, width, height in rectangles], float)


def box_masks(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = np.indices(shape[:2])
    left, top, right, bottom = boxes.reshape(-1, 4).T[..., None, None]
    return (left <= columns) & (columns < right) & (top <= rows) & (rows < bottom)


def labels_from(masks: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """Return the label of each patch, which is that of the first mask that covers enough of it."""
    labels = np.zeros(grid, np.uint8)
    for mask in masks:
        cover = cv2.resize(mask.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)
        labels[(cover > 0.4 * cover.max()) & (labels == 0)] = labels.max() + 1
    return labels


def _emptiness(patches: Patches) -> np.ndarray:
    """Return 1 for each patch of one flat colour, and 0 for one with drawing in it."""
    rows, columns = patches.attention.shape
    spread = patches.pixels.reshape(rows, -1, columns, patches.pixels.shape[1] // columns, 3).std(axis=(1, 3))
    return np.clip(1 - spread.max(axis=-1) / 6, 0, 1)


def _resampling(length: int, target: int) -> np.ndarray:
    return cv2.resize(np.eye(length, dtype=np.float32), (length, target), interpolation=cv2.INTER_AREA)


def _centred(tokens: np.ndarray) -> np.ndarray:
    centred = tokens - tokens.mean(axis=(0, 1))
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-6)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
