import re
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect
from rating_page import Rater, rate_command

from anialign.data.answers import AnswerLog
from anialign.io.video import read_frames


@pytest.mark.slow
def test_two_raters_lose_nothing_to_a_kill_and_the_next_run_learns_from_them(
    copied, browser, shell, load, free_port, tmp_path
):
    folder = copied
    shell("anialign", "dataset", "sample", "--most", 2, "--generator", "mine", cwd=folder)
    assert (folder / "data/clips.csv").read_text().count("mine") == 2 * 2
    port, heads = free_port(), (folder / "artifacts/heads/motion/results.json").read_bytes()
    sampled = {path: path.stat().st_mtime_ns for path in (folder / "samples/clips").iterdir()}
    with rate_command(folder, "--port", port) as address:
        aki, ben = Rater(browser, address, "aki"), Rater(browser, address, "<b>ben</b> 太郎")
        assert aki.item != ben.item
        aki.page.wait_for_function("document.querySelector('video').currentTime > 0.1")
        aki.keys(".")
        expect(aki.page.locator("#stage output")).to_have_text(re.compile(r"\d / 9"))
        first = aki.item
        for one, other in zip("111111", "12x345", strict=True):
            aki.keys(one)
            ben.keys(other)
        aki.keys("u")
        assert aki.item == first
        aki.keys(*"555555", "s", *"234", "Enter")
        ben.page.get_by_label("language").select_option("ja")
        expect(ben.page.get_by_role("group", name="滑らかさ")).to_be_visible()
        ben.page.get_by_label("language").select_option("en")

        aki.click("Pick")
        assert aki.page.locator("video").count() == 4
        aki.keys("2", "4")
        aki.click("Duel")
        aki.keys("t")
        seen = []
        ben.page.on("response", lambda response: seen.append(response))
        for rater, keys in ((aki, "1t"), (ben, "2")):
            rater.click("Compare")
            rater.keys(*keys)
        told = ben.page.content() + "".join(f"{r.url} {r.headers} {r.text() if '/api/' in r.url else ''}" for r in seen)
        assert not re.search("gapo|baseline|samples/|etag|last-modified", told)
    ben.page.keyboard.press("1")
    expect(ben.message).to_contain_text("has not confirmed")
    with rate_command(folder, "--port", port) as address:
        ben.wait()
        expect(ben.page.locator("#count")).to_have_text("2 done, 0 left")
        expect(Rater(browser, address, "aki").page.locator("#count")).to_contain_text("2 done")

    answers = AnswerLog(folder / "ratings.db", tmp_path / "copy.jsonl").synchronised()
    assert all(answer.simulated for answer in answers)
    scores = [list(a.content["scores"].values()) for a in answers if a.mode == "rate" and a.content]
    assert scores == [[0] * 6, [0, 0.25, 0.5, 0.75, 1], [1] * 6, [0.25, 0.5, 0.75]]

    # The votes are on the adapter as it is, so they are counted before the new ratings train another.
    shell("anialign", "run", "validate", cwd=folder)
    shell("anialign", "stage", "evaluate", cwd=folder)
    study = load(folder / "reports/evaluation.json")["variants"]["gapo"]["human"]["baseline"]
    assert (study["votes"], study["tie"], study["simulated"]) == (4, 0.25, True)
    assert "4 simulated" in (folder / "reports/report.html").read_text()

    shell("anialign", "run", "mine", cwd=folder)
    assert (folder / "artifacts/heads/motion/results.json").read_bytes() != heads
    assert len(load(folder / "artifacts/dataset/overall/votes.json")) == 2
    [pick] = [answer.content["duel"] for answer in answers if answer.mode == "pick"]
    [pair] = [pair for pair in load(folder / "artifacts/pairs.json")["pairs"] if pair["picked"]]
    contents = {
        c["latents"]: c["content"] for g in load(folder / "artifacts/scores.json")["groups"] for c in g["candidates"]
    }
    assert (contents[pair["won"]], contents[pair["lost"]]) == (pick["left"], pick["right"])
    assert {path: path.stat().st_mtime_ns for path in (folder / "samples/clips").iterdir()} == sampled


def test_a_gif_plays_and_nothing_but_the_studys_media_is_served(drawn, browser, shell, free_port, tmp_path):
    first, *rest = map(Image.fromarray, read_frames(drawn()[0])[:, :63, :61])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=120)
    (tmp_path / "clips.csv").write_text("clip,prompt\na.gif,<script>document.title='run'</script>\n")
    shell("anialign", "init", "ws", cwd=tmp_path)
    shell("anialign", "dataset", "add", "--clips", "../clips.csv", "--generator", "drawn", cwd=tmp_path / "ws")

    def status(url, **headers):
        try:
            return urlopen(Request(url, headers=headers)).status
        except HTTPError as error:
            return error.code

    with rate_command(tmp_path / "ws", "--port", free_port()) as address:
        page = Rater(browser, address, "aki").page
        page.wait_for_function("document.querySelector('video').currentTime > 0.1")
        assert (page.title(), page.locator(".question").count()) == ("anialign: rate", 4)
        assert [status(address + path) for path in ("params.yaml", "media/..%2Fparams.yaml", "media/a.gif")] == [
            404
        ] * 3
        assert status(address, Host="elsewhere.example") == 403
    port = free_port()
    with rate_command(tmp_path / "ws", "--port", port, "--host", "0.0.0.0") as address:
        local = f"http://127.0.0.1:{port}/"
        assert [status(local), status(f"{local}?token=guess"), status(f"{local}?{address.partition('?')[2]}")] == [
            403,
            403,
            200,
        ]
