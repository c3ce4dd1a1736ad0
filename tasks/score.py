"""Stage: give every candidate its reward and its optical flow."""

from statistics import fmean
from typing import Any

from anialign import workspace
from anialign.files import file_digest, write_json
from anialign.formats import read_manifest
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    folder = workspace.CANDIDATES
    manifest = read_manifest(folder, "candidates")
    with tracked("score", settings):
        reward = RewardModel.from_folder(workspace.REWARD)

        def score(group: dict[str, Any]) -> None:
            for candidate in group["candidates"]:
                clip = folder / candidate["clip"]
                candidate |= reward.judge(clip, group["prompt"], folder / candidate["image"]).scores
                candidate |= {"flow": mean_flow(clip), "content": file_digest(clip)}

        side_by_side(score, manifest["groups"], "scoring groups")
        write_json(workspace.SCORES, {"groups": manifest["groups"], "empty_because": manifest["empty_because"]})
        if rewards := [candidate["reward"] for group in manifest["groups"] for candidate in group["candidates"]]:
            log_figures({"mean_reward": fmean(rewards)})
