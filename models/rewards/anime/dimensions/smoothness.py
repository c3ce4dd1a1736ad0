"""A smooth clip has no flicker, boil or jitter between neighbouring drawings. A hold is fine; a frozen clip is not."""

import numpy as np

from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# How much of each fault would halve the measure on its own.
HALVING = {"pulse": 2.5, "flicker": 8.0, "boil": 5.0, "reversal": 0.008}
# Frame sides per drawing.
FAST = 0.02


def features(observation: Observation) -> Evidence:
    traces = np.array([observation.clip[f"drawing_{name}"] / halving for name, halving in HALVING.items()])
    # The further things move between drawings, the more of these the flow's own errors cause. Not so the pulse.
    traces[1:] /= 1 + observation.clip["drawing_travel"] / FAST
    counted = _without_impact_frames(traces.sum(axis=0))
    *faults, mismatch = np.vstack([traces, observation.clip["drawing_mismatch"]]) @ counted / max(counted.sum(), 1)
    steps = np.linalg.norm(np.diff(observation.clip["summary"], axis=0), axis=1)
    return Evidence(
        measure=float(1 / (1 + sum(faults))),
        cues=[
            -np.sqrt(sum(faults)),
            *-np.log1p(10 * np.array(faults)),
            -np.log1p(mismatch),
            -steps.mean(),
            -steps.max(),
        ],
        embedding=observation.embedding,
        timeline=(observation.clip["drawing_time"], 1 / (1 + traces.sum(axis=0))),
        gate=(1 + observation.alive) / 2,
    )


def _without_impact_frames(roughness: np.ndarray) -> np.ndarray:
    """Return a mask of the drawings that count.

    The worst in every hundred is excused, since an impact frame or a smear is drawn on purpose.
    """
    counted = np.ones(len(roughness), bool)
    for _ in range(1 + len(roughness) // 100 if len(roughness) > 4 else 0):
        worst = int(np.where(counted, roughness, -1).argmax())
        # It upsets its neighbours too.
        counted[max(worst - 1, 0) : worst + 2] = False
    return counted
