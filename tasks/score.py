"""Stage: give every candidate its reward and its amount of acting."""

from statistics import fmean

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import write_json
from anialign.models.rewards.composite import total
from anialign.models.sampling.candidates import Candidates, score_groups
from anialign.models.work_queue import Shard, WorkQueue
from anialign.tasks.runtime.inputs import read_reward
from anialign.tasks.runtime.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    candidates = Candidates.read(workspace.CANDIDATES)
    with tracked("score", settings):
        groups = score_groups(candidates.groups, workspace.CANDIDATES, read_reward())
        listed = [group.to_json() for group in groups]
        write_json(workspace.SCORES, {"groups": listed, "empty_because": candidates.empty_because})
        if rewards := [total(candidate.scores) for group in groups for candidate in group.candidates]:
            log_figures({"mean_reward": fmean(rewards)})


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    score_groups(shard.of(Candidates.read(workspace.CANDIDATES).groups), workspace.CANDIDATES, read_reward(), queue)
