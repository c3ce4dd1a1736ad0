"""The default heads, as `python -m anialign.demo.default_heads` wrote them."""

from typing import NamedTuple


class DefaultHead(NamedTuple):
    intercept: float
    weights: dict[str, float]
    typical: float


DEFAULT_HEADS = {
    "smoothness": DefaultHead(
        intercept=1.362,
        weights={
            "roughness": 0.290,
            "pulse": 0.000,
            "flicker": 0.407,
            "boil": 0.336,
            "reversal": 0.431,
        },
        typical=0.663,
    ),
    "motion": DefaultHead(
        intercept=-1.537,
        weights={
            "acting": 1.562,
            "purpose": 0.581,
            "warp": 0.278,
            "strain": 0.236,
            "camera_lurch": 0.191,
            "camera_travel": 0.197,
        },
        typical=0.514,
    ),
    "appeal": DefaultHead(
        intercept=-4.627,
        weights={
            "aesthetic": 32.952,
            "sharpness": 5.887,
            "cleanness": 2.287,
        },
        typical=0.519,
    ),
    "text_consistency": DefaultHead(
        intercept=-1.766,
        weights={
            "agreement": 0.819,
            "motion": 2.454,
        },
        typical=0.512,
    ),
    "image_consistency": DefaultHead(
        intercept=-0.131,
        weights={
            "scene": 6.091,
            "colour": 1.325,
        },
        typical=0.672,
    ),
    "character_consistency": DefaultHead(
        intercept=-1.142,
        weights={
            "shape": 4.003,
            "colour": 2.604,
        },
        typical=0.624,
    ),
}
