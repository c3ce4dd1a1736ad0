"""A report's gallery has a row for each prompt, with its pictures, its clips and the scores that moved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anialign.io.progress import track
from anialign.reports.previews import Previews

TYPICAL, EXTREME = 2, 4
KEY_FRAMES = {"image": "start image", "last_image": "last key frame"}


def gallery(
    prompts: Sequence[Mapping[str, Any]], shown: Sequence[str], judged: str, against: str, folder: Path | None
) -> dict[str, Any]:
    """Return the `rows`, worst first, and those that are `typical`, `worst` and `best`.

    `prompts` are `prompt_rows`, with gains over the variant `against`. `shown` is the order of each row's clips.
    """
    rows = [_row(number, prompt, shown, judged, against) for number, prompt in enumerate(prompts, 1)]
    rows.sort(key=lambda row: (row["gain"] is None, row["gain"]))
    ranked = [row for row in rows if row["gain"] is not None] or rows
    first = max((len(ranked) - TYPICAL + 1) // 2, 0)
    sections = {
        "typical": ranked[first : first + TYPICAL],
        "worst": ranked[:first][:EXTREME],
        "best": ranked[first + TYPICAL :][::-1][:EXTREME],
    }
    featured = [row for section in sections.values() for row in section]
    for row in featured:
        row["is_featured"] = True
    by_interest = featured + [row for row in rows if not row["is_featured"]]
    # Every prompt gets its first seed into the page before any gets a second.
    takes = [(row, seed) for row in by_interest for seed in row["seeds"][:1]]
    takes += [(row, seed) for row in by_interest for seed in row["seeds"][1:]]
    previews = Previews(folder)
    for row, seed in track(takes, "previews"):
        pictures = list(row["pictures"].values()) if seed is row["seeds"][0] else []
        row["previews"] |= previews.of([clip["path"] for clip in seed["clips"]], pictures)
    is_linked = any(not preview.is_inside for row in rows for preview in row["previews"].values())
    return {"rows": rows, **sections, "judged": judged, "against": against, "is_linked": is_linked}


def _row(number: int, prompt: Mapping[str, Any], shown: Sequence[str], judged: str, against: str) -> dict[str, Any]:
    variants = prompt["variants"]
    gain = variants[judged]["gain"]
    seeds: list[dict[str, Any]] = []
    for seed in range(max(len(variant["clips"]) for variant in variants.values())):
        rewards = {
            name: reward for name in shown for reward in variants[name]["rewards"][seed:][:1] if reward is not None
        }
        clips = [
            {"name": name, "reward": rewards[name], "path": Path(variants[name]["clips"][seed])} for name in rewards
        ]
        change = rewards[judged] - rewards[against] if {judged, against} <= rewards.keys() else None
        if clips:
            seeds.append({"number": seed + 1, "clips": clips, "gain": change})
    # The seed that is shown first is the one most like the prompt's mean.
    seeds.sort(key=lambda seed: (seed["gain"] is None, abs((seed["gain"] or 0) - (gain or 0))))
    files = [Path(clip).name for variant in variants.values() for clip in variant["clips"] if clip]
    return {
        "number": number,
        "title": prompt["prompt"] or next(iter(files), ""),
        "pictures": {caption: Path(prompt[key]) for key, caption in KEY_FRAMES.items() if prompt[key] and seeds},
        "gain": gain,
        "moved": variants[judged]["moved"],
        "seeds": seeds,
        "previews": {},
        "is_featured": False,
    }
