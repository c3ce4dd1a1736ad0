"""Where things lie in a workspace. Commands and stages run with the workspace as their working directory."""

import os
import sysconfig
from pathlib import Path

from anialign.errors import UserError

PACKAGE = Path(__file__).parents[1]
WORKER_HOME = "ANIALIGN_WORKER_HOME"
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "gluster", "beegfs", "sshfs", "weka")

GRAPH = Path("dvc.yaml")
LOCK = Path("dvc.lock")
PARAMS = Path("params.yaml")
CODE_HASHES = Path("code.yaml")
DATA = Path("data")
DATA_VERSION = Path("data.dvc")
RATINGS = DATA / "ratings.csv"
VOTES = DATA / "votes.csv"
CHARACTERS = DATA / "characters"
PROMPTS = DATA / "prompts.csv"
CLIPS = DATA / "clips.csv"
ANSWERS = DATA / "answers.jsonl"
MEDIA = DATA / "media"
SPLIT_RECORD = DATA / "splits.json"
ROUNDS = DATA / "rounds"
RUBRIC = Path("rubric.yaml")

ARTIFACTS = Path("artifacts")
DATASET = ARTIFACTS / "dataset"
FEATURES = ARTIFACTS / "features"
HEADS = ARTIFACTS / "heads"
REWARD = ARTIFACTS / "reward"
UNSEEN_SCORES = ARTIFACTS / "unseen_scores.safetensors"
SHORTCUTS = ARTIFACTS / "shortcuts"
CANDIDATES = ARTIFACTS / "candidates"
SCORES = ARTIFACTS / "scores.json"
PAIRS = ARTIFACTS / "pairs.json"
ADAPTERS = ARTIFACTS / "adapters"
CHAMPION = ARTIFACTS / "champion"
STUDY = DATASET / "study.json"
PICKS = DATASET / "picks.json"
ORIGIN = DATASET / "origin.json"
DATASET_SPLITS = DATASET / "splits.json"
TEST_CLIPS = ARTIFACTS / "test_clips.json"
TEST_SAMPLES = ARTIFACTS / "test_samples"

REPORTS = Path("reports")
VALIDATION_REPORT = REPORTS / "validation.json"
VALIDATION_PAGE = REPORTS / "validation.html"
CLIP_RATINGS = REPORTS / "clip_ratings.csv"
REWARD_REPORT = REPORTS / "reward.json"
MINING_REPORT = REPORTS / "mining.json"
EVALUATION = REPORTS / "evaluation.json"
REPORT_PAGE = REPORTS / "report.html"
PILOT_REPORT = REPORTS / "pilot.json"
REHEARSAL = REPORTS / "rehearsal.json"
BUDGET = REPORTS / "budget.json"
REGISTRATION = REPORTS / "registry.json"

SAMPLES = Path("samples")
"""Every clip ever sampled here. It is outside DVC's outputs, which are deleted when their stage reruns."""
STORED_ADAPTERS = SAMPLES / "adapters"
"""Every adapter ever trained here, named by all that it depends on."""
WORK = Path(".work")
"""Checkpoints, locks, logs and Prefect's database."""
CHECKPOINTS = WORK / "finetune"
CLAIMS = WORK / "claims"
"""The locks by which processes claim a stage's work."""
MLFLOW_ADDRESS = WORK / "mlflow-address"
"""Where `anialign up` last served MLflow."""
ANSWERED = WORK / "answered"
"""Links to the files of `data/` that raters have answered about, which outlive a checkout of earlier data."""


def is_workspace() -> bool:
    return GRAPH.is_file() and b"anialign stage" in GRAPH.read_bytes()


def require_workspace() -> None:
    if not is_workspace():
        raise UserError(f"{Path.cwd()}: not a workspace. Make one with `anialign init DIR` or `anialign demo DIR`.")


def stage_pools(graph: Path = GRAPH) -> dict[str, str]:
    """Return each stage's work pool. `finetune` stands for all its algorithms."""
    from ruamel.yaml import YAML

    stages = YAML(typ="safe").load(graph)["stages"]
    return {name: stage.get("do", stage).get("meta", {}).get("pool", "cpu") for name, stage in stages.items()}


def tracking_uri() -> str:
    """Return the address of the workspace's own MLflow database, unless the user names a server."""
    if "MLFLOW_TRACKING_URI" not in os.environ and (kind := _network_storage()):
        raise UserError(
            f"{Path.cwd()} is on {kind}, where SQLite can corrupt the registry. Set MLFLOW_TRACKING_URI to a server."
        )
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path.cwd() / 'mlflow.db'}"


def answer_log() -> Path:
    """Return the answers' database. It is outside `data/`, since raters write to it while DVC reads that."""
    return on_local_disk(Path("ratings.db"))


def on_local_disk(path: Path) -> Path:
    """Return where a SQLite file of this workspace goes: in it, unless it is on network storage."""
    if not _network_storage():
        return path.absolute()
    folder = Path("/var/tmp", f"anialign-{os.getuid()}", *Path.cwd().parts[1:])
    (folder / path).parent.mkdir(0o700, parents=True, exist_ok=True)
    return folder / path


def _network_storage() -> str | None:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if Path.cwd().is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    return kind if any(name in kind for name in NETWORK_FILE_SYSTEMS) else None


def command_environment() -> dict[str, str]:
    """Return the environment with this installation first on PATH, where DVC looks for `anialign`."""
    return {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])}
