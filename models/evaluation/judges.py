"""Held-out judges: plug-ins that score only the evaluation's clips, so that nothing trains on them."""

from collections.abc import Mapping, Sequence

from anialign.config.settings import JudgePlugin
from anialign.errors import UserError
from anialign.models.devices import Device
from anialign.models.rewards.composite import check_names
from anialign.models.rewards.plugin import PluginReward


def held_out_judges(
    settings: Mapping[str, JudgePlugin], trained_on: Sequence[PluginReward], device: Device = None
) -> list[PluginReward]:
    """Load the judges, and refuse one that is among the reward's plug-ins."""
    judges = [
        PluginReward(name, judge.use, 0, device, caches=True, options=judge.options, section="evaluate.judges")
        for name, judge in settings.items()
    ]
    check_names(judges)
    for judge in judges:
        for plugin in trained_on:
            if judge.name == plugin.name:
                raise UserError(f"{judge.place}: the reward has a plug-in of that name. Name the judge otherwise.")
            if judge.scores_as(plugin):
                raise UserError(
                    f"{judge.place} is the reward's plug-in {plugin.name} over again, so it is not held out of "
                    "training. Remove it: the gate already watches the reward's plug-ins."
                )
    return judges
