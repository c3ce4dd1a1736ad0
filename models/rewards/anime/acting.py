"""A clip's acting is how much its figures move over a rigid background, provided that some of them is drawn anew.

These functions take the traces of `features.movement`. Sizes are sides of areas, in frame sides.
"""

import numpy as np

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.movement import INTERVAL

# This is about a blink in a second. Less is what a codec's noise can leave.
LEAST_ACTING = 0.002
# With this much drawn anew, most of a figure's movement counts. A walk travels, and only its legs are new.
PROOF = 0.004
# A large figure bends the flow around it, so only a picture less rigid than this is marked down.
RIGID_ENOUGH = 0.6
# Flow is never exact. So this share of false motion's change seems redrawn, and this share of a moving frame.
LEAK, STRAY = 0.02, 2e-4
# What bending counts beside redrawing, and the share of a slide's area that is left over along its edge.
BENDING, SLIDE_FRINGE = 0.02, 0.1


def acting_trace(traces: Arrays) -> np.ndarray:
    """Return the acting in each interval."""
    proven = -np.expm1(-np.square(drawn_anew(traces) / PROOF))
    return proven * min(rigidity(traces) / RIGID_ENOUGH, 1) * _uncut(traces) * np.sqrt(traces["interval_change"])


def rigidity(traces: Arrays) -> float:
    return 1 - float(traces["interval_warp"].mean())


def acts(traces: Arrays) -> float:
    """Return 0 for a clip that is frozen, or only slides or warps, and 1 once anything in it is drawn anew."""
    return float(-np.expm1(-np.square(drawn_anew(traces) / LEAST_ACTING)))


def changes(traces: Arrays) -> float:
    """Return 0 for a frozen clip, whatever grain or camera move lies over it, and 1 once anything else changes."""
    # Shares of the frame that seem to change when nothing does. A camera move is never cancelled exactly.
    noise_floor = 5e-5 + 1e-3 * _panning(traces).mean()
    return float(-np.expm1(-((traces["interval_change"].mean() / noise_floor) ** 4)))


def drawn_anew(traces: Arrays) -> float:
    """Return how much is redrawn in an interval, on average, less what false motion leaves behind."""
    uncut = _uncut(traces)
    redrawn, change, slid, warp = (uncut * traces[f"interval_{name}"] for name in ("redrawn", "change", "slid", "warp"))
    share = redrawn.sum() / (change.sum() + 1e-9)
    stray = STRAY * (0.1 + _panning(traces) + warp) + LEAK / 4 * change
    anew = np.maximum(redrawn - stray, 0) * (share**2 / (share**2 + LEAK**2)) ** 2
    # A slow lean or a squash cannot be told from a warp, except that the background holds still.
    bent = np.maximum(change - slid - SLIDE_FRINGE * slid - 10 * stray, 0) * (1 - warp) ** 4
    return float(np.sqrt(anew + BENDING * bent).mean())


def _uncut(traces: Arrays) -> np.ndarray:
    after_start = traces["cut_time"][:, None] - traces["interval_time"]
    return ((after_start > 1e-3) & (after_start <= INTERVAL + 1e-3)).sum(axis=0) == 0


def _panning(traces: Arrays) -> np.ndarray:
    return np.minimum(np.abs(traces["interval_camera"]).mean(axis=1) / 0.003, 1)
