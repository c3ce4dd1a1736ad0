"""Stage: hash the source that each other stage imports, and the weights and judges that lie on this machine."""

import ast
import inspect
import json
import pkgutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from anialign import workspace
from anialign.cache import folder_digest, remembered_digest
from anialign.errors import UserError
from anialign.files import digest, file_digest, write_text
from anialign.models.evaluation.vbench_installation import installation_digest
from anialign.models.generator.description import Description, adapter_loras, lora_digests
from anialign.models.hub import SUFFIXES
from anialign.settings import Settings

# They decide no stage's result: settings reach DVC through params.yaml.
UNHASHED = {
    "anialign.progress",
    "anialign.params",
    "anialign.settings",
    "anialign.tasks.delivery",
    "anialign.tasks.tracking",
}
PAGES = "anialign.report.pages"


def run(settings: Settings) -> None:
    write_text(workspace.CODE_HASHES, code_hashes(settings))


def code_hashes(settings: Settings) -> str:
    roots = {
        stage: [f"anialign.tasks.{stage}"]
        for stage in workspace.stage_pools(workspace.PACKAGE / "pipeline.yaml")
        if stage != "code"
    }
    truth = settings.evaluate.truth
    roots["evaluate"] += [truth.partition(":")[0]] if truth else []
    hashes = {stage: digest([_read(name)[0] for name in imported_by(names)]) for stage, names in roots.items()}
    hashes["truth"] = _truth_hash(truth) if truth else ""
    source = Description(settings.generator)
    # Refuses a preview past the last step now, before any stage has run.
    source.shortcuts(settings.generate)
    start = adapter_loras(Path(settings.generator.start_adapter)) if settings.generator.start_adapter else ()
    # A model on the hub is not downloaded before a stage needs it.
    weights = source.digest if Path(source.preset.pipeline).is_dir() else list(map(remembered_digest, source.files))
    hashes["generator_weights"] = digest(weights, lora_digests(source.sampler.loras + start))
    hashes["render_weights"] = digest(lora_digests(source.rendering(settings.evaluate.render).loras))
    hashes["backbone_weights"] = digest(_local_digests(settings.reward.roles.model_dump().values()))
    judges = settings.evaluate.network, settings.evaluate.videoscore.model, settings.evaluate.videoscore.instruction
    hashes["judges"] = digest(_local_digests(judges), installation_digest(settings.evaluate.vbench))
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in hashes.items())


def _local_digests(references: Iterable[str | None]) -> list[str]:
    """Name the content of each reference that is a file or folder here, and not a hub id."""
    paths = [Path(reference) for reference in references if reference and Path(reference).exists()]
    return [folder_digest(path, SUFFIXES) if path.is_dir() else remembered_digest(path) for path in paths]


def _truth_hash(name: str) -> str:
    """Also finds out now, and not after training, that the measure is not there."""
    try:
        return file_digest(Path(inspect.getfile(pkgutil.resolve_name(name))))
    except (ImportError, AttributeError, TypeError) as error:
        raise UserError(f"evaluate.truth is {name}, which cannot be loaded ({error}).") from error


def imported_by(roots: list[str]) -> list[str]:
    """The project's modules that these import, however indirectly, and themselves."""
    found: set[str] = set()
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name not in found and name not in UNHASHED and _source_file(name):
            found.add(name)
            waiting += _read(name)[1]
    return sorted(found)


def _source_file(module: str) -> Path | None:
    package, *parts = module.split(".")
    stem = workspace.PACKAGE.joinpath(*parts)
    files = (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))
    return next((path for path in files if package == "anialign" and parts and path.is_file()), None)


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """A module's hash, which comments and layout do not change, and what it imports."""
    path = _source_file(module)
    assert path is not None
    tree = ast.parse(path.read_bytes())
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    templates = [file_digest(template) for template in sorted(path.parent.glob("templates/*")) if module == PAGES]
    return digest(ast.unparse(tree), templates), imports
