"""Chooses and encodes the pictures that a judge or a reward server is shown."""

import io
from base64 import b64encode

import numpy as np
from PIL import Image


def spaced_frames(frames: np.ndarray, most: int | None) -> np.ndarray:
    """Return at most so many frames, evenly spaced from the first to the last."""
    return frames[np.linspace(0, len(frames) - 1, min(most or len(frames), len(frames))).round().astype(int)]


def base64_png(pixels: np.ndarray, size: int) -> str:
    """Return the picture with a longer side of at most `size`. JPEG's artefacts would be judged as the clip's own."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((size, size), Image.Resampling.LANCZOS)
    image.save(file, "PNG", compress_level=3)
    return b64encode(file.getvalue()).decode()
