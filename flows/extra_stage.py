"""Runs a stage that is no part of `dvc.yaml`, on the devices that the others get."""

import subprocess

from anialign.io.progress import say
from anialign.tasks.runtime.delivery import delivering_for_stages
from anialign.tasks.runtime.devices import raise_for, stage_command
from anialign.workspace.processes import child_environment, stop_trees


def run_extra_stage(*arguments: str, title: str = "") -> None:
    say(f"▸ {title or arguments[0]}")
    with delivering_for_stages():
        process = subprocess.Popen(stage_command(arguments, None), env=child_environment())
        try:
            raise_for(process.wait())
        finally:
            stop_trees([process])
