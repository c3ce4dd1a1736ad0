import shutil
import sys

from ruamel.yaml import YAML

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
    }
