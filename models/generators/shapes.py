"""The sizes and lengths that a generator can take, and the aspect buckets among them."""

import math
from dataclasses import dataclass

from anialign.errors import UserError

RATIOS = (1, 4 / 3, 3 / 2, 16 / 9)
Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class Limits:
    """The sizes and frame counts that a model takes. Each range holds every value that is allowed."""

    short_side: range
    long_side: range
    frames: range
    only_size: Size | None = None

    @classmethod
    def fixed(cls, width: int, height: int, frames: int) -> Limits:
        return cls(range(0), range(0), range(frames, frames + 1), (width, height))

    @classmethod
    def up_to(cls, multiple: int, longest: int, frame_step: int, most_frames: int) -> Limits:
        sides = range(multiple, longest + 1, multiple)
        return cls(sides, sides, range(frame_step + 1, most_frames + 1, frame_step))

    def check(self, size: Size, frames: int, model: str) -> None:
        if (nearest := self.nearest_size(size)) != size:
            raise UserError(
                f"{model} cannot take {size[0]}×{size[1]} pixels. The nearest size that it can is "
                f"--set generator.width={nearest[0]} --set generator.height={nearest[1]}."
            )
        if frames not in self.frames:
            raise UserError(
                f"{model} cannot take {frames} frames. The nearest count that it can is "
                f"--set generator.frames={_nearest(self.frames, frames)}."
            )

    def bucket(self, image: Size, usual: Size) -> Size:
        """Return the size whose shape is closest to the image's, among a few with about the usual size's area."""
        if self.only_size:
            return self.only_size
        shapes = [(max(usual), min(usual))]
        for ratio in RATIOS:
            if abs(ratio * min(usual) / max(usual) - 1) > 0.05:
                short = _nearest(self.short_side, math.sqrt(math.prod(usual) / ratio))
                shapes.append((_nearest(self.long_side, short * ratio), short))
        shapes += [(short, long) for long, short in shapes]
        return min(shapes, key=lambda shape: abs(math.log(shape[0] / shape[1] * image[1] / image[0])))

    def nearest_size(self, size: Size) -> Size:
        if self.only_size:
            return self.only_size
        short, long = _nearest(self.short_side, min(size)), _nearest(self.long_side, max(size))
        return (long, short) if size[0] >= size[1] else (short, long)


def _nearest(allowed: range, wanted: float) -> int:
    return min(allowed, key=lambda value: abs(value - wanted))
