"""A picture as the patch network sees it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Patches:
    """One picture through the patch network."""

    pixels: np.ndarray
    summary: np.ndarray
    tokens: np.ndarray
    """[row, column, feature]"""
    attention: np.ndarray
    """[row, column]: where the network looks to sum the picture up."""


def flat(grid: np.ndarray) -> np.ndarray:
    return grid.reshape(-1, *grid.shape[2:])
