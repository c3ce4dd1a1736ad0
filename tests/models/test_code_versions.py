"""An edit to code that samples or trains must say whether it changes the results."""

from pathlib import Path

import pytest

from anialign.config.settings import GeneratorSettings
from anialign.io.fingerprints import source_digest
from anialign.models import code_versions
from anialign.models.algorithms import ALGORITHMS
from anialign.models.code_versions import SAME_RESULTS, code_version
from anialign.models.generators import FAMILIES
from anialign.models.generators.recognition import load_family
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.training.finetuning import training_fingerprint

ADVICE = """The code of these modules has changed, and every user's clips or adapters would be made again:

{lines}

Add these lines to SAME_RESULTS in models/code_versions.py, each in place of its module's line if that is unreleased.
- If your edit changes no clip and no adapter, replace ? with the value that the module's line has now.
- If it does change them, replace ? with the new hash itself. Users are then told what will be made again."""


def test_every_module_that_names_clips_or_adapters_has_its_present_hash_listed(monkeypatch):
    asked = set()
    monkeypatch.setattr(code_versions, "source_digest", lambda file: asked.add(file.resolve()) or source_digest(file))
    for family in FAMILIES:
        _ = GeneratorSpec(GeneratorSettings(model=next(iter(load_family(family).presets)))).fingerprint
    for algorithm in ALGORITHMS:
        training_fingerprint(algorithm)
    models = Path(code_versions.__file__).resolve().parent
    hashes = {file.relative_to(models).as_posix(): source_digest(file) for file in sorted(asked)}
    assert {"generators/wan/model.py", "training/trainer.py", "algorithms/gapo.py"} <= hashes.keys()
    if lines := [f'    "{digest}": ?,  # {name}' for name, digest in hashes.items() if digest not in SAME_RESULTS]:
        pytest.fail(ADVICE.format(lines="\n".join(lines)), pytrace=False)


def test_rewording_keeps_a_version_and_an_edit_changes_it_unless_it_is_listed(tmp_path, monkeypatch):
    def version(source):
        (tmp_path / "module.py").write_text(source)
        return code_version([tmp_path / "module.py"])

    [first] = version('"""Halve."""\nSHARE = 0.5\n')
    assert version('"""Take a half."""\n\n# As in the paper.\nSHARE = 0.5\n') == [first]
    [second] = version("SHARE = 1 / 2\n")
    assert second != first
    monkeypatch.setitem(SAME_RESULTS, second, first)
    assert version("SHARE = 1 / 2\n") == [first]
    monkeypatch.setitem(SAME_RESULTS, second, "")
    assert version("SHARE = 1 / 2\n") == []
