"""Stage: hash the code that each other stage runs, and the weights and judges that lie on this machine."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from anialign import plugins, workspace
from anialign.config.plugin_options import BUILT_IN_OPTIONS
from anialign.config.settings import RewardSettings, Settings
from anialign.io.cache import folder_digest, remembered_digest
from anialign.io.files import digest, file_digest, write_text
from anialign.io.fingerprints import code_digest, imported_files
from anialign.io.progress import say
from anialign.models.algorithms import SLOTS, needs_candidates, wanted_algorithms
from anialign.models.evaluation.judges import held_out_judges
from anialign.models.evaluation.metrics.vbench_installation import installation_digest
from anialign.models.generators import FAMILIES
from anialign.models.generators.recognition import PLACE
from anialign.models.generators.spec import GeneratorSpec, adapter_loras, lora_digests
from anialign.models.hub import SUFFIXES
from anialign.models.rewards.anime.features.extractor import extraction_code
from anialign.models.rewards.composite import CompositeReward, plugin_rewards
from anialign.models.training.finetuning import training_fingerprint

# They decide no stage's result: settings reach DVC through params.yaml.
UNHASHED = {
    *("anialign", "anialign.errors", "anialign.io.progress", "anialign.config.params", "anialign.config.settings"),
    *(f"anialign.tasks.runtime.{name}" for name in ("delivery", "interruption", "tracking")),
}
TINY_SIDE = 128
PAGES = workspace.PACKAGE / "reports/pages.py"


def run(settings: Settings) -> None:
    write_text(workspace.CODE_HASHES, as_yaml(code_hashes(settings)))
    for plugin in (*settings.reward.plugins.values(), *settings.evaluate.judges.values()):
        # No error, since the stages that need it may run on another machine.
        if plugin.use in BUILT_IN_OPTIONS and (name := plugin.options.get("key_variable")) and not os.environ.get(name):
            say(f"{name} is not set here. The stages that score clips will need the server's key in it.")


def as_yaml(hashes: dict[str, str]) -> str:
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in hashes.items())


def code_hashes(settings: Settings) -> dict[str, str]:
    """Return the content of `code.yaml`. This loads every plug-in, and so refuses a bad one before any stage runs."""
    stages = [stage for stage in workspace.stage_pools(workspace.PACKAGE / "pipeline.yaml") if stage != "code"]
    generator, evaluate, algorithms = GeneratorSpec(settings.generator), settings.evaluate, wanted_algorithms(settings)
    # This refuses a preview past the last step.
    generator.shortcuts(settings.generate)
    rewards = CompositeReward(None, plugin_rewards(settings.reward.plugins)).plugins
    start = adapter_loras(Path(settings.generator.start_adapter)) if settings.generator.start_adapter else ()
    # A model on the hub is not downloaded before a stage needs it.
    is_local = Path(generator.preset.pipeline).is_dir()
    weights = generator.digest if is_local else list(map(remembered_digest, generator.files))
    judges = evaluate.network, evaluate.videoscore.model, evaluate.videoscore.instruction
    held_out = [judge.fingerprint for judge in held_out_judges(evaluate.judges, rewards)]
    return {
        **{stage: _stage_hash(stage) for stage in stages},
        "backbones": str(reward_settings(settings).backbones),
        "candidates": "sampled" if needs_candidates(settings) else "not needed",
        "extraction": extraction_code(),
        "family": plugins.fingerprint(plugins.full_reference(generator.family_name, FAMILIES, PLACE), PLACE),
        "sampling": " ".join(generator.fingerprint),
        **{
            f"training_{slot}": " ".join(training_fingerprint(algorithms[slot])) if slot in algorithms else ""
            for slot in SLOTS
        },
        "reward_plugins": digest([reward.fingerprint for reward in rewards]),
        "truth": plugins.fingerprint(evaluate.truth, "evaluate.truth") if evaluate.truth else "",
        "generator_weights": digest(weights, lora_digests(generator.sampler.loras + start)),
        "render_weights": digest(lora_digests(generator.rendering(evaluate.render).loras)),
        "backbone_weights": digest(_local_digests(settings.reward.roles.model_dump().values())),
        "judges": digest(_local_digests(judges), installation_digest(evaluate.vbench), *held_out),
    }


def reward_settings(settings: Settings) -> RewardSettings:
    """Fill in the backbones: `small` to score a tiny generator's clips. Without prompts, no generator runs."""
    sampler = GeneratorSpec(settings.generator).sampler
    usual = "small" if sampler.width * sampler.height <= TINY_SIDE**2 and workspace.PROMPTS.exists() else "standard"
    return settings.reward.model_copy(update={"backbones": settings.reward.backbones or usual})


def _stage_hash(stage: str) -> str:
    files = imported_files([f"anialign.tasks.{stage}"], plugins.ROOT, workspace.PACKAGE, UNHASHED)
    templates = sorted(PAGES.parent.glob("templates/**/*.*")) if PAGES in files else []
    return digest(code_digest(files), list(map(file_digest, templates)))


def _local_digests(references: Iterable[str | None]) -> list[str]:
    """Name the content of each reference that is a file or folder here, and not a hub id."""
    paths = [Path(reference) for reference in references if reference and Path(reference).exists()]
    return [folder_digest(path, SUFFIXES) if path.is_dir() else remembered_digest(path) for path in paths]
