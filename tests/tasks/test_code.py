import json
import shutil
import sys

import pytest
from ruamel.yaml import YAML

from anialign.config.params import read_settings
from anialign.config.settings import Settings
from anialign.flows.upgrade import repeated_work
from anialign.tasks.code import code_hashes
from anialign.workspace import PACKAGE


def test_work_is_redone_for_its_own_code_and_only_for_that(tmp_path, shell):
    shutil.copytree(PACKAGE, tmp_path / "anialign", ignore=shutil.ignore_patterns("__pycache__", "cel-tiny"))
    program = """
import json, sys
from pathlib import Path
from anialign.tasks.code import Settings, code_hashes

def hashes():
    return code_hashes(Settings().changed({"generator": {"model": "wan2.2-5b"}}))

changed = []
for name, old, new in json.loads(sys.argv[1]):
    before, path = hashes(), Path("anialign", name)
    assert old in path.read_text(), name
    path.write_text(path.read_text().replace(old, new, 1))
    changed.append(sorted(key for key, value in hashes().items() if value != before[key]))
print(json.dumps(changed))
"""
    edits = {
        ("errors.py", "The errors", "Those errors"): [],
        ("models/training/loop.py", '"""Training', '# A comment.\n"""All training'): [],
        ("models/generators/wan/model.py", "which match flows", "both flow models"): [],
        ("models/generators/lora/adapter.py", "it has another rank", "its rank is other"): [],
        ("models/generators/cogvideox/model.py", "(1 - signal)", "(2 - signal)"): [],
        ("models/algorithms/sft.py", "policy[:, 0]", "policy[:, 1]"): [],
        ("models/generators/wan/model.py", "noise - clean", "clean - noise"): ["family", "sampling"],
        ("models/algorithms/dpo.py", "beta / 2", "beta"): ["training_gapo"],
        ("reports/templates/evaluation.html", "<h1>", "<h1 >"): ["evaluate", "validate"],
    }
    printed = shell(sys.executable, "-c", program, json.dumps(list(edits)), cwd=tmp_path, PYTHONPATH="").stdout
    assert dict(zip(edits, json.loads(printed), strict=True)) == edits


def test_a_run_says_first_what_new_code_will_repeat(finished, monkeypatch):
    monkeypatch.chdir(finished)
    hashes = code_hashes(read_settings(finished / "params.yaml"))
    assert list(repeated_work(hashes)) == []
    [sampling, training] = repeated_work(hashes | {"sampling": "new", "training_dpo": "new"})
    assert ("sample every clip again" in sampling, "train the dpo adapter again" in training) == (True, True)


def test_preparing_a_run_does_not_import_torch(shell):
    program = (
        "import sys, anialign.flows.preparation as p; p.code_hashes(p.Settings()); assert 'torch' not in sys.modules"
    )
    shell(sys.executable, "-c", program)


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
        hashes.append(code_hashes(Settings().changed({"evaluate": judges})))
    differing = {name for name in hashes[0] if hashes[0][name] != hashes[1][name]}
    watched = YAML(typ="safe").load(PACKAGE / "pipeline.yaml")["stages"]["evaluate"]["params"][-1]["code.yaml"]
    assert differing & set(watched)
