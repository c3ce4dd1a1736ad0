"""No answer is lost, and none is invented."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from rating_page import PHONE, stored

from anialign import workspace
from anialign.io.files import file_digest


def scores():
    return [answer.content and list(answer.content["scores"].values()) for answer in stored()]


@contextmanager
def losing_replies(page, action):
    """The server gets each request, and the page no reply."""
    is_losing = True

    def handle(route):
        if not is_losing:
            return route.continue_()
        route.fetch()
        return route.abort()

    # The route stays. Removing it while the page's retry is in the handler would make `abort` raise.
    page.route(f"**/api/{action}", handle)
    yield
    is_losing = False


def test_undo_takes_back_the_last_score_and_then_brings_back_the_saved_form_filled(rater):
    mika = rater()
    first = mika.item
    mika.keys(*"123451")
    expect(mika.page.locator("#saved")).to_have_text("Saved1 · 2 · 3 · 4 · 5 · 1")
    second = mika.item
    mika.keys("4", "5", "u")
    assert (mika.item, mika.marks, len(stored())) == (second, ["4"], 1)
    mika.keys("u", "u")
    expect(mika.page.locator("#saved")).to_contain_text("taken back")
    assert (mika.item, mika.marks) == (first, list("123451"))
    mika.page.reload()
    mika.wait()
    mika.click("5", row="Character")
    assert (mika.item, len(stored())) == (first, 2)
    mika.keys("Enter")
    assert scores() == [[0, 0.25, 0.5, 0.75, 1, 0], None, [0, 0.25, 0.5, 0.75, 1, 1]]


def test_marks_outlive_a_reload_a_change_of_mode_and_a_skip(rater):
    workspace.CLIPS.write_text("clip,prompt,image\nwan_bird2.mp4,flies,blue-bird.jpg\n")
    mika = rater()
    mika.keys(*"125")
    mika.page.reload()
    mika.wait()
    mika.click("Pick")
    mika.click("Rate")
    assert mika.marks == list("125")
    mika.keys("u", *"3451", "u", "s")
    mika.click(r"Skipped \(1\)")
    assert (mika.marks, scores()[0]) == (list("123451"), [0, 0.25, 0.5, 0.75, 1, 0])
    assert rater("Ren").marks == []


def test_nothing_is_answered_behind_an_enlarged_picture(rater):
    mika = rater(mode="Pick")
    mika.keys("f", "e")
    for _ in range(2):
        mika.page.mouse.click(600, 300)
        mika.keys("f")
    assert not stored()
    mika.keys("2")
    expect(mika.page.locator(":popover-open")).to_have_count(0)
    expect(mika.page.locator("#form h2")).to_have_text("Now, which is worst?")
    mika.page.locator("#key-frames img").click()
    mika.keys("1")
    assert not stored()
    mika.keys("1")
    assert len(stored()) == 1


def test_a_retry_is_confirmed_though_the_clip_has_gone_since(rater):
    mika = rater()
    [clip] = mika.clips()
    with losing_replies(mika.page, "answer"):
        mika.keys("3")
        mika.page.keyboard.press("Enter")
        expect(mika.message).to_contain_text("may or may not be saved")
        (workspace.DATA / f"{clip}.mp4").unlink()
    mika.wait()
    expect(mika.page.locator("#saved")).to_contain_text("Saved")
    assert scores() == [[0.5]]


def test_the_last_row_first_saves_nothing_and_a_double_click_answers_once(rater):
    mika = rater()

    def double_click(button):
        """The second click lands just after the next item has appeared, which is the worst case."""
        button.evaluate("""async button => {
          const { x, y } = button.getBoundingClientRect(), main = document.querySelector("main");
          button.click();
          await new Promise(shown => {
            const { item } = main.dataset;
            new MutationObserver(() => main.dataset.item === item || shown()).observe(main, { attributes: true });
          });
          await document.querySelector("#stage clip-player").ready;
          await new Promise(later => setTimeout(later, 150));
          document.elementFromPoint(x + 9, y + 9).click();
        }""")
        mika.wait()

    mika.click("2", row="Character")
    assert not stored()
    mika.keys(*"3333")
    double_click(mika.button("5", row="Start image"))
    assert (len(stored()), mika.marks) == (1, [])
    mika.click("Compare")
    double_click(mika.button("1 is better"))
    assert [answer.mode for answer in stored()] == ["rate", "compare"]


def test_a_lost_reply_gets_a_true_message_and_a_retry_changes_nothing_more(rater):
    mika = rater(mode="Duel")
    mika.keys("1")
    second = mika.item
    for key, action, count in (("2", "answer", 2), ("u", "undo", 3)):
        with losing_replies(mika.page, action):
            mika.page.keyboard.press(key)
            expect(mika.message).to_contain_text("may or may not be saved")
            mika.page.keyboard.press(key)
        mika.wait()
        expect(mika.message).to_be_hidden()
        assert len(stored()) == count
    assert (mika.item, stored()[-1].item, stored()[-1].content) == (second, second, None)
    expect(mika.page.locator("#count")).to_contain_text("1 done")


def test_a_vote_is_for_what_was_on_screen_though_a_change_of_name_or_mode_fails(rater):
    mika = rater(mode="Compare")
    shown = mika.clips()
    mika.page.route("**/api/next", lambda route: route.abort())
    mika.button("Duel").click()
    expect(mika.message).to_be_visible()
    mika.page.keyboard.press("2")
    mika.button("Mika").click()
    mika.page.get_by_role("textbox").fill("Ren")
    mika.page.keyboard.press("Enter")
    expect(mika.message).to_be_visible()
    mika.page.keyboard.press("2")
    # The second change is refused outright, which leaves the first screen open to a vote.
    mika.page.route("**/api/next", lambda route: route.fulfill(status=403))
    mika.wait()
    assert (stored(), mika.clips(), mika.page.locator("#rater").text_content()) == ([], shown, "Mika")
    mika.page.keyboard.press("1")
    expect(mika.page.locator("#saved")).to_contain_text("1 is better")
    [vote] = stored()
    left, right = (file_digest(workspace.SAMPLES / f"clips/{name}.mp4") for name in shown)
    assert (vote.rater, vote.mode) == ("Mika", "compare")
    assert vote.content["duel"] == {"left": left, "right": right, "outcome": 1}


@pytest.mark.parametrize("fault", [pytest.param("hangs", marks=pytest.mark.slow), "fails"])
def test_on_a_phone_the_clip_and_any_message_stay_in_view(rater, fault):
    mika = rater(viewport=PHONE, has_touch=True, is_mobile=True)
    mika.button("2", row="Motion").dblclick()
    assert mika.marks == ["2"]
    mika.button("4", row="Character").tap()
    mika.page.route("**/api/answer", lambda route: route.fulfill(status=500) if fault == "fails" else None)
    mika.button("Save").tap()
    expect(mika.message).to_contain_text("Waiting" if fault == "hangs" else "not confirmed")
    for part in (mika.message, mika.page.locator("video")):
        expect(part).to_be_in_viewport(ratio=1)
    mika.button("Skip").hover()  # This fails if the form has spilled over the footer.
    assert mika.page.locator("video").bounding_box()["width"] > 0.9 * PHONE["width"]
    mika.page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(
    ("scale", "keys", "marks", "values"),
    [
        ((0, 10), "50t", ["5", "0", "10T"], [0.5, 0, 1]),
        pytest.param((1, 10), "10", ["1", "100"], [0, 1], marks=pytest.mark.slow),
        pytest.param((0, 100), "25", ["2", "5"], [0.25, 1], marks=pytest.mark.slow),
    ],
)
def test_keys_match_the_buttons(rater, scale, keys, marks, values):
    """A button's text ends in its key, where that is not its mark."""
    mika = rater(scale=scale)
    mika.keys(*keys)
    assert mika.marks == marks
    mika.keys("Enter")
    assert scores() == [values]


def test_a_name_is_chosen_from_a_list_and_another_spelling_is_the_same_rater(rater):
    rater("<i>Mika").keys("3", "Enter")
    again = rater(" <i>ｍika")  # noqa: RUF001
    again.keys("4", "Enter")
    again.button("<i>Mika").click()
    expect(again.page.locator("#known button")).to_have_text(["<i>Mika"])
    again.page.locator("#known button").click()
    expect(again.page.locator("#count")).to_contain_text("2 done")
    assert [answer.rater for answer in stored()] == ["<i>Mika"] * 2
