import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from anialign.demo.animation import Faults, animate
from anialign.demo.dataset import write_demo_data
from anialign.demo.drawing import start_image
from anialign.demo.scene import FPS, Scene
from anialign.io.images import write_png
from anialign.io.video import write_video
from anialign.workspace import command_environment

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process. One builds the finished workspace, while the other does what needs none."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
    waiting = {item.path for item in items if "original" in item.fixturenames and "slow" not in item.keywords}
    builder = min(waiting, default=None)
    # The files of single quick tests come last, so that both processes end together.
    items.sort(
        key=lambda item: (
            0 if item.path == builder else 2 if item.path in waiting else 3 - 2 * ("flows" in item.path.parts)
        )
    )


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all the processes of a test run."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def own_cache_and_servers(shared_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANIALIGN_CACHE", str(shared_folder / "cache"))
        for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def no_registry_left_behind():
    """MLflow keeps the last address in the environment, where the next test's commands would find it."""
    yield
    if "mlflow" in sys.modules:
        sys.modules["mlflow"].set_tracking_uri(None)


@pytest.fixture(scope="session")
def real_data():
    if "ANIALIGN_TEST_DATA" not in os.environ:
        pytest.skip("ANIALIGN_TEST_DATA does not name the folder of real clips")
    return Path(os.environ["ANIALIGN_TEST_DATA"])


@pytest.fixture(scope="session")
def shell():
    """Runs a command as a user with the environment activated would, and checks its exit status."""

    def run(*command, cwd=None, status=0, **variables):
        arguments = [str(part) for part in command]
        done = subprocess.run(arguments, cwd=cwd, env=command_environment() | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def drawn(tmp_path):
    """Writes a scene's clip and start image. Returns the clip, the prompt and the image."""

    def draw(number=4, name=None, **faults):
        scene = Scene.numbered(number)
        clip = tmp_path / (name or "-".join([str(number), *faults]) + ".mp4")
        write_video(clip, animate(scene, Faults(**faults)), FPS)
        write_png(tmp_path / f"scene-{number}.png", start_image(scene))
        return clip, scene.prompt, tmp_path / f"scene-{number}.png"

    return draw


@pytest.fixture(scope="session")
def original(shared_folder, shell):
    """A small demo that has been through every stage. Tests use copies of it."""
    folder = shared_folder / "作品 one"
    with FileLock(shared_folder / "original.lock"):
        if not (folder / "reports/registry.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            write_demo_data(folder / "data", {"train": 6, "test": 4}, {"train": 4, "validation": 1, "test": 2})
            quick = (
                "finetune={steps: 4, validations: 1}",
                "generator.steps=4",
                "mine.min_gap=0",
                "reward={probe_clips: 2, spoiled_copies: 16}",
            )
            shell("anialign", "demo", folder, *(part for setting in quick for part in ("--set", setting)))
    return folder


@pytest.fixture(scope="module")
def finished(original, tmp_path_factory):
    """A copy for one file's tests, which leave it finished."""
    return shutil.copytree(original, tmp_path_factory.mktemp("finished") / "作品 two", symlinks=True)


@pytest.fixture
def copied(original, tmp_path):
    """A copy to change at will."""
    return shutil.copytree(original, tmp_path / "copied 作品", symlinks=True)


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def load():
    return lambda path: json.loads(Path(path).read_bytes())


@pytest.fixture
def browser(chromium):
    yield chromium
    # A page that stays open goes on playing its clips, and slows every later test.
    for context in chromium.contexts:
        context.close()


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    # Playwright waits this long for all else. Its 5 s for `expect` would fail on a busy machine.
    expect.set_options(timeout=30_000)
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        # Nothing but loopback resolves, so a page that needs the network fails here.
        arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """A tab, with a few of the methods of Playwright's Page."""
    from firefox import firefox_tab

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("no Firefox on PATH")
    with firefox_tab(program, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def any_tab(request):
    """A tab of each browser in turn, for tests of playback."""
    if request.param == "chromium":
        yield request.getfixturevalue("browser").new_page()
    else:
        yield (tab := request.getfixturevalue("firefox"))
        tab.goto("about:blank")
