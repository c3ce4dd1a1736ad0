"""Draws the README's two pictures from a finished demo: python docs/write_pictures.py DIR"""

import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from anialign import workspace
from anialign.io.files import read_json
from anialign.io.video import read_frames

DOCS, SIDE, LABEL, VARIANTS = Path(__file__).resolve().parent, 128, 56, {"before": "baseline", "after": "gapo"}
os.chdir(sys.argv[1])

prompts = [row["variants"] for row in read_json(workspace.EVALUATION)["by_prompt"]]
ranked = sorted(prompts, key=lambda variants: variants["gapo"]["gain"])
shown = ranked[len(ranked) // 2 - 1 :][:3] + ranked[-3:]
rows = [
    np.concatenate([read_frames(Path(case[name]["clips"][0])) for case in shown], axis=2) for name in VARIANTS.values()
]
pictures = []
for frame in np.concatenate(rows, axis=1):
    picture = Image.new("RGB", (LABEL + SIDE * len(shown), 2 * SIDE), "white")
    picture.paste(Image.fromarray(frame).resize((SIDE * len(shown), 2 * SIDE), Image.Resampling.LANCZOS), (LABEL, 0))
    for row, label in enumerate(VARIANTS):
        ImageDraw.Draw(picture).text((4, SIDE * row + SIDE // 2), label, "black", anchor="lm", font_size=15)
    pictures.append(picture)
pictures[0].save(DOCS / "before-after.gif", save_all=True, append_images=pictures[1:], duration=125, loop=0)

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
        viewport={"width": 1200, "height": 1000}
    )
    page.goto(workspace.REPORT_PAGE.resolve().as_uri())
    for player in page.locator("[data-section=typical] clip-player[autoplay]").all():
        player.evaluate("player => player.seek(6)")
    cards = page.locator("[data-section=typical]").evaluate("cards => cards.getBoundingClientRect().bottom")
    shot = page.screenshot(clip={"x": 0, "y": 0, "width": 1200, "height": cards + 16})
# A palette keeps the file small.
Image.open(io.BytesIO(shot)).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(
    DOCS / "report.png", optimize=True
)
