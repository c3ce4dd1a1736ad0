import re
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from anialign.config.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_settings_page_is_current(shell):
    assert shell(sys.executable, ROOT / "docs/write_settings.py").stdout == (ROOT / "docs/settings.md").read_text()


def test_every_example_of_settings_is_valid():
    examples = [block for page in PAGES for block in blocks(page, "yaml")] + [
        (ROOT / "anialign/config/paper.yaml").read_text()
    ]
    assert all(Settings().changed(YAML(typ="safe").load(example)) != Settings() for example in examples)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, _, place in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if place:
                headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
                assert place in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], place


@pytest.mark.slow
@pytest.mark.parametrize("name", ["your-data", "your-model", "scoring", "evaluation", "running", "workers"])
def test_a_pages_commands_run(copied, shell, name):
    """`console` blocks start servers or need a team's; other tests run those."""
    page, data = ROOT / "docs" / f"{name}.md", copied / "data"
    for folder in ("takes", "ours", "theirs"):
        (copied / folder).mkdir()
    for take, place in enumerate(("a.mp4", "b.mp4", "takes/a.mp4", "ours/a.mp4", "theirs/a.mp4")):
        shutil.copy(data / f"clips/scene-0000-{take % 4}.mp4", copied / place)
    shutil.copy(data / "images/scene-0000.png", copied / "first.png")
    (copied / "clips.csv").write_text("clip,prompt,image\na.mp4,a girl waves,first.png\n")
    (copied / "prompts.csv").write_text("prompt,image\na girl waves,first.png\n")
    (copied / "ratings.csv").write_text("clip,motion\na.mp4,4\n")
    if name == "scoring":
        shutil.copytree(copied / "artifacts/reward", copied / "ws/artifacts/reward")
    shell("anialign", "promote", 1, cwd=copied)
    commands = [("bash", "-ec", block) for block in blocks(page, "sh")]
    commands += [(sys.executable, "-c", block) for block in blocks(page, "python")]
    assert commands
    for command in commands:
        shell(*command, cwd=copied)
