"""These functions draw one frame.

Shapes are filled on a finer grid in integers, so every machine gives the same bytes.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from anialign.demo.scene import GROUND, HAIR, PLACES, SIZE, Colour, Pose, Scene

FINE = 4
INK: Colour = (36, 28, 48)
SKIN: Colour = (255, 222, 192)
NAVY: Colour = (58, 62, 112)
WHITE: Colour = (255, 255, 255)

Point = tuple[float, float]


class Cel:
    """A cel is a transparent sheet to paint outlined shapes on, in frame pixels."""

    def __init__(self) -> None:
        self.rgba = np.zeros((SIZE * FINE, SIZE * FINE, 4), np.uint8)

    def shape(self, points: Sequence[Point], colour: Colour, outline: bool = True) -> None:
        corners = [np.rint(np.array(points) * FINE).astype(np.int32)]
        if outline:
            cv2.polylines(self.rgba, corners, True, (*INK, 255), 2 * FINE + 1)
        cv2.fillPoly(self.rgba, corners, (*colour, 255))

    def oval(self, x: float, y: float, width: float, height: float, colour: Colour, outline: bool = True) -> None:
        turns = [step * math.pi / 10 for step in range(20)]
        self.shape([(x + width * math.cos(a), y + height * math.sin(a)) for a in turns], colour, outline)

    def box(self, left: float, top: float, right: float, bottom: float, colour: Colour) -> None:
        self.shape([(left, top), (right, top), (right, bottom), (left, bottom)], colour, outline=False)

    def limb(self, start: Point, end: Point, colour: Colour) -> None:
        a, b = ((round(x * FINE), round(y * FINE)) for x, y in (start, end))
        cv2.line(self.rgba, a, b, (*INK, 255), 5 * FINE)
        cv2.line(self.rgba, a, b, (*colour, 255), 3 * FINE)

    def pixels(self) -> np.ndarray:
        """Return the sheet as RGBA at frame size, with the colours premultiplied by alpha."""
        return cv2.resize(self.rgba, (SIZE, SIZE), interpolation=cv2.INTER_AREA)


def joints(scene: Scene, pose: Pose) -> dict[str, Point]:
    x, floor = scene.x + pose.forward, GROUND - pose.lift
    neck_x, neck_y = x + 0.5 * pose.lean, floor - 21 + pose.crouch
    points = {
        "hip": (x, floor - 9 + 0.55 * pose.crouch),
        "neck": (neck_x, neck_y),
        "head": (x + pose.lean, neck_y - 10 + 0.15 * pose.lean),
    }
    for name, side in (("left", -1), ("right", 1)):
        # Leaning, the character waves with the arm that the head leaves room for.
        angle = 0.45 + (0 if pose.lean and side > 0 else pose.arms)
        points[f"{name} hand"] = (neck_x + side * (5 + 10 * math.sin(angle)), neck_y + 2 + 10 * math.cos(angle))
        points[f"{name} foot"] = (x + side * (3 + pose.stride + 0.4 * pose.crouch), floor - 1)
    return points


def character(scene: Scene, pose: Pose, hair: Colour | None = None, shirt: Colour | None = None) -> Cel:
    hair, shirt = hair or HAIR[scene.hair], shirt or scene.shirt
    cel, at = Cel(), joints(scene, pose)
    (hip_x, hip_y), (neck_x, neck_y) = at["hip"], at["neck"]
    for name, side in (("left", -1), ("right", 1)):
        cel.limb((hip_x + 3 * side, hip_y), at[f"{name} foot"], NAVY)
        cel.limb((neck_x + 5 * side, neck_y + 2), at[f"{name} hand"], SKIN)
    hem = 5.5 if scene.haircut == "spiky" else 7.5
    cel.shape([(neck_x - 5, neck_y), (neck_x + 5, neck_y), (hip_x + hem, hip_y), (hip_x - hem, hip_y)], shirt)
    _head(cel, *at["head"], scene.haircut, hair)
    return cel


def _head(cel: Cel, x: float, y: float, haircut: str, hair: Colour) -> None:
    def around(points: Sequence[Point]) -> list[Point]:
        return [(x + dx, y + dy) for dx, dy in points]

    if haircut == "tails":
        for side in (-1, 1):
            cel.oval(x + 12 * side, y + 1, 3, 7, hair)
    if haircut == "bob":
        cel.shape(around([(-11, -3), (11, -3), (12, 9), (-12, 9)]), hair)
    if haircut == "spiky":
        spikes = [(-10, 0), (-13, -8), (-7, -8), (-7, -13), (-2, -10), (2, -14), (5, -9), (11, -11), (9, -5), (12, -2)]
        cel.shape(around(spikes), hair)
    cel.oval(x, y - 1.5, 10.5, 9.5, hair)
    cel.oval(x, y + 2.5, 8.5, 7, SKIN, outline=False)
    cel.shape(around([(-9, -6), (9, -6), (8, -1), (4, -3), (0, -1), (-4, -3), (-8, -1)]), hair, outline=False)
    for side in (-1, 1):
        cel.oval(x + 4 * side, y + 2.5, 1.6, 2.5, INK, outline=False)
    cel.oval(x, y + 7, 1.7, 0.8, (206, 72, 84), outline=False)


def backdrop(scene: Scene) -> np.ndarray:
    sky, ground = PLACES[scene.place]
    cel, x, y = Cel(), scene.landmark_x, scene.horizon
    cel.box(0, 0, SIZE, SIZE, sky)
    cel.oval(scene.sun_x, 7, 4.5, 4.5, (255, 244, 190), outline=False)
    if scene.place == "beach":
        cel.box(0, y - 8, SIZE, y, (70, 150, 210))
        cel.shape([(x - 4, y - 7), (x + 4, y - 7), (x, y - 17)], WHITE, outline=False)
    elif scene.place in ("town", "night"):
        cel.box(x - 7, y - 22, x + 7, y, (150, 120, 146))
        cel.box(x - 3, y - 18, x + 3, y - 12, (255, 236, 160))
    elif scene.place == "snow":
        cel.shape([(x - 9, y), (x + 9, y), (x, y - 24)], (84, 140, 132), outline=False)
    else:
        cel.box(x - 2, y - 12, x + 2, y, (140, 104, 76))
        cel.oval(x, y - 16, 8, 8, (76, 160, 92), outline=False)
    cel.box(0, y, SIZE, SIZE, ground)
    return cel.pixels()[..., :3]


def over(figure: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return premultiplied RGBA pixels laid over an RGB background."""
    behind = background.astype(np.uint16) * (255 - figure[..., 3:]) // 255
    return np.minimum(figure[..., :3] + behind, 255).astype(np.uint8)


def start_image(scene: Scene) -> np.ndarray:
    return over(character(scene, Pose()).pixels(), backdrop(scene))
