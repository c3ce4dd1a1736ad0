"""Stage: give every candidate its reward and its optical flow."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from anialign import workspace
from anialign.files import file_digest, write_json
from anialign.formats import read_manifest
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.settings import Settings
from anialign.shares import Share
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    manifest = read_manifest(workspace.CANDIDATES, "candidates")
    with tracked("score", settings):
        score_groups(manifest["groups"], workspace.CANDIDATES, RewardModel.from_folder(workspace.REWARD))
        write_json(workspace.SCORES, {"groups": manifest["groups"], "empty_because": manifest["empty_because"]})
        if rewards := [candidate["reward"] for group in manifest["groups"] for candidate in group["candidates"]]:
            log_figures({"mean_reward": fmean(rewards)})


def share(settings: Settings, own: Share) -> None:
    groups = own.of(read_manifest(workspace.CANDIDATES, "candidates")["groups"])
    score_groups(groups, workspace.CANDIDATES, RewardModel.from_folder(workspace.REWARD))


def score_groups(groups: Sequence[dict[str, Any]], folder: Path, reward: RewardModel) -> None:
    """Adds the scores to each candidate."""

    def score(group: dict[str, Any]) -> None:
        for candidate in group["candidates"]:
            clip = folder / candidate["clip"]
            candidate |= reward.judge(clip, group["prompt"], folder / candidate["image"]).scores
            candidate |= {"flow": mean_flow(clip, folder / candidate["image"]), "content": file_digest(clip)}

    side_by_side(score, groups, "scoring groups")
