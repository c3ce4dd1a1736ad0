"""Draws the README's two pictures from a finished demo: python docs/write_pictures.py DIR"""

import os
import shutil
import sys
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from anialign import workspace
from anialign.demo.scene import FPS
from anialign.io.files import read_json
from anialign.io.video import read_frames

DOCS, VARIANTS = Path(__file__).resolve().parent, {"before": "baseline", "after": "gapo"}
SIDE, GAP, LEFT, TOP = 96, 6, 62, 28
PAPER, INK = "#f7f5f0", "#22242a"


def draw_before_and_after(path: Path) -> None:
    prompts = [row["variants"] for row in read_json(workspace.EVALUATION)["by_prompt"]]
    ranked = sorted(prompts, key=lambda variants: variants["gapo"]["gain"])
    groups = {"typical prompts": ranked[len(ranked) // 2 - 1 :][:3], "best gains": ranked[-3:]}
    pitch, clips = SIDE + GAP, {}
    sheet = Image.new("RGB", (LEFT + 6 * pitch + 2 * GAP, TOP + 2 * pitch), PAPER)
    draw = ImageDraw.Draw(sheet)
    for row, (label, variant) in enumerate(VARIANTS.items()):
        draw.text((GAP, TOP + row * pitch + SIDE // 2), label, INK, anchor="lm", font_size=15)
        for group, (heading, shown) in enumerate(groups.items()):
            left = LEFT + group * (3 * pitch + 2 * GAP)
            if not row:
                draw.text((left, TOP // 2), heading, INK, anchor="lm", font_size=15)
            for column, variants in enumerate(shown):
                clips[left + column * pitch, TOP + row * pitch] = read_frames(Path(variants[variant]["clips"][0]))
    pictures = []
    for frames in zip(*clips.values(), strict=True):
        for corner, frame in zip(clips, frames, strict=True):
            sheet.paste(Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.LANCZOS), corner)
        pictures.append(sheet.copy())
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=1000 / FPS, loop=0)


def shoot_report(path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 1200})
        page.goto(workspace.REPORT_PAGE.resolve().as_uri())
        cards = page.locator("[data-section=typical]")
        for player in cards.locator("clip-player[autoplay]").all():
            player.evaluate("player => player.seek(6)")
        bottom = cards.evaluate("cards => cards.getBoundingClientRect().bottom")
        page.screenshot(path=path, clip={"x": 0, "y": 0, "width": 1100, "height": bottom + 16})
    Image.open(path).convert("RGB").save(path, optimize=True)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    draw_before_and_after(DOCS / "before-after.gif")
    shoot_report(DOCS / "report.png")
