"""Motion is acting: a figure's own movement, in a picture that otherwise stays rigid."""

import numpy as np

from anialign.models.rewards.anime.acting import acting_trace, acts, drawn_anew
from anialign.models.rewards.anime.features.evidence import Evidence, Observation
from anialign.models.rewards.anime.heads.default import default_score

# Acting and camera speeds, in frame sides an interval, below which a difference hardly shows.
SLIGHT_ACTING, SLIGHT_CAMERA = 0.1, 0.001
# The share of what is redrawn that passes for camera movement.
CAMERA_LEAK = 0.03
# Frame sides from one drawing to the next.
SLIGHT_TRAVEL = 0.003


def features(observation: Observation) -> Evidence:
    clip, purpose = observation.clip, _purpose(observation)
    acting = purpose * acting_trace(clip)
    # On a log scale, a little acting counts in a quiet shot, and acting throughout beats one burst.
    liveliness = np.log1p(acting / SLIGHT_ACTING)
    return Evidence(
        cues={"amount": acting.mean(), "purpose": purpose, "acting": liveliness.mean(), **rigidity_cues(observation)},
        embedding=observation.embedding,
        timeline=(clip["interval_time"], {"acting": liveliness, **_false_motion(observation)}),
        gate=acts(clip),
    )


def real_motion(observation: Observation) -> float:
    """Return the default head's score, for the dimensions that ask whether anything really happens."""
    evidence = features(observation)
    return float(evidence.gate * default_score("motion", evidence.cues))


def rigidity_cues(observation: Observation) -> dict[str, float]:
    # A camera that follows one action is good staging. One that never rests is false motion.
    traces = _false_motion(observation).items()
    return {name: float(np.median(trace) if "camera" in name else trace.mean()) for name, trace in traces}


def _false_motion(observation: Observation) -> dict[str, np.ndarray]:
    """Return, for each interval, the cues that false motion lowers."""
    clip, camera = observation.clip, observation.clip["interval_camera"]
    lurch = np.abs(np.diff(camera, axis=0, prepend=camera[1:2] if len(camera) > 1 else camera)).mean(axis=1)
    # A large figure's movement leaks into the camera's, and hides it from a viewer too.
    slight = SLIGHT_CAMERA + CAMERA_LEAK * drawn_anew(clip)
    travel = np.abs(camera).mean(axis=1)
    is_asked_for = bool(observation.prompt and observation.prompt["names_camera"])
    return {
        "warp": -np.log1p(clip["interval_warp"] / 0.2),
        "strain": -clip["interval_strain"],
        "camera_lurch": -np.log1p(lurch / slight),
        "camera_travel": -np.log1p(travel / slight) * (not is_asked_for),
    }


def _purpose(observation: Observation) -> float:
    """Return 1 for steady movement, and less for shuffled or shaking frames, which travel far and get nowhere."""
    reversal, travel = observation.clip["drawing_reversal"], observation.clip["drawing_travel"]
    # A mouth goes back and forth too, but hardly travels.
    return 1 - float(reversal.sum() / ((travel + SLIGHT_TRAVEL).sum() + 1e-9)) ** 2
