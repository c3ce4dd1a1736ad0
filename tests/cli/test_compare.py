import pandas as pd
import pytest


def test_folders_are_matched_by_file_name_and_users_text_stays_text(drawn, shell, load, browser, tmp_path):
    text, rows = "<img src=x onerror=\"document.title='run'\"> 少女", []
    for folder in ("old/clips", "<new>/clips"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(3):
        _, prompt, image = drawn(number, f"old/clips/{number}.mp4", flicker=1.0)
        drawn(number, f"<new>/clips/{number}.mp4")
        rows.append(
            {"clip": f"elsewhere/{number}.mp4", "prompt": prompt if number else f"{prompt} {text}", "image": image.name}
        )
    (tmp_path / "<new>/clips/2.mp4").write_text("not a clip")
    pd.DataFrame(rows).to_csv(tmp_path / "prompts.csv", index=False)
    options = "--prompts", "prompts.csv", "--out", "out", "--set", "reward.backbones=small"
    done = shell("anialign", "compare", "old/clips", "<new>/clips", *options, cwd=tmp_path, status=2)
    assert "2.mp4: no video can be read" in done.stderr
    assert "no difference is claimed" in done.stdout
    assert "The reward is untrained" in done.stdout

    evaluation = load(tmp_path / "out/evaluation.json")
    assert evaluation["ranking"] == ["<new>/clips", "old/clips"]
    results = evaluation["variants"]["<new>/clips"]
    assert (results["prompts"], results["win_rate"]) == (2, {"mean": 1, "low": None, "high": None})
    assert [row["variants"]["<new>/clips"]["gain"] is None for row in evaluation["by_prompt"]] == [False, False, True]
    page = browser.new_page()
    page.goto((tmp_path / "out/report.html").as_uri())
    assert (page.title(), page.locator("article").filter(has_text=text).count()) == ("anialign: evaluation", 1)
    assert page.get_by_text("The reward is untrained").is_visible()
    assert "<new>/clips" in page.locator("h1").inner_text()


@pytest.mark.slow
def test_real_generators_are_ranked_from_a_table(real_data, shell, load, tmp_path):
    table = pd.read_csv(real_data / "animationbench/clips.csv").query("group == 'rope-gan'").head(3)
    for column in ("clip", "image"):
        table[column] = [real_data / "animationbench" / cell for cell in table[column]]
    table.to_csv(tmp_path / "clips.csv", index=False)
    shell(
        "anialign", "compare", "--prompts", "clips.csv", "--out", ".", "--set", "reward.backbones=small", cwd=tmp_path
    )
    evaluation = load(tmp_path / "evaluation.json")
    rewards = evaluation["measures"]["reward"]["means"]
    assert evaluation["ranking"] == sorted(table["generator"], key=rewards.get, reverse=True)
    assert (tmp_path / "report.html").stat().st_size < 2e6
