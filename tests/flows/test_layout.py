from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("init", ["artifacts/dataset/notes.txt", "reports/validation.html", "artifacts/heads/motion/a", "code.yaml"]),
        ("demo", ["artifacts", "samples/take-1.mp4", "ratings.db"]),
    ],
)
def test_a_folder_whose_files_a_run_would_replace_is_refused_untouched(tmp_path, shell, command, own):
    for name in own:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    said = shell("anialign", command, ".", cwd=tmp_path, status=2).stderr
    assert all(str(Path(name).parent if name.endswith((".txt", "/a", ".mp4")) else name) in said for name in own)
    assert sorted(tmp_path.rglob("*")) == before


def test_files_of_the_users_beside_ours_outlast_a_run(drawn, tmp_path, shell):
    drawn(name="a.mp4")
    (tmp_path / "r.csv").write_text("clip,motion\na.mp4,3\n")
    own = [tmp_path / "artifacts/old-model.bin", tmp_path / "reports/q3.html"]
    for path in own:
        path.parent.mkdir()
        path.write_text("mine")
    shell("anialign", "init", ".", "--ratings", "r.csv", cwd=tmp_path)
    shell("dvc", "repro", "validate", cwd=tmp_path)
    assert [path.read_text() for path in own] == ["mine", "mine"]
    # Our own outputs are no obstacle, even where the graph has been deleted.
    (tmp_path / "dvc.yaml").unlink()
    shell("anialign", "init", ".", cwd=tmp_path)
