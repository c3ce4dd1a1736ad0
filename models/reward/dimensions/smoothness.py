"""Smoothness: no flicker, boil or jitter between neighbouring drawings. A hold is fine; a frozen clip is not."""

import numpy as np

from anialign.models.reward.evidence import Evidence, Observation

# How much of each fault would halve the measure on its own.
HALVING = {"flicker": 3.0, "boil": 3.0, "reversal": 0.008}


def weigh(seen: Observation) -> Evidence:
    faults = {name: _typical(seen.clip[f"drawing_{name}"]) for name in (*HALVING, "mismatch")}
    summaries = seen.clip["summary"]
    steps = np.linalg.norm(np.diff(summaries, axis=0), axis=1)
    roughness = sum(faults[name] / halving for name, halving in HALVING.items())
    return Evidence(
        measure=1 / (1 + roughness),
        cues=[
            *(-np.log1p(10 * faults[name] / halving) for name, halving in HALVING.items()),
            -np.log1p(faults["mismatch"]),
            -steps.mean(),
            -steps.max(),
        ],
        embedding=np.concatenate(
            [np.abs(np.diff(summaries, axis=0)).mean(axis=0), seen.clip["image_text"].mean(axis=0)]
        ),
        gate=seen.alive,
    )


def _typical(trace: np.ndarray) -> float:
    """The mean, with the few highest values cut down: an impact frame or a smear is drawn on purpose."""
    if len(trace) < 4:
        return float(trace.mean()) if len(trace) else 0
    return float(np.minimum(trace, np.sort(trace)[-2 - len(trace) // 20]).mean())
