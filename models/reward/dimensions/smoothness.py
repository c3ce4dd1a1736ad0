"""Smoothness: no flicker, boil or jitter between neighbouring drawings. A hold is fine; a frozen clip is not."""

import numpy as np

from anialign.models.reward.evidence import Evidence, Observation

# How much of each fault would halve the measure on its own.
HALVING = {"pulse": 2.5, "flicker": 8.0, "boil": 5.0, "reversal": 0.008}
# Frame sides per drawing.
FAST = 0.02


def weigh(seen: Observation) -> Evidence:
    traces = np.array([seen.clip[f"drawing_{name}"] / halving for name, halving in HALVING.items()])
    # The further things move between drawings, the more of these the flow's own errors cause. Not so the pulse.
    traces[1:] /= 1 + seen.clip["drawing_travel"] / FAST
    faults = np.array([_typical(trace) for trace in traces])
    steps = np.linalg.norm(np.diff(seen.clip["summary"], axis=0), axis=1)
    return Evidence(
        measure=float(1 / (1 + faults.sum())),
        cues=[
            -np.sqrt(faults.sum()),
            *-np.log1p(10 * faults),
            -np.log1p(_typical(seen.clip["drawing_mismatch"])),
            -steps.mean(),
            -steps.max(),
        ],
        embedding=seen.look,
        timeline=(seen.clip["drawing_time"], 1 / (1 + traces.sum(axis=0))),
        gate=(1 + 2 * seen.alive) / 3,
    )


def _typical(trace: np.ndarray) -> float:
    """The mean, with the highest values cut down: an impact frame or a smear is drawn on purpose."""
    # Each upsets its own value and both its neighbours'.
    excused = min(3 * (1 + len(trace) // 100), len(trace) // 2)
    return float(np.minimum(trace, np.sort(trace)[-1 - excused]).mean()) if len(trace) else 0
