"""A simulated rater at the rating page, and a workspace of real clips for it."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import uvicorn
from playwright.sync_api import expect

from anialign import workspace
from anialign.annotation.items import Study
from anialign.annotation.routes import application
from anialign.annotation.service import RatingService
from anialign.data.answers import AnswerLog
from anialign.io.files import write_json
from anialign.io.formats import write_manifest
from anialign.workspace import command_environment

LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 664}
SHOTS = {"bird2": "blue-bird.jpg", "pool1": "cat-pool.jpg"}
MAKERS = ("wan", "veo", "hy", "fp")
PROMPTS = {"bird2": "The bird flies from left to right, then hovers.", "pool1": "The cat leaps into the pool."}


def write_studio(clips, images):
    """Fill the working directory: three takes of a shot to rate, and each shot's candidates and test clips."""
    for folder in ("data", "samples/clips"):
        shutil.copytree(clips, folder, dirs_exist_ok=True)
        shutil.copytree(images, folder, dirs_exist_ok=True)
    rows = [f'{maker}_bird2.mp4,"{PROMPTS["bird2"]}",blue-bird.jpg,{maker}\n' for maker in MAKERS[:3]]
    workspace.CLIPS.write_text("clip,prompt,image,generator\n" + "".join(rows))
    groups, cases = [], []
    for shot, image in SHOTS.items():
        candidates = [{"clip": f"clips/{maker}_{shot}.mp4", "image": f"clips/{image}"} for maker in MAKERS]
        groups.append({"prompt": PROMPTS[shot], "start_image": f"data/{image}", "candidates": candidates})
        variants = {"baseline": [f"samples/clips/wan_{shot}.mp4"], "gapo": [f"samples/clips/veo_{shot}.mp4"]}
        cases.append({"prompt": PROMPTS[shot], "image": f"data/{image}", "clips": variants})
    write_manifest(workspace.CANDIDATES, "candidates", {"groups": groups})
    write_json(workspace.TEST_CLIPS, cases)


def stored():
    return AnswerLog(workspace.answer_log(), workspace.ANSWERS).stored()


@contextmanager
def serving(settings):
    """Serve the working directory from a thread, which saves the seconds that the command takes to start."""
    service = RatingService(settings, Study(("baseline", "gapo"), 500, 3), True, "secret")
    server = uvicorn.Server(uvicorn.Config(application(service, None), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def rate_command(folder, *options):
    """Run `anialign rate`. It is killed, with no chance to tidy up."""
    command = ["anialign", "rate", *map(str, options)]
    with subprocess.Popen(command, cwd=folder, env=command_environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


class Rater:
    def __init__(self, browser, address, name, mode=None, **options):
        self.page, self.errors = browser.new_context(**{"viewport": LAPTOP} | options).new_page(), []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.message = self.page.get_by_role("alert")
        self.page.goto(address)
        self.page.get_by_role("textbox").fill(name)
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#count")).not_to_be_empty()
        self.wait()
        if mode:
            self.click(mode)

    def wait(self):
        self.page.wait_for_function("document.body.ariaBusy !== 'true'")
        assert not self.errors

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def button(self, name, row=None):
        within = self.page.get_by_role("group", name=row) if row else self.page
        return within.get_by_role("button", name=re.compile(f"^{name}$"))

    def click(self, name, row=None):
        self.button(name, row).click()
        self.wait()

    @property
    def item(self):
        return self.page.locator("main").get_attribute("data-item")

    @property
    def marks(self):
        return self.page.locator(".question [aria-pressed=true]").all_text_contents()

    def clips(self, folder="samples/clips"):
        """Return the names of the files whose bytes are playing, in their order on screen."""
        read = "async video => (await (await fetch(video.dataset.src)).blob()).size"
        names = {clip.stat().st_size: clip.stem for clip in Path(folder).glob("*.mp4")}
        return [names[video.evaluate(read)] for video in self.page.locator("video").all()]
