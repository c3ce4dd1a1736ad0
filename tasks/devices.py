"""Runs a stage in a process for each device, on each of Slurm's nodes.

A stage with a `share` function can be spread. Each process does its share into the store and the cache, and `run` then
finds the work done. So a lost process costs only what it had not finished, which `run` makes up.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from types import ModuleType

from anialign import workspace
from anialign.errors import Reported
from anialign.files import write_text
from anialign.processes import OWNER, child_environment, stop_trees
from anialign.progress import say
from anialign.settings import Settings
from anialign.shares import WHOLE, Share
from anialign.tasks.delivery import delivering_for_stages

LAUNCHED = "ANIALIGN_LAUNCHED"
SHARES_DONE = workspace.WORK / "shares"


def stage_command(arguments: Sequence[str], share: Share | None) -> list[str]:
    return [sys.executable, "-m", "anialign", "stage", *arguments, *(["--share", str(share)] if share else [])]


def on_devices(task: ModuleType, settings: Settings, arguments: Sequence[str], share: Share | None) -> None:
    node, count = _this_node(), settings.compute.processes or _gpu_count() or 1
    if arguments[0] == "finetune" and count * node.count > 1:
        return _train_together(arguments, node, count)
    if hasattr(task, "share") and (share or count * node.count > 1):
        own = (share or WHOLE).part(node)
        if count == 1:
            task.share(settings, own)
        elif lost := sum(map(bool, _wait([_start_share(arguments, own, Share(n, count)) for n in range(count)]))):
            say(f"{lost} of {count} processes failed. What they finished is kept.")
        _wait_for_nodes(node)
    if not (node.index or share):
        task.run(settings, *arguments[1:])
    return None


def _start_share(arguments: Sequence[str], own: Share, device: Share) -> subprocess.Popen[bytes]:
    environment = _member_environment(device.index, device.count)
    if gpus := _gpu_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        environment["CUDA_VISIBLE_DEVICES"] = visible[device.index % gpus]
    return subprocess.Popen(stage_command(arguments, own.part(device)), env=environment)


def _train_together(arguments: Sequence[str], node: Share, count: int) -> None:
    """The variables are torch.distributed's, which accelerate reads."""
    if node.count > 1:
        listing = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        host = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()[0]
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            host, port = free.getsockname()
    team = {"WORLD_SIZE": count * node.count, "LOCAL_WORLD_SIZE": count, "MASTER_ADDR": host, "MASTER_PORT": port}
    members = [
        subprocess.Popen(
            stage_command(arguments, None),
            env=_member_environment(node.index * count + local, count)
            | {name: str(value) for name, value in (team | {"LOCAL_RANK": local}).items()},
        )
        for local in range(count)
    ]
    with ExitStack() if OWNER in os.environ else delivering_for_stages():
        raise_for(next(filter(None, _wait(members, all_or_none=True)), 0))


def _member_environment(rank: int, count: int) -> dict[str, str]:
    threads = os.environ.get("OMP_NUM_THREADS") or str(max((os.cpu_count() or 1) // count, 1))
    return child_environment(RANK=str(rank), OMP_NUM_THREADS=threads)


def _wait(members: Sequence[subprocess.Popen[bytes]], all_or_none: bool = False) -> list[int | None]:
    """Return their exit statuses. If this process is interrupted, they are stopped with time to save their work."""
    try:
        while None in (statuses := [member.poll() for member in members]) and not (all_or_none and any(statuses)):
            time.sleep(0.1)
    finally:
        stop_trees(members)
    return statuses


def _this_node() -> Share:
    """Which of the tasks that `srun` started this is."""
    in_step = LAUNCHED in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ
    return Share(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"])) if in_step else WHOLE


def _wait_for_nodes(node: Share) -> None:
    """The first waits for the others. If one dies, Slurm ends the step."""
    if node.count > 1:
        step = SHARES_DONE / f"{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_STEP_ID']}"
        write_text(step / f"{node.index}.done", "")
        while not node.index and len(list(step.glob("[0-9]*.done"))) < node.count:
            time.sleep(1)


def _gpu_count() -> int:
    # Importing torch takes seconds, which a stage with everything cached would not otherwise spend.
    if not shutil.which("nvidia-smi") and not shutil.which("rocm-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


def raise_for(status: int) -> None:
    if status:
        raise Reported(2 if status == 2 else 1)
