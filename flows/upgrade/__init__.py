"""Migrates what an earlier release has stored, and says which costly work new code will repeat.

Every step can be repeated, and `dvc.yaml` is rewritten last. So an interrupted upgrade is finished by the next.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from ruamel.yaml import YAML

from anialign import workspace
from anialign.config.params import read_settings, write_settings
from anialign.errors import UserError
from anialign.flows.layout import allow_links_to_cache
from anialign.flows.upgrade.adapters import adopt_adapters, adopt_checkpoints
from anialign.flows.upgrade.graph import FORMAT, graph_format, upgrade_graph
from anialign.flows.upgrade.registered import upgrade_registered_models
from anialign.flows.upgrade.sampling import changed_sampling
from anialign.io.progress import say
from anialign.models.algorithms import SLOTS
from anialign.tasks.code import code_hashes
from anialign.tasks.runtime.outputs import restore_store
from anialign.workspace.locking import exclusive_run
from anialign.workspace.processes import OWNER

SHARED_REGISTRY = (
    "The registry is a server, so its models are left as they are. When all who load them have this release, "
    "run `anialign upgrade`. Until then, earlier versions of anime-generator load only with the earlier release."
)
STEERED = (
    "Training now finds its own β, learning rate and steps where those are empty, so a run will train again. To keep "
    "the earlier values, copy them from `tuning` in an adapter's adapter.json into `finetune` in params.yaml."
)


def upgrade_everything() -> None:
    """Do what `anialign upgrade` does, which includes the models in a team's registry."""
    if not workspace.is_workspace():
        return say(f"{upgrade_registered_models()} registered versions are upgraded.")
    with exclusive_run():
        upgraded = upgrade_workspace(shared_registry=True)
        if not upgraded and (versions := upgrade_registered_models()):
            say(f"{versions} registered versions are upgraded.")
        elif not upgraded:
            say("There is nothing to upgrade.")
        restore_store()
        return _warn_of_repeated_work()


def upgrade_under_dvc() -> None:
    """Do for a bare `dvc repro` what `anialign run` does before its stages."""
    if OWNER not in os.environ:
        with exclusive_run():
            upgrade_workspace()
            _warn_of_repeated_work()


def upgrade_workspace(tell: Callable[[str], None] = say, shared_registry: bool = False) -> bool:
    """Migrate the workspace, whose lock the caller holds, and return whether it was an earlier release's."""
    is_current = graph_format() == FORMAT
    # Also in a current one, since `dvc pull` can bring an earlier release's adapters at any time.
    adopt_adapters()
    if is_current:
        return False
    if "MLFLOW_TRACKING_URI" in os.environ and not shared_registry:
        tell(SHARED_REGISTRY)
    elif versions := upgrade_registered_models():
        tell(f"{versions} registered versions are upgraded.")
    settings = read_settings(workspace.PARAMS)
    if resuming := adopt_checkpoints(settings):
        tell(f"An interrupted training keeps its finetune.{', '.join(resuming)}, which are now in {workspace.PARAMS}.")
    elif _was_trained("gapo") and None in (settings.finetune.beta, settings.finetune.learning_rate):
        tell(STEERED)
    for warning in changed_sampling(settings):
        tell(warning)
    # It could only be true, and now asks for a second training beside that of another algorithm.
    write_settings(workspace.PARAMS, settings.changed({"objectives": {"gapo": False}, "finetune": resuming}))
    allow_links_to_cache()
    upgrade_graph()
    tell(
        f"The workspace is upgraded: {workspace.GRAPH} and {workspace.PARAMS} have this release's stages and settings."
    )
    if settings.reward.backbones == "small" and settings.generator.model != "cel-tiny":
        tell(
            "reward.backbones is `small`, which suits only tiny generators. Empty it in params.yaml to get `standard`."
        )
    return True


def repeated_work(hashes: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each kind of GPU work that was done with other code than that of these hashes."""
    stages = YAML(typ="safe").load(workspace.LOCK)["stages"] if workspace.LOCK.exists() else {}

    def changed(stage: str, name: str) -> bool:
        recorded = stages.get(stage, {}).get("params", {}).get(workspace.CODE_HASHES.name)
        return recorded is not None and recorded.get(name, "") != hashes[name]

    if changed("generate", "sampling"):
        yield "The code that samples has changed, so a run will sample every clip again, and train on them again."
    for slot in SLOTS:
        if hashes[f"training_{slot}"] and changed(f"finetune@{slot}", f"training_{slot}") and _was_trained(slot):
            yield f"The code that trains has changed, so a run will train the {slot} adapter again."
    if changed("features", "extraction"):
        yield (
            "The code that measures clips has changed, so a run will score the rated clips and the candidates again. "
            "If the scores differ, it will also train and evaluate again. That takes no new candidates."
        )


def _was_trained(slot: str) -> bool:
    return (workspace.ADAPTERS / slot / "history.json").exists()


def _warn_of_repeated_work() -> None:
    # Settings that no run could start with are left for a run to refuse.
    with suppress(UserError):
        for warning in repeated_work(code_hashes(read_settings(workspace.PARAMS))):
            say(warning)
