"""How much a clip acts. No ratings and no network enter it, so no training can bend it."""

from pathlib import Path

import numpy as np

from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.video import READER_DIGEST, clip_digest, without_bars
from anialign.models.rewards.anime import acting
from anialign.models.rewards.anime.features import cuts, footage, movement

CODE = code_digest(map(Path, (acting.__file__, cuts.__file__, footage.__file__, movement.__file__, __file__)))


def measure_acting(clip: Path, image: Path | None = None) -> dict[str, float]:
    """Return a clip's `acting`, in frame sides, and its `rigidity` from 0 to 1."""

    def measure() -> Arrays:
        traces = movement.trace_movement(footage.read_footage(without_bars(clip, image)[0], footage.FLOW_SIDE, 1))
        # Far below any acting, but it tells a clip that only slides or warps from a frozen one.
        stirring = acting.LEAST_ACTING / 4 * max(acting.changes(traces), 1 - acting.rigidity(traces))
        amount = np.maximum(acting.acting_trace(traces).mean(), stirring)
        return {"acting": amount, "rigidity": np.array(acting.rigidity(traces))}

    key = digest(CODE, READER_DIGEST, clip_digest(clip), image and clip_digest(image))
    return {name: float(value) for name, value in cached("acting", key, measure).items()}


def acting_of(clip: Path, image: Path | None = None) -> float:
    return measure_acting(clip, image)["acting"]
