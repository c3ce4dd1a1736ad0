"""`anialign clean`: finds the files that nothing needs. Whatever it does not know to be spare, it keeps."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dvc.scm import NoSCM
from ruamel.yaml import YAML

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.freshness import changed_stages, code_is_newer, logged_answers
from anialign.flows.graph import repository
from anialign.io.files import file_digest, read_json
from anialign.tasks.runtime.delivery import reaching_mlflow
from anialign.workspace.disk import files_in, freed_bytes, size_text
from anialign.workspace.registry import GENERATOR_NAME

DVC_CACHE = Path(".dvc/cache")
OBJECTS = DVC_CACHE / "files/md5"
SAMPLE_FOLDERS = ("clips", "conditions")


@dataclass
class Spare:
    files: dict[str, list[Path]] = field(default_factory=dict)
    """The files that can go, under what they are."""
    notes: list[str] = field(default_factory=list)
    """What is kept although the user may want it gone, and why."""

    @property
    def every_file(self) -> list[Path]:
        return [file for files in self.files.values() for file in files]

    def described(self) -> str:
        lines = [f"  {len(files):7,} files: {kind}" for kind, files in self.files.items() if files]
        heading = f"Nothing needs these {size_text(freed_bytes(self.every_file))}:"
        return "\n".join([heading if lines else "There is nothing to free.", *lines, *self.notes])

    def delete(self) -> None:
        for file in self.every_file:
            file.unlink()


def find_spare(settings: Settings) -> Spare:
    """Return what can be deleted. The caller holds the workspace's lock until it has been."""
    spare, needed = Spare(), _needed_now() | _needed_by_versions()
    if changed_stages(settings) or code_is_newer(settings) or not workspace.REGISTRATION.exists():
        spare.notes.append("Sampled clips and earlier outputs stay while a run is due, since it may use them.")
    else:
        spare.files[f"clips in {workspace.SAMPLES}/ that no result, version or vote uses"] = _spare_samples(needed)
        if _has_own_cache():
            spare.files["earlier outputs in DVC's cache"] = _spare_objects(needed)
        else:
            spare.notes.append("DVC's cache stays, since it lies elsewhere and other projects may share it.")
    spare.files["half-written files of killed stages"] = list(_partial_files())
    if checkpoints := [Path(file) for file in files_in(workspace.CHECKPOINTS)]:
        spare.notes.append(
            f"{size_text(freed_bytes(checkpoints))} in {workspace.CHECKPOINTS}/ stay, for stopped trainings to resume."
        )
    spare.notes.append("A registered version keeps its data and outputs, until it is deleted in MLflow.")
    return spare


def _hashes_in(record: Path) -> set[str]:
    return set(re.findall(r"md5: '?([0-9a-f]{32}(?:\.dir)?)", record.read_text(encoding="utf-8")))


def _needed_now() -> set[str]:
    """Return the hashes of what the workspace uses, and of what any commit of it does."""
    with repository() as repo:
        in_git = not isinstance(repo.scm, NoSCM) and not repo.scm.no_commits
        history = dict.fromkeys(("all_commits", "all_experiments"), in_git)
        used = repo.used_objs(force=True, **history)
    recorded = _hashes_in(workspace.LOCK) if workspace.LOCK.exists() else set()
    return recorded | {found.value for objects in used.values() for found in objects}


def _needed_by_versions() -> set[str]:
    """Return the hashes of all that `anialign restore` would fetch, for any version."""
    from mlflow import MlflowClient

    hashes, numbers, own = set[str](), set[int](), Path("mlflow.db").absolute()
    addresses = {os.environ.get("MLFLOW_TRACKING_URI"), f"sqlite:///{own}" if own.exists() else None}
    for address in filter(None, addresses):
        with reaching_mlflow():
            client = MlflowClient(address, address)
            for version in _versions(client):
                numbers.add(int(version.version))
                with tempfile.TemporaryDirectory() as folder:
                    for record in (workspace.LOCK, workspace.DATA_VERSION):
                        saved = client.download_artifacts(version.run_id, f"workspace/{record}", folder)
                        hashes |= _hashes_in(Path(saved))
    latest = read_json(workspace.REGISTRATION).get(GENERATOR_NAME) if workspace.REGISTRATION.exists() else None
    if latest and latest["version"] not in numbers:
        raise UserError(
            f"{workspace.REGISTRATION} names version {latest['version']} of {GENERATOR_NAME}, which this registry "
            "lacks, so what the versions need is unknown. Set MLFLOW_TRACKING_URI as it was for the run; or, if you "
            "deleted that version, run `dvc repro -f -s register`."
        )
    return hashes


def _versions(client: Any) -> Iterator[Any]:
    token = None
    while True:
        page = client.search_model_versions(f"name = '{GENERATOR_NAME}'", page_token=token)
        yield from page
        if not (token := page.token):
            return


def _has_own_cache() -> bool:
    with repository() as repo:
        return Path(repo.cache.local_cache_dir).resolve() == Path.cwd() / DVC_CACHE


def _listed(hashes: Iterable[str], objects: Path = OBJECTS) -> Iterator[dict[str, str]]:
    """Yield the `md5` and the `relpath` of each file in those of the hashes that stand for folders."""
    for md5 in hashes:
        if md5.endswith(".dir") and (listing := objects / md5[:2] / md5[2:]).exists():
            yield from read_json(listing)


def _spare_objects(needed: set[str]) -> list[Path]:
    """Return what only earlier runs of our stages wrote. So every version of the data stays."""
    runs = (YAML(typ="safe").load(entry) for entry in DVC_CACHE.glob("runs/*/*/*"))
    ours = {out["md5"] for run in runs if str(run["cmd"]).startswith("anialign stage") for out in run["outs"]} - needed
    kept = needed | ({path.parent.name + path.name for path in OBJECTS.glob("*/*.dir")} - ours)
    spare = (ours | {file["md5"] for file in _listed(ours)}) - kept - {file["md5"] for file in _listed(kept)}
    # Listings go last, so that an interrupted cleaning can be finished.
    paths = (OBJECTS / md5[:2] / md5[2:] for md5 in sorted(spare, key=len))
    return list(filter(Path.exists, paths))


def _spare_samples(needed: set[str]) -> list[Path]:
    """Return the clips and conditions that no output has. A clip, its latents and its mark of NaN share a stem."""

    def stem(path: str) -> str:
        return path.rpartition("/")[2].partition(".")[0]

    with repository() as repo:
        used = {stem(file["relpath"]) for file in _listed(needed, Path(repo.cache.local.path))}
    used |= {stem(file.name) for output in (workspace.CANDIDATES, workspace.TEST_SAMPLES) for file in files_in(output)}
    unused = [
        file
        for folder in SAMPLE_FOLDERS
        for file in files_in(workspace.SAMPLES / folder)
        if re.fullmatch(r"[0-9a-f]{24}(-last)?", stem(file.name)) and stem(file.name) not in used
    ]
    # What is newer than the last finished run belongs to a stopped one, a pilot or a sweep, which may go on.
    finished, answered = workspace.REGISTRATION.stat().st_mtime, _answered_contents()
    used = {
        stem(file.name)
        for file in unused
        if file.stat().st_mtime >= finished
        or (answered and file.name.endswith(".mp4") and file_digest(Path(file)) in answered)
    }
    return [Path(file) for file in unused if stem(file.name) not in used]


def _answered_contents() -> set[str]:
    """Return the hashes by which votes and picks name their clips. A GPU may never sample the same bytes again."""
    copied = workspace.ANSWERS.read_text(encoding="utf-8") if workspace.ANSWERS.exists() else ""
    return set(re.findall(r'"([0-9a-f]{24})"', "".join([copied, *logged_answers()])))


def _partial_files() -> Iterator[Path]:
    for folder in (workspace.ARTIFACTS, workspace.REPORTS, workspace.SAMPLES):
        yield from (Path(file) for file in files_in(folder) if "/.partial-" in file.path)
