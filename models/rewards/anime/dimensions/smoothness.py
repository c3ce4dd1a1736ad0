"""A smooth clip has no flicker, boil or jitter between neighbouring drawings. A hold is fine; a frozen clip is not."""

import numpy as np

from anialign.models.rewards.anime.acting import changes
from anialign.models.rewards.anime.dimensions.motion import rigidity_cues
from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# The amount of each fault that is plain to see, in its own unit.
PLAIN = {"pulse": 2.5, "flicker": 8.0, "boil": 5.0, "reversal": 0.008}
# Frame sides per drawing.
FAST = 0.02


def features(observation: Observation) -> Evidence:
    return Evidence(
        cues=coherence(observation) | rigidity_cues(observation),
        embedding=observation.embedding,
        timeline=(observation.clip["drawing_time"], _fault_cues(_faults(observation))),
        gate=(1 + changes(observation.clip)) / 2,
    )


def coherence(observation: Observation) -> dict[str, float]:
    """Return the cues that say how well each drawing follows from the one before."""
    traces = _faults(observation)
    counted = _without_impact_frames(traces.sum(axis=0))
    means = np.vstack([traces, observation.clip["drawing_mismatch"]]) @ counted / max(counted.sum(), 1)
    steps = np.linalg.norm(np.diff(observation.clip["summary"], axis=0), axis=1)
    return {
        **{name: float(value) for name, value in _fault_cues(means[:-1]).items()},
        "mismatch": -np.log1p(means[-1]),
        "mean_step": -steps.mean(),
        "largest_step": -steps.max(),
    }


def _faults(observation: Observation) -> np.ndarray:
    traces = np.array([observation.clip[f"drawing_{name}"] / plain for name, plain in PLAIN.items()])
    # The further things move between drawings, the more of these the flow's own errors cause. Not so the pulse.
    traces[1:] /= 1 + observation.clip["drawing_travel"] / FAST
    return traces


def _fault_cues(faults: np.ndarray) -> dict[str, np.ndarray]:
    return {"roughness": -np.sqrt(faults.sum(axis=0)), **dict(zip(PLAIN, -np.log1p(10 * faults), strict=True))}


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
