"""The pages are tested on real 16:9 clips. Their measures are simulated, so that each test knows the right answer."""

import numpy as np
import pytest

from anialign.config.settings import EvaluateSettings
from anialign.models.evaluation.gate import checks_of, verdict
from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.evaluation.metrics.catalogue import MEASURES, TRUTH, VBENCH, VIDEOSCORE
from anialign.models.evaluation.results import results
from anialign.models.rewards.base import Take
from anialign.reports.evaluation import evaluation_page

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}


@pytest.fixture(scope="session")
def birds(real_data):
    """Takes of one shot, at 30, 16, 24 and 24 fps, and then its start image."""
    folder = real_data / "animationbench"
    clips = [folder / f"clips/{name}_bird2.mp4" for name in ("sora", "wan", "seedance", "hy")]
    return *clips, folder / "images/blue-bird.jpg"


@pytest.fixture
def simulated(birds):
    """Makes cases and their measures from each variant's rewards, by prompt and seed. NaN is a missing clip."""

    def make(rewards, outside=False, image=birds[-1], last_image=None):
        rng, rewards = np.random.default_rng(0), {name: np.array(given, float) for name, given in rewards.items()}
        rewards = {name: given.reshape(len(given), -1) for name, given in rewards.items()}
        shape = next(iter(rewards.values())).shape
        left_out = (TRUTH,) if outside else (TRUTH, VBENCH, VIDEOSCORE)
        values = {
            variant: {
                name: rng.normal(0.5, 0.002, shape) + 0 * given + (np.nan if measure.group in left_out else 0)
                for name, measure in MEASURES.items()
            }
            | {"reward": given}
            for variant, given in rewards.items()
        }
        cases = []
        for number in range(shape[0]):
            take = {
                name: Take(birds[place % 4], f"shot {number}", image, last_image) for place, name in enumerate(rewards)
            }
            takes = {name: [None if np.isnan(r) else take[name] for r in rewards[name][number]] for name in rewards}
            cases.append(Case(f"shot {number}", image, takes))
        return cases, Measured(values)

    return make


@pytest.fixture
def report(tmp_path):
    """Puts `gapo` through the gate, and writes its page. `more` is added to its results."""

    def write(cases, measured, training=None, reward=None, **more):
        found = results(measured, "baseline", list(measured.values)[1:])
        found["variants"]["gapo"] |= {"drift": 1.1, **more}
        gate = verdict(checks_of(found["variants"]["gapo"], EvaluateSettings()), len(cases))
        evaluation = {"prompts": len(cases), "algorithm": "gapo", "simulated_ratings": False, **gate, **found}
        return evaluation_page(evaluation, cases, measured, "gapo", training, reward, tmp_path)

    return write


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page from a file. The test fails if it logs an error, asks the network, or is wider than the screen."""
    pages, trouble = [], []

    def open_page(html, phone=False):
        (file := tmp_path / f"page-{len(pages)}.html").write_text(html)
        pages.append(page := browser.new_page(viewport=PHONE if phone else LAPTOP))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    assert trouble == []
    assert all(page.evaluate("document.documentElement.scrollWidth <= innerWidth") for page in pages)


@pytest.fixture
def plays():
    """Waits until every clip of a card's first player has been decoded and has moved."""

    def wait(card):
        player = card.locator("clip-player:has(video)").first
        player.scroll_into_view_if_needed()
        if player.get_attribute("autoplay") is None:
            player.get_by_label("Play (Space)").click()
        moved = "player => player.videos.every(clip => clip.videoWidth && clip.currentTime > 0.2)"
        card.page.wait_for_function(moved, arg=player.element_handle())

    return wait
