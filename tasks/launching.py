"""Starts a stage: here, or as a job through the cluster's launcher."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from anialign import workspace
from anialign.locking import exclusive_run
from anialign.processes import OWNER, child_environment, die_with_owner, stop_trees
from anialign.progress import say
from anialign.settings import Settings
from anialign.shares import Share
from anialign.tasks.delivery import delivering_for_stages
from anialign.tasks.devices import LAUNCHED, on_devices, raise_for, stage_command
from anialign.tasks.pulled import keep_pulled_samples


def launch(settings: Settings, arguments: Sequence[str], share: Share | None = None) -> None:
    """`arguments` are the stage's name and item. With `share`, only that part of the work is done."""
    die_with_owner()
    name, *item = arguments
    if "RANK" in os.environ and (share or name == "finetune"):
        task = import_module(f"anialign.tasks.{name}")
        return task.share(settings, share) if share else task.run(settings, *item)
    on_gpu = workspace.stage_pools().get(name, "gpu") == "gpu"
    idle = name == "finetune" and not getattr(settings.objectives, item[0])
    with ExitStack() as stack:
        stack.enter_context(exclusive_run())
        # Under a bare `dvc repro`, whatever leads to new sampling passes through one of these first.
        if name in ("code", "validate", "reward"):
            keep_pulled_samples()
        if on_gpu and not idle and settings.compute.launcher and LAUNCHED not in os.environ:
            stack.enter_context(ExitStack() if OWNER in os.environ else delivering_for_stages())
            return _through_launcher(settings.compute.launcher, stage_command(arguments, share))
        task = import_module(f"anialign.tasks.{name}")
        if on_gpu and not idle:
            return on_devices(task, settings, arguments, share)
        return task.run(settings, *item)


def _through_launcher(launcher: Sequence[str], command: list[str]) -> None:
    # sbatch takes a script or one string, and `exec` lets its signals reach the stage.
    words = [*launcher, f"exec {shlex.join(command)}"] if launcher[-1] == "--wrap" else [*launcher, *command]
    job = None
    with subprocess.Popen(
        words, env=child_environment(**{LAUNCHED: "1", OWNER: "launcher"}), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            for line in process.stdout or ():
                say(line.rstrip())
                job = job or re.match(r"Submitted batch job (\d+)", line)
            raise_for(process.wait())
        finally:
            # A batch job would go on without the sbatch that waits for it.
            if job and process.returncode != 0:
                subprocess.run(["scancel", "--quiet", job[1]], check=False)
            stop_trees([process])
