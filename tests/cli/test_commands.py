import json

import pandas as pd

from anialign.config.dimensions import DIMENSIONS


def test_validate_summarises_real_ratings(real_data, shell):
    summary = json.loads(shell("anialign", "validate", real_data / "fetv/ratings.csv", "--json").stdout)
    assert [summary[key] for key in ("clips", "ratings", "raters", "groups", "problems")] == [174, 522, 3, 35, []]
    means = (pd.read_csv(real_data / "fetv/ratings.csv")[list(summary["means"])].mean() - 1) / 4
    assert (means - pd.Series(summary["means"])).abs().max() < 1e-9


def test_validate_gives_its_problems_as_json_and_exits_with_2(drawn, shell, tmp_path):
    (tmp_path / "r.csv").write_text(f"clip,motion\n{drawn()[0].name},7\n")
    [problem] = json.loads(shell("anialign", "validate", "r.csv", "--json", cwd=tmp_path, status=2).stdout)["problems"]
    assert (problem["file"], problem["line"]) == ("r.csv", 2)


def test_init_and_demo_never_overwrite_a_users_data(shell, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/ratings.csv").write_text("mine")
    assert "not the demo's" in shell("anialign", "demo", tmp_path, status=2).stderr
    assert "never overwritten" in shell("anialign", "init", tmp_path, "--ratings", "other.csv", status=2).stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["data", "ratings.csv"]
    assert (tmp_path / "data/ratings.csv").read_text() == "mine"


def test_a_mistyped_setting_makes_no_workspace(shell, tmp_path):
    assert "Did you mean seed?" in shell("anialign", "demo", "new", "--set", "sede=1", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "new").exists()


def test_score_carries_on_past_a_bad_clip_and_keeps_users_text_as_text(drawn, shell, browser, tmp_path):
    _, _, image = drawn(name="=1+1.mp4")
    (tmp_path / "broken.mp4").write_text("not a clip")
    prompt = "a girl <script>document.title = 'run'</script>"
    options = "--prompt", prompt, "--image", image, "--out", "s.csv", "--html", "s.html"
    done = shell("anialign", "score", ".", *options, "--set", "reward.backbones=small", cwd=tmp_path, status=2)
    assert "broken.mp4: no video can be read" in done.stderr

    table = pd.read_csv(tmp_path / "s.csv")
    assert list(table) == ["clip", *DIMENSIONS, "reward", "frames", "width", "height", "error", "notes"]
    assert table["clip"].tolist() == ["./=1+1.mp4", "broken.mp4"]
    assert (table["reward"].notna().tolist(), table["error"].notna().tolist()) == ([True, False], [False, True])
    assert table.loc[0, ["frames", "width", "height"]].tolist() == [9, 64, 64]

    page = browser.new_page()
    page.goto((tmp_path / "s.html").as_uri())
    assert (page.title(), page.get_by_text(prompt).count()) == ("anialign: scores", 1)
    assert page.locator("polyline").count() == 6
    assert page.get_by_text("characters, start image").is_visible()
