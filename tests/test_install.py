import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_and_a_git_install_run_the_demo_outside_the_checkout(finished, shell, load, tmp_path):
    """What is committed, in an environment that has nothing else."""
    shell("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    shell(sys.executable, "-m", "venv", tmp_path / "env")
    pip, anialign = tmp_path / "env/bin/pip", tmp_path / "env/bin/anialign"
    shell(pip, "wheel", "--no-deps", tmp_path / "clone", cwd=tmp_path)
    installed = {}
    for name, source in (("wheel", *tmp_path.glob("*.whl")), ("git", f"git+file://{tmp_path}/clone")):
        shell(pip, "uninstall", "--yes", "anialign")
        shell(pip, "install", "--constraint", ROOT / "constraints.txt", source)
        shell(pip, "check")
        [package] = (tmp_path / "env/lib").glob("*/site-packages/anialign")
        installed[name] = {path.relative_to(package) for path in package.rglob("*") if "__pycache__" not in path.parts}
        shutil.copytree(finished / "data", tmp_path / name / "data")
        quick = "--set", "finetune.steps=2", "--set", "objectives={dpo: false, sft: false}", "--set", "mine.min_gap=0"
        shell(anialign, "demo", name, *quick, cwd=tmp_path, PYTHONPATH="")
        assert load(tmp_path / name / "reports/registry.json")["anime-generator"]["version"] == 1
    assert (
        installed["wheel"]
        == installed["git"]
        >= {
            *map(
                Path, ("annotation/page/main.js", "data/actions.txt", "config/paper.yaml", "flows/upgrade/graph-1.yaml")
            )
        }
    )
    assert not any(package.with_name(name).exists() for name in ("models", "tasks", "flows"))
