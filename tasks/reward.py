"""Stage: bundle the six heads into one reward, and report what stands behind each."""

from anialign import workspace
from anialign.dimensions import DIMENSIONS
from anialign.files import read_json, write_json, written_whole
from anialign.models.reward.head import Head
from anialign.models.reward.model import RewardModel
from anialign.models.reward.presets import Backbones
from anialign.progress import say
from anialign.settings import Settings


def run(settings: Settings) -> None:
    results = {name: read_json(workspace.HEADS / name / "results.json") for name in DIMENSIONS}
    trained = [name for name in DIMENSIONS if results[name]["basis"] == "ratings"]
    ratings = "none" if not trained else "simulated" if settings.ratings.simulated else "people"
    features = read_json(workspace.FEATURES / "backbones.json")
    model = RewardModel(
        Backbones(**features["backbones"]),
        {name: Head.load(workspace.HEADS / name / "head.safetensors") for name in trained},
        settings.reward.weights.model_dump(),
        ratings,
        features["weight_digests"],
    )
    with written_whole(workspace.REWARD) as folder:
        model.save(folder)
    write_json(workspace.REWARD_REPORT, {"ratings": ratings, "dimensions": results})
    for name, result in results.items():
        basis = f"training-free measure ({result['why']})" if result["why"] else f"ratings ({ratings})"
        agreement = "" if result["spearman"] is None else f"; held-out Spearman {result['spearman']:.2f}"
        say(f"{name}: {basis}{agreement}")
