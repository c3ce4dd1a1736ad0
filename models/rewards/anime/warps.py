"""A warp is false motion: it moves a picture's pixels about, and draws nothing new.

Each function takes a random generator and returns a field. A field takes each pixel's place, in frame sides from the
middle, and the time in seconds, and returns how far the pixel is displaced. At time 0 it displaces nothing.
"""

from collections.abc import Callable

import numpy as np

Field = Callable[[np.ndarray, float], np.ndarray]
"""Places and displacements are complex numbers, x + iy."""
Warp = Callable[[np.random.Generator], Field]


def _swing(rng: np.random.Generator) -> Callable[[float], float]:
    hertz = rng.uniform(0.4, 1.6)
    return lambda time: np.sin(2 * np.pi * hertz * time)


def _heading(rng: np.random.Generator) -> complex:
    return np.exp(2j * np.pi * rng.random())


def _spot(rng: np.random.Generator) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function that gives places from a point near the middle, and a weight that fades away from it."""
    centre, radius = 0.15 * rng.random() * _heading(rng), rng.uniform(0.15, 0.35)
    return lambda place: (place - centre, np.exp(-np.square(np.abs(place - centre) / radius)))


def ripple(rng: np.random.Generator) -> Field:
    wavelength, hertz, turn = rng.uniform(0.15, 0.6), rng.uniform(0.4, 2), _heading(rng)
    depth = rng.uniform(0.004, 0.006 + 0.025 * wavelength)

    def field(place: np.ndarray, time: float) -> np.ndarray:
        phase = 2 * np.pi * (place / turn / wavelength + (1 + 1j) * hertz * time)
        return min(4 * time, 1) * depth * turn * (np.sin(phase.imag) + 1j * np.sin(phase.real))

    return field


def melt(rng: np.random.Generator) -> Field:
    """Return a field that lets the picture sag, some parts faster than others."""
    waves = [(rng.uniform(4, 22) * _heading(rng), rng.uniform(0, 7), 1j + 0.5 * _heading(rng)) for _ in range(5)]
    speed = rng.uniform(0.003, 0.01)
    return lambda place, time: (
        speed * time * np.sum([push * np.sin((place * wave).real + phase) for wave, phase, push in waves], axis=0)
    )


def breathing_zoom(rng: np.random.Generator) -> Field:
    depth, swing = rng.uniform(0.02, 0.08), _swing(rng)
    return lambda place, time: -depth * swing(time / 2) ** 2 * place


def sway(rng: np.random.Generator) -> Field:
    reach, swing = rng.uniform(0.01, 0.05) * _heading(rng), _swing(rng)
    return lambda place, time: reach * swing(time) + 0 * place


def camera_drift(rng: np.random.Generator) -> Field:
    pan, zoom = rng.uniform(0.01, 0.04) * _heading(rng), rng.uniform(0.02, 0.05)
    return lambda place, time: (pan - zoom * place) * time / (1 + zoom * time)


def swirl(rng: np.random.Generator) -> Field:
    angle, spot, swing = rng.uniform(0.1, 0.35), _spot(rng), _swing(rng)

    def field(place: np.ndarray, time: float) -> np.ndarray:
        offset, weight = spot(place)
        return offset * (np.exp(1j * angle * weight * swing(time)) - 1)

    return field


def bulge(rng: np.random.Generator) -> Field:
    depth, spot, swing = rng.uniform(0.08, 0.25), _spot(rng), _swing(rng)
    return lambda place, time: -depth * swing(time) * np.multiply(*spot(place))


def jelly(rng: np.random.Generator) -> Field:
    """Return a field that bends the picture from side to side, more towards its top."""
    reach, swing = rng.uniform(0.015, 0.05), _swing(rng)
    return lambda place, time: reach * swing(time) * np.square(0.5 - place.imag) + 0j


def rocking(rng: np.random.Generator) -> Field:
    angle, swing = rng.uniform(0.015, 0.06), _swing(rng)
    return lambda place, time: place * (np.exp(1j * angle * swing(time)) - 1)


def displacement(field: Field, shape: tuple[int, ...], time: float) -> np.ndarray:
    """Return a field in pixels, as [row, column, 2], on a grid that is coarser than a frame of this shape."""
    side = np.sqrt(shape[0] * shape[1])
    rows, columns = ((np.arange(96) - 47.5) / 96 * length / side for length in shape[:2])
    moved = side * field(columns + 1j * rows[:, None], time)
    return np.dstack([moved.real, moved.imag])
