import shutil
from contextlib import ExitStack

import pytest
from rating_page import MAKERS, SHOTS, Rater, serving, write_studio
from real_clips import cut

from anialign.config.settings import Settings


@pytest.fixture(scope="session")
def takes(real_data, tmp_path_factory):
    """A folder of real takes, and one of their start images."""
    clips, images = tmp_path_factory.mktemp("takes"), tmp_path_factory.mktemp("images")
    for shot, image in SHOTS.items():
        shutil.copyfile(real_data / "animationbench/images" / image, images / image)
        for name in (f"{maker}_{shot}.mp4" for maker in MAKERS):
            cut(real_data / "animationbench/clips" / name, clips / name, frames=6, fps=3)
    assert len({clip.stat().st_size for clip in clips.iterdir()}) == len(SHOTS) * len(MAKERS)
    return clips, images


@pytest.fixture
def studio(takes, tmp_path, monkeypatch):
    """The working directory is a workspace with something to do in every mode."""
    monkeypatch.chdir(tmp_path)
    write_studio(*takes)
    return tmp_path


@pytest.fixture
def rater(studio, browser):
    """Opens the page as a rater. The first call starts the server."""
    addresses = []

    def open_(name="Mika", mode=None, scale=(1, 5), **options):
        if not addresses:
            addresses.append(stack.enter_context(serving(Settings().changed({"ratings": {"scale": scale}}))))
        return Rater(browser, addresses[0], name, mode, **options)

    with ExitStack() as stack:
        yield open_
