"""Going on from one round of alignment to the next."""

import shutil

from anialign import workspace
from anialign.config.params import read_settings, write_settings
from anialign.flows.outcome import registered_versions
from anialign.io.files import atomic_write, read_json
from anialign.io.formats import read_manifest
from anialign.io.progress import say
from anialign.models.algorithms import slot_of
from anialign.models.generators.spec import adapter_content
from anialign.workspace.registry import GENERATOR_NAME


def begin_next_round(last: int) -> bool:
    """Make params.yaml go on from the adapter just made, and return True, unless there is to be no further round.

    The change stays if that round is interrupted, or the same command would go back to the round before.
    """
    settings = read_settings(workspace.PARAMS)
    trained = workspace.ADAPTERS / slot_of(settings.finetune.algorithm)
    adapter = read_manifest(trained, "adapter")
    if settings.generator.start_adapter and not adapter.get("steps"):
        say("This round brought nothing on the validation prompts, so the adapter before it stands.")
    elif not _is_champion():
        say("This round's adapter was not promoted, so no round follows.")
    elif adapter["round"] < last:
        # It becomes an input: DVC deletes a stage's output before the stage reruns.
        kept = workspace.ROUNDS / f"{adapter['round']}-{adapter_content(trained)[:8]}"
        with atomic_write(kept) as partial:
            shutil.copytree(trained, partial)
        say(f"Round {adapter['round'] + 1} of at most {last}, from {kept}.")
        write_settings(workspace.PARAMS, settings.changed({"generator": {"start_adapter": kept.as_posix()}}))
        return True
    return False


def _is_champion() -> bool:
    if GENERATOR_NAME not in read_json(workspace.REGISTRATION):
        return False
    version, champion = registered_versions()
    return version == champion
