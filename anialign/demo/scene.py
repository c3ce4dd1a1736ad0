"""A scene is what a drawn clip shows: a character, a place and an action, all fixed by one number."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

SIZE = 64
FRAMES = 9
FPS = 8
GROUND = 58

Colour = tuple[int, int, int]

HAIR: dict[str, Colour] = {
    "red": (222, 58, 52),
    "blue": (56, 96, 222),
    "blond": (250, 208, 70),
    "pink": (250, 130, 190),
    "brown": (128, 76, 44),
    "purple": (142, 72, 200),
}
SHIRTS: list[Colour] = [(250, 250, 250), (240, 84, 60), (40, 130, 235), (255, 186, 40), (230, 70, 160)]
# Sky and ground.
PLACES: dict[str, tuple[Colour, Colour]] = {
    "meadow": ((168, 216, 246), (128, 196, 104)),
    "beach": ((140, 206, 236), (238, 218, 160)),
    "town": ((246, 196, 158), (164, 156, 166)),
    "snow": ((182, 192, 228), (236, 240, 248)),
    "night": ((84, 92, 150), (82, 126, 124)),
}
HAIRCUTS = {"spiky": "boy", "bob": "girl", "tails": "girl"}


@dataclass(frozen=True)
class Pose:
    """A pose is a body's departure from standing still, in pixels and radians."""

    forward: float = 0
    lift: float = 0
    crouch: float = 0
    lean: float = 0
    stride: float = 0
    arms: float = 0


def _walk(direction: int) -> Callable[[float, float], Pose]:
    return lambda time, effort: Pose(
        forward=16 * direction * effort * time, stride=3 * effort * math.sin(math.pi * time) ** 2
    )


def _jump(time: float, effort: float) -> Pose:
    height = effort * math.sin(0.75 * math.pi * time)
    return Pose(lift=12 * height, arms=1.2 * height)


# Each maps time (0 to 1) and effort (1 is the whole action) to a pose.
ACTIONS: dict[str, Callable[[float, float], Pose]] = {
    "walks left": _walk(-1),
    "walks right": _walk(1),
    "jumps up": _jump,
    "crouches down": lambda time, effort: Pose(crouch=11 * effort * time, arms=0.7 * effort * time),
    "leans and waves": lambda time, effort: Pose(lean=9 * effort * time, arms=1.9 * effort * time),
}


@dataclass(frozen=True)
class Scene:
    hair: str
    haircut: str
    shirt: Colour
    x: int
    place: str
    horizon: int
    landmark_x: int
    sun_x: int
    action: str

    @classmethod
    def numbered(cls, number: int) -> Scene:
        choose = random.Random(number).choice
        return cls(
            hair=choose(list(HAIR)),
            haircut=choose(list(HAIRCUTS)),
            shirt=choose(SHIRTS),
            x=choose([28, 32, 36]),
            place=choose(list(PLACES)),
            horizon=choose([40, 44, 48]),
            landmark_x=choose([6, 10, 54, 58]),
            sun_x=choose([8, 20, 44, 56]),
            action=choose(list(ACTIONS)),
        )

    @property
    def prompt(self) -> str:
        return f"a {HAIRCUTS[self.haircut]} with {self.hair} hair {self.action}"
