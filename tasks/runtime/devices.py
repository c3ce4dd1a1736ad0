"""Runs a stage in a process for each device, through torchrun, on each of Slurm's nodes.

A stage with a `prefetch` function can be spread. Every process runs that, and claims what no other has in hand. `run`
then finds the work in the store and the cache. So a lost process costs only the item that it held.
"""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from types import ModuleType

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import Reported
from anialign.models.work_queue import WHOLE, Shard, WorkQueue
from anialign.tasks.runtime.delivery import delivering_for_stages
from anialign.workspace.processes import GRACE_SECONDS, OWNER, child_environment

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT
"""torchrun takes these over, and does not give them back."""
LAUNCHED = "ANIALIGN_LAUNCHED"
JOINED = ("finetune", "rehearse", "trial")
"""The stages whose processes train together."""
# torchrun stops every process when one fails, which is right for training alone.
OUTLIVING_A_FAILURE = ("sh", "-c", '"$@" || echo "A process was lost. The others take up its work." >&2', "sh")


def stage_command(arguments: Sequence[str], shard: Shard | None) -> list[str]:
    return [sys.executable, "-m", "anialign", "stage", *arguments, *(["--shard", str(shard)] if shard else [])]


def prefetch(task: ModuleType, settings: Settings, shard: Shard) -> None:
    task.prefetch(settings, WorkQueue(workspace.CLAIMS), shard)


def on_devices(task: ModuleType, settings: Settings, arguments: Sequence[str], shard: Shard | None) -> None:
    """Run the stage. With a `shard`, only prefetch that part of its work, and write no output."""
    node, count = this_node(), process_count(settings)
    if arguments[0] in JOINED and count * node.count > 1:
        with ExitStack() if OWNER in os.environ else delivering_for_stages():
            return _torchrun(stage_command(arguments, None), count, node)
    if hasattr(task, "prefetch") and count > 1:
        _torchrun([*OUTLIVING_A_FAILURE, *stage_command(arguments, shard or WHOLE)], count, WHOLE)
    if hasattr(task, "prefetch") and (shard or node.count > 1):
        # After torchrun this finds the work done, unless its processes all failed; and then it fails as they did.
        prefetch(task, settings, shard or WHOLE)
    if not (node.index or shard):
        task.run(settings, *arguments[1:])
    return None


def _torchrun(command: Sequence[str], count: int, node: Shard) -> None:
    """Start `count` processes on this node. It runs in this process, since the command would hide their exit status."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import parse_args, run

    host, port = _rendezvous(node)
    options = [f"--nproc-per-node={count}", f"--nnodes={node.count}", f"--node-rank={node.index}"]
    options += [f"--master-addr={host}", f"--master-port={port}", f"--shutdown-timeout={GRACE_SECONDS}", "--no-python"]
    # Under Slurm, `os.cpu_count` would give the whole node's.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max((os.process_cpu_count() or 1) // count, 1))
    environment, handlers = dict(os.environ), {number: signal.getsignal(number) for number in STOP_SIGNALS}
    # A process that fails has said why.
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.update(child_environment(OMP_NUM_THREADS=threads))
    try:
        run(parse_args([*options, *command]))
    except ChildFailedError as error:
        raise_for(2 if any(failure.exitcode == 2 for failure in error.failures.values()) else 1)
    except SignalException:
        raise KeyboardInterrupt from None
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _rendezvous(node: Shard) -> tuple[str, int]:
    """Return the address at which the processes meet."""
    if node.count == 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()
    listing = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    host = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()[0]
    return host, 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000


def this_node() -> Shard:
    """Return which of the tasks that `srun` started this is."""
    in_step = LAUNCHED in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ
    return Shard(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"])) if in_step else WHOLE


def process_count(settings: Settings) -> int:
    return settings.compute.processes or _gpu_count() or 1


def _gpu_count() -> int:
    # Importing torch takes seconds, which a stage with everything cached would not otherwise spend.
    if not shutil.which("nvidia-smi") and not shutil.which("rocm-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


def raise_for(status: int) -> None:
    if status:
        raise Reported(2 if status == 2 else 1)
