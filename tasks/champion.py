"""Stage: fetch the registry's present champion, so that the machine that evaluates needs no registry."""

import shutil

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import atomic_write, write_json
from anialign.io.formats import read_manifest
from anialign.models.algorithms import slot_of
from anialign.models.generators.spec import adapter_content
from anialign.tasks.runtime.delivery import reaching_mlflow
from anialign.workspace.registry import GENERATOR_NAME, Registered, is_simulated, registered_folder


def run(settings: Settings) -> None:
    ours, version, trouble = workspace.ADAPTERS / slot_of(settings.finetune.algorithm), None, None
    with atomic_write(workspace.CHAMPION) as folder:
        if not read_manifest(ours, "adapter")["empty_because"]:
            with reaching_mlflow():
                found = Registered(GENERATOR_NAME).champion()
            version = found and str(found.version)
            rival = found and found.tags.get("content") != adapter_content(ours)
            simulated = read_manifest(workspace.REWARD, "reward")["ratings"] == "simulated"
            if rival and simulated and not is_simulated(found):
                # Or the demo would load a studio's production model, to sample it.
                trouble = "simulated ratings never displace real ones"
            elif rival:
                try:
                    shutil.copytree(
                        registered_folder(f"models:/{GENERATOR_NAME}/{version}", "adapter"), folder / "adapter"
                    )
                except UserError as error:
                    trouble = str(error).rstrip(".")
        write_json(folder / "champion.json", {"version": version, "trouble": trouble})
