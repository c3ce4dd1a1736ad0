import shutil
import sys

import pytest
from ruamel.yaml import YAML

from anialign.settings import Settings
from anialign.tasks.code import code_hashes
from anialign.workspace import PACKAGE


def test_a_stage_reruns_for_its_own_code_and_only_for_that(tmp_path, shell):
    shutil.copytree(PACKAGE, tmp_path / "anialign", ignore=shutil.ignore_patterns("__pycache__"))
    program = "import anialign.tasks.code as c; print(c.code_hashes(c.Settings()))"

    def hashes():
        return YAML(typ="safe").load(shell(sys.executable, "-c", program, cwd=tmp_path).stdout)

    def changed_by(path, addition):
        before = hashes()
        with (tmp_path / "anialign" / path).open("a") as file:
            file.write(addition)
        return {stage for stage, value in hashes().items() if value != before[stage]}

    assert changed_by("models/objectives.py", "\n# A comment.\n") == set()
    assert changed_by("models/objectives.py", "\nX = 1\n") == {"finetune"}
    assert changed_by("report/templates/evaluation.html", "<p>") == {"evaluate", "validate"}
    assert changed_by("models/reward/movement.py", "\nX = 1\n") == {
        "features",
        "reward",
        "calibrate",
        "generate",
        "score",
        "finetune",
        "evaluate",
        "register",
    }


@pytest.mark.parametrize("changed", ["network/model.safetensors", "videoscore/config.json", "words.txt", "vbench.py"])
def test_a_replaced_judge_reruns_the_evaluation(tmp_path, monkeypatch, changed):
    monkeypatch.chdir(tmp_path)
    judges = {
        "network": "network",
        "videoscore": {"model": "videoscore", "instruction": "words.txt"},
        "vbench": ["python", "vbench.py"],
    }
    (tmp_path / changed).parent.mkdir(exist_ok=True)
    hashes = []
    for content in ("old", "newer"):
        (tmp_path / changed).write_text(content)
        hashes.append(YAML(typ="safe").load(code_hashes(Settings().changed({"evaluate": judges}))))
    differing = {name for name in hashes[0] if hashes[0][name] != hashes[1][name]}
    watched = YAML(typ="safe").load(PACKAGE / "pipeline.yaml")["stages"]["evaluate"]["params"][-1]["code.yaml"]
    assert differing & set(watched)
