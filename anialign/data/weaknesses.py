"""A valid dataset may still be weak: near-duplicates across splits, imbalance, or unreliable raters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from anialign.config.dimensions import JUDGED
from anialign.data.checks import unit_values
from anialign.data.duplicates import near_duplicates
from anialign.data.media import signature
from anialign.data.records import Prompt, RatedClip, key_frames
from anialign.data.table import Table
from anialign.reliability import alpha_interval, is_discounted, krippendorff_alpha, rater_habits

# Krippendorff's lowest limit for drawing even tentative conclusions.
LOW_AGREEMENT = 0.667
LOPSIDED = 3


def summarise(ratings: Table, scale: Sequence[float]) -> dict[str, Any]:
    rows = ratings.rows
    means = {name: float(values.mean()) for name in JUDGED if len(values := unit_values(rows, name, scale))}
    return {
        "clips": rows["clip_path"][rows["clip"] != ""].nunique(),
        "ratings": len(rows),
        "raters": rows["rater"][rows["rater"] != ""].nunique(),
        "groups": rows["group"][rows["group"] != ""].nunique(),
        "means": means,
        **rater_figures(rows),
        "problems": [asdict(problem) for problem in sorted(ratings.problems)],
    }


def rater_figures(rows: pd.DataFrame) -> dict[str, Any]:
    """Return Krippendorff's `alpha` by dimension, the figures `by_rater`, and the `weaknesses` that they show.

    Where some raters are unreliable, `alpha_of_reliable` has the agreement without their ratings.
    `alpha_interval` and `alpha_interval_of_reliable` have the ends of their 95% intervals.
    """
    given = long_ratings(rows)
    raters, is_reliable = rater_habits(given)
    alpha = _by_dimension(krippendorff_alpha, given)
    reliable = {} if is_reliable.all() else _by_dimension(krippendorff_alpha, given[is_reliable])
    weaknesses = []
    for name, value in alpha.items():
        if value is not None and value < LOW_AGREEMENT:
            rest = reliable.get(name)
            without = "" if rest in (None, value) else f", and {rest:.2f} without the unreliable raters"
            weaknesses.append(f"Raters agree little on {name} (α {value:.2f}{without}).")
    for name, habits in raters.items():
        if habits["constant"]:
            weaknesses.append(f"{name} always gives one score for {', '.join(habits['constant'])}.")
        if habits["contrary"]:
            weaknesses.append(
                f"{name} runs against the others on {', '.join(habits['contrary'])}. Is the scale reversed?"
            )
        if habits["random"]:
            weaknesses.append(f"{name} seems to answer at random: the others agree with each other, but not with them.")
    found: dict[str, Any] = {"alpha": alpha, "alpha_interval": _by_dimension(alpha_interval, given)}
    if reliable:
        found["alpha_of_reliable"] = reliable
        found["alpha_interval_of_reliable"] = _by_dimension(alpha_interval, given[is_reliable])
    return found | {"by_rater": raters, "weaknesses": weaknesses}


def disputes(rows: pd.DataFrame, by_rater: Mapping[str, Mapping[str, Any]] = {}) -> pd.DataFrame:
    """Return each clip whose reliable raters differ, with the dimension in which they differ most, the widest first.

    In a dimension with no reliable rater all count, since only the clips can show who is right.
    """
    given = long_ratings(rows)
    counts = np.ones(len(given), bool)
    for dimension, places in given.groupby("dimension", sort=False).indices.items():
        unreliable = [name for name, habits in by_rater.items() if is_discounted(habits, dimension)]
        is_reliable = ~given["rater"].iloc[places].isin(unreliable)
        counts[places] = is_reliable if is_reliable.any() else True
    ratings = given[counts].groupby(["clip", "dimension"], sort=False)["value"]
    found = pd.DataFrame({"spread": ratings.std(ddof=0), "ratings": ratings.size()}).reset_index()
    return found[found["spread"] > 1e-9].sort_values(["spread", "ratings"], ascending=False).drop_duplicates("clip")


def clip_means(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each clip's mean rating in each dimension, with its 95% t interval where it has two ratings or more."""
    found = (
        long_ratings(rows)
        .groupby(["clip", "dimension"], sort=False)["value"]
        .agg(["size", "mean", "sem"])
        .reset_index()
    )
    half = stdtrit(found["size"] - 1, 0.975) * found.pop("sem")
    return found.rename(columns={"size": "ratings"}).assign(low=found["mean"] - half, high=found["mean"] + half)


def twins(clips: Sequence[RatedClip], prompts: Sequence[Prompt]) -> list[dict[str, str]]:
    """Return the near-duplicates that lie in different splits, which leak test data into training."""
    records: list[RatedClip | Prompt] = [*clips, *prompts]
    images = {content: (path, record.split) for record in records for content, path in key_frames(record).items()}
    found = []
    for kind, files in (("clip", {clip.content: (clip.clip, clip.split) for clip in clips}), ("image", images)):
        signatures = [signature(Path(path), content, kind == "image") for content, (path, _) in files.items()]
        listed = list(files.values())
        for one, other in near_duplicates(signatures, [split for _, split in listed]):
            found.append(
                {
                    "kind": kind,
                    **dict(zip(("file", "split", "twin", "twin_split"), listed[one] + listed[other], strict=True)),
                }
            )
    return found


def balance(labels: pd.Series, what: str) -> tuple[dict[str, int], list[str]]:
    counts = labels[labels != ""].value_counts()
    lopsided = len(counts) > 1 and counts.iloc[0] > LOPSIDED * counts.iloc[1:].mean()
    weakness = (
        f"The {what} are out of balance: {counts.index[0]} has {counts.iloc[0] / counts.sum():.0%}." if lopsided else ""
    )
    return counts.to_dict(), [weakness] if weakness else []


def long_ratings(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a table with a row for each rating. `unit` numbers the pairs of clip and dimension."""
    clip, parts = pd.factorize(rows["clip_path"])[0] * len(JUDGED), []
    for number, name in enumerate(JUDGED):
        columns = {
            "clip": rows["clip_path"],
            "rater": rows["rater"],
            "value": rows[f"{name}_value"],
            "unit": clip + number,
        }
        parts.append(pd.DataFrame(columns).dropna().assign(dimension=name))
    return pd.concat(parts, ignore_index=True)


def _by_dimension[T](figure: Callable[[np.ndarray, np.ndarray], T], given: pd.DataFrame) -> dict[str, T]:
    return {
        name: figure(ratings["unit"].to_numpy(), ratings["value"].to_numpy())
        for name, ratings in given.groupby("dimension", sort=False)
    }
