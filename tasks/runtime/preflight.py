"""Finds, before anything is spent, what would stop a run later. It loads no generator's weights."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import psutil

from anialign import workspace
from anialign.config.settings import EvaluateSettings, Settings
from anialign.errors import UserError
from anialign.io.progress import say
from anialign.models.devices import require_gpu, resolve_device
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators import costs
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.hub import downloaded_bytes, model_folder
from anialign.models.rewards.anime.backbones.presets import backbones_for
from anialign.tasks.code import reward_settings
from anialign.tasks.runtime.devices import process_count
from anialign.tasks.runtime.plan import Plan
from anialign.workspace.disk import size_text
from anialign.workspace.processes import periodically

GENERATOR_STAGES = ("calibrate", "generate", "finetune", "evaluate", "pilot", "rehearse", "sweep")
SECONDS_BETWEEN_LINES = 10


def preflight(settings: Settings, stages: Collection[str], on_workers: bool = False) -> None:
    """Raise `UserError` for what would stop one of these stages, and download what they need."""
    parts, pools = {stage.partition("@")[0] for stage in stages}, workspace.stage_pools()
    generator = GeneratorSpec(settings.generator, settings.compute)
    samples = workspace.PROMPTS.exists() and bool(parts & {*GENERATOR_STAGES})
    if not on_workers and any(pools.get(part, "gpu") == "gpu" for part in parts):
        check_launcher(settings)
    if samples:
        check_later_stages(settings)
        if not (on_workers or settings.compute.launcher):
            check_machine(settings)
        # A tiny generator's run is over before any of this would matter.
        if not generator.preset.small:
            plan = Plan(settings)
            _check_disk(plan)
            for warning in promotion_obstacles(plan.prompts):
                say(warning)
    if not on_workers and settings.compute.launcher and "features" in parts:
        _download(
            "the reward's networks", lambda: [*map(model_folder, backbones_for(reward_settings(settings)).models)]
        )
    if samples and not on_workers and (settings.compute.launcher or not generator.preset.small):
        _download(settings.generator.model, lambda: [generator.parts(), model_folder(settings.evaluate.network)])


def check_launcher(settings: Settings) -> None:
    if (launcher := settings.compute.launcher) and not shutil.which(launcher[0]):
        raise UserError(f"compute.launcher starts with {launcher[0]}, but there is no such program on this machine.")


def check_machine(settings: Settings, nodes: int = 1) -> None:
    """Refuse a machine that the generator's stages could not run on."""
    generator, compute = GeneratorSpec(settings.generator, settings.compute), settings.compute
    if not (generator.preset.small or compute.cpu):
        require_gpu(settings.generator.model, "Use a GPU machine, compute.launcher or --on-workers. compute.cpu=true")
    processes = process_count(settings)
    pairs = settings.finetune.pairs_per_step or generator.preset.tuning.pairs_per_step
    if compute.parallelism == "fsdp" and pairs % (processes * nodes):
        raise UserError(
            f"With fsdp, each of the {processes * nodes} processes needs as many pairs as the others, but a step has "
            f"{pairs}. Set finetune.pairs_per_step={processes * nodes}."
        )
    needed, memory = costs.host_bytes(generator.preset, processes, settings.generator.fp8).total, _host_memory()
    if not generator.preset.small and needed > memory:
        raise UserError(
            f"{processes} processes of {settings.generator.model} need about {size_text(needed)} of main memory, and "
            f"there is {size_text(memory)}. Ask for more, or lower compute.processes."
        )


def check_later_stages(settings: Settings) -> None:
    """Refuse the prompts, files, networks and judges that would otherwise be met only after sampling and training."""
    generator, evaluate = GeneratorSpec(settings.generator), settings.evaluate
    check_prompts(settings)
    if (sampler := generator.rendering(evaluate.render)).loras or generator.local:
        generator.check_files(sampler)
    if evaluate.vbench and not (settings.compute.launcher or shutil.which(evaluate.vbench[0])):
        raise UserError(f"evaluate.vbench starts with {evaluate.vbench[0]}, but there is no such program.")
    if evaluate.network != EvaluateSettings().network:
        from anialign.models.evaluation.metrics.frame_network import FrameNetwork

        try:
            FrameNetwork(evaluate.network, resolve_device("cpu"))([np.zeros((112, 112, 3), np.uint8)])
        except (AttributeError, KeyError, OSError, RuntimeError, TypeError, UserError) as error:
            raise UserError(f"evaluate.network must be a timm model with feature maps. {error}") from error
    if evaluate.videoscore.model:
        from anialign.models.evaluation.metrics.videoscore import VideoScore

        VideoScore(evaluate.videoscore, "cpu")


def promotion_obstacles(prompts: dict[str, int]) -> Iterator[str]:
    """Yield what would leave any adapter undecided, however good it is."""
    if prompts["test"] < FEWEST_PROMPTS:
        yield f"Nothing can be promoted with {prompts['test']} test prompts. The gate needs {FEWEST_PROMPTS}."
    if not prompts["validation"]:
        yield "Nothing can be promoted without validation prompts, on which drift is measured."


def check_prompts(settings: Settings) -> None:
    from anialign.data.collection import Collection as Tables

    generator, refusals = GeneratorSpec(settings.generator), []
    for row in Tables.of_workspace(settings).rows("prompts").itertuples():
        try:
            generator.check_frames(row.prompt, row.image_path, row.last_image_path)
        except UserError as error:
            refusals.append(error)
        if settings.evaluate.vbench and row.split == "test" and not row.image_path:
            raise UserError(f"evaluate.vbench needs start images, and the test prompt {row.prompt[:60]!r} has none.")
    if refusals:
        more = f" It cannot take {len(refusals)} of the table's rows." * (len(refusals) > 1)
        raise UserError(f"{workspace.PROMPTS}: {refusals[0]}{more}")


def _check_disk(plan: Plan) -> None:
    stored = sum(file.stat().st_size for file in workspace.SAMPLES.glob("*/*") if file.is_file())
    if (needed := plan.clip_bytes - stored) > (free := shutil.disk_usage(".").free):
        raise UserError(f"{Path.cwd()}: the clips need about {size_text(needed)} more, and {size_text(free)} is free.")


def _download(name: str, fetch: Callable[[], object]) -> None:
    """Fetch now, since a cluster's nodes often have no network."""
    before = downloaded_bytes()
    with periodically(
        lambda: say(f"Downloading {name}: {size_text(downloaded_bytes() - before)}"), SECONDS_BETWEEN_LINES
    ):
        fetch()


def _host_memory() -> float:
    """Return the machine's memory, or less where Slurm has given the job less."""
    return min(psutil.virtual_memory().total, float(os.environ.get("SLURM_MEM_PER_NODE") or "inf") * 2**20 or np.inf)
