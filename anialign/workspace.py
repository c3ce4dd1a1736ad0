"""Where things lie in a workspace. Commands and stages run with the workspace as their working directory."""

import os
import sysconfig
from pathlib import Path

from anialign.errors import UserError

PACKAGE = Path(__file__).parent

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
ROUNDS = DATA / "rounds"
ANSWER_LOG = Path("ratings.db")
"""Outside `data/`, since raters write to it while DVC reads that."""
RUBRIC = Path("rubric.yaml")

ARTIFACTS = Path("artifacts")
DATASET = ARTIFACTS / "dataset"
FEATURES = ARTIFACTS / "features"
HEADS = ARTIFACTS / "heads"
REWARD = ARTIFACTS / "reward"
CANDIDATES = ARTIFACTS / "candidates"
SCORES = ARTIFACTS / "scores.json"
PAIRS = ARTIFACTS / "pairs.json"
ADAPTERS = ARTIFACTS / "adapters"
STUDY = DATASET / "study.json"
PICKS = DATASET / "picks.json"
ORIGIN = DATASET / "origin.json"
TEST_CLIPS = ARTIFACTS / "test_clips.json"

REPORTS = Path("reports")
VALIDATION_REPORT = REPORTS / "validation.json"
VALIDATION_PAGE = REPORTS / "validation.html"
CLIP_RATINGS = REPORTS / "clip_ratings.csv"
REWARD_REPORT = REPORTS / "reward.json"
MINING_REPORT = REPORTS / "mining.json"
EVALUATION = REPORTS / "evaluation.json"
REPORT_PAGE = REPORTS / "report.html"
REGISTRATION = REPORTS / "registry.json"

SAMPLES = Path("samples")
"""Every clip ever sampled here. Outside DVC's outputs, which are deleted when their stage reruns."""
WORK = Path(".work")
"""Checkpoints, locks, logs and Prefect's database."""


def is_workspace() -> bool:
    return GRAPH.is_file() and b"anialign stage" in GRAPH.read_bytes()


def require_workspace() -> None:
    if not is_workspace():
        raise UserError(f"{Path.cwd()}: not a workspace. Make one with `anialign init DIR` or `anialign demo DIR`.")


def tracking_uri() -> str:
    """The workspace's own MLflow database, unless the user names a server."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path.cwd() / 'mlflow.db'}"


def command_environment() -> dict[str, str]:
    """DVC finds `anialign` on PATH, which must lead to this installation whether or not it was activated."""
    return {**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])}
