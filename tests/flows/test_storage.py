"""A clip lies on disk once, and DVC still carries it."""

import shutil


def copies(folder, clip):
    """Returns how many files on disk hold these bytes, and under how many names."""
    size, content = clip.stat().st_size, clip.read_bytes()
    places = (path for name in ("samples", "artifacts", ".dvc/cache") for path in (folder / name).rglob("*"))
    names = [path for path in places if path.is_file() and path.stat().st_size == size and path.read_bytes() == content]
    return len({path.stat().st_ino for path in names}), len(names)


def test_a_clip_is_stored_once_here_and_in_a_clone_that_pulls_it(original, finished, shell, tmp_path):
    files = [
        next((original / "artifacts" / output).glob(pattern))
        for output in ("candidates", "test_samples")
        for pattern in ("clips/*.mp4", "clips/*.safetensors")
    ]
    assert [copies(original, file) for file in files] == [(1, 3)] * 4

    assert not any(file.stat().st_mode & 0o222 for file in files)

    clone = tmp_path / "clone"
    shutil.copytree(
        finished, clone, ignore=shutil.ignore_patterns("samples", "artifacts", "data", "cache", "tmp", ".work")
    )
    shell("dvc", "remote", "add", "--local", "pushed", tmp_path / "remote", cwd=finished)
    shell("dvc", "push", "-r", "pushed", cwd=finished)
    shell("dvc", "remote", "add", "-d", "team", tmp_path / "remote", cwd=clone)
    shell("dvc", "pull", cwd=clone)
    assert "Everything is up to date" in shell("anialign", "run", cwd=clone).stderr
    assert [copies(clone, file) for file in files] == [(1, 3)] * 4
    # The user's tables stay theirs to edit.
    table = (clone / "data/ratings.csv").stat()
    assert (table.st_nlink, bool(table.st_mode & 0o200)) == (1, True)
    assert len(list((clone / "samples/adapters").iterdir())) == 3
