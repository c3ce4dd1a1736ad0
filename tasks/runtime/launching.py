"""Starts a stage: here, or as a job through the cluster's launcher."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from types import ModuleType

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.progress import say
from anialign.models.work_queue import Shard
from anialign.tasks.runtime.delivery import delivering_for_stages
from anialign.tasks.runtime.devices import JOINED, LAUNCHED, on_devices, prefetch, raise_for, stage_command, this_node
from anialign.tasks.runtime.outputs import restore_store
from anialign.workspace.locking import exclusive_run
from anialign.workspace.processes import OWNER, child_environment, die_with_owner, stop_trees


def launch(settings: Settings, arguments: Sequence[str], shard: Shard | None = None) -> None:
    """`arguments` are the stage's name and item. With `shard`, that part of the work is only prefetched."""
    die_with_owner()
    name, *item = arguments
    # torchrun has started this process.
    if "RANK" in os.environ and shard:
        return prefetch(_task(name), settings, shard)
    if "RANK" in os.environ and name in JOINED:
        return _task(name).run(settings, *item)
    with ExitStack() as stack:
        stack.enter_context(exclusive_run())
        # Under a bare `dvc repro`, this stage runs before DVC deletes any output.
        if name == "code":
            restore_store()
        on_gpu = workspace.stage_pools().get(name, "gpu") == "gpu"
        if not on_gpu or (name == "finetune" and not _task(name).needs_devices(settings, *item)):
            return _task(name).run(settings, *item)
        from anialign.tasks.runtime import preflight

        if settings.compute.launcher and LAUNCHED not in os.environ:
            preflight.check_launcher(settings)
            stack.enter_context(ExitStack() if OWNER in os.environ else delivering_for_stages())
            return _through_launcher(settings.compute.launcher, stage_command(arguments, shard))
        # Again here, for a bare `dvc repro`, a worker, and a cluster's node.
        if name in preflight.GENERATOR_STAGES and workspace.PROMPTS.exists():
            preflight.check_machine(settings, this_node().count)
            if name == "generate":
                preflight.check_later_stages(settings)
        return on_devices(_task(name), settings, arguments, shard)


def _task(stage: str) -> ModuleType:
    return import_module(f"anialign.tasks.{stage}")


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
