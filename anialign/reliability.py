"""How far raters agree, and which of them cannot be relied on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

FEWEST_TO_JUDGE_A_RATER = 10
FEWEST_UNITS_FOR_AN_INTERVAL = 10
# Standard errors. Chance goes this far once in 160 tries, and each rater is tried in each dimension.
SURE = 2.5
# A correlation closer to zero than this is no agreement, and no opposition.
WEAK = 0.3


def krippendorff_alpha(units: np.ndarray, values: np.ndarray, nominal: bool = False) -> float | None:
    """Return Krippendorff's alpha: 1 is full agreement, 0 is chance, and None is too little data.

    `units` names what each value is about. Values are on an interval scale unless `nominal`.
    """
    unit = np.unique(units, return_inverse=True)[1]
    paired = np.bincount(unit)[unit] > 1
    unit, values = np.unique(unit[paired], return_inverse=True)[1], values[paired]
    if len(np.unique(values)) < 2:
        return None
    # Squared distances between indicators are the nominal metric, but for a factor that cancels.
    columns = [values == value for value in np.unique(values)] if nominal else [values]
    sizes, within, between = np.bincount(unit), 0.0, 0.0
    for column in (column.astype(float) for column in columns):
        spread = np.bincount(unit, np.square(column - (np.bincount(unit, column) / sizes)[unit]))
        within += (spread * sizes / (sizes - 1)).sum() / len(values)
        between += column.var(ddof=1)
    return float(1 - within / between)


def alpha_interval(units: np.ndarray, values: np.ndarray) -> list[float] | None:
    """Return the 95% interval of alpha on an interval scale, by a jackknife that leaves out one unit at a time."""
    unit = np.unique(units, return_inverse=True)[1]
    by_unit = np.array([np.bincount(unit, values.astype(float) ** power) for power in range(3)])
    sizes, sums, squares = by_unit[:, by_unit[0] > 1]
    if len(sizes) < FEWEST_UNITS_FOR_AN_INTERVAL:
        return None
    # Alpha needs only these four totals, so leaving a unit out is a subtraction.
    parts = np.array([sizes, sums, squares, (squares * sizes - sums**2) / (sizes - 1)])
    count, total, total_of_squares, within = parts.sum(axis=1, keepdims=True) - parts
    between = (total_of_squares - total**2 / count) / (count - 1)
    if between.min() < 1e-9 or (alpha := krippendorff_alpha(units, values)) is None:
        return None
    half = stdtrit(len(sizes) - 1, 0.975) * np.sqrt((len(sizes) - 1) * np.var(within / count / between))
    return [float(max(alpha - half, -1)), float(min(alpha + half, 1))]


def is_discounted(habits: Mapping[str, Any], dimension: str) -> bool:
    """Whether a rater's entry from `rater_habits` has a fault that touches their ratings in this dimension."""
    return habits["random"] or dimension in habits["constant"] + habits["contrary"]


def rater_habits(given: pd.DataFrame) -> tuple[dict[str, dict[str, Any]], np.ndarray]:
    """Return each named rater's figures and faults, and a mask of the ratings that have none of the faults.

    `given` has a row for each rating, with its `rater`, `dimension`, `value`, and a number for its `unit`.
    A rater is measured against the reliable others alone, or one reversed rater would cancel a good one.
    """
    given = given.assign(rater=given["rater"].astype("category"))
    is_reliable = np.ones(len(given), bool)
    totals = given[given["rater"] != ""].groupby("rater")["value"].agg(ratings="size", mean="mean")
    raters: dict[str, dict[str, Any]] = {
        name: {**figures, "correlation": None, "interval": None, "constant": [], "contrary": [], "random": False}
        for name, figures in totals.to_dict("index").items()
    }
    for dimension, rows in given.groupby("dimension", sort=False).indices.items():
        rated = given.iloc[rows]
        counts = rated.groupby("rater")["value"].agg(["size", "nunique"]).drop("", errors="ignore")
        constant = list(counts.index[(counts["size"] >= FEWEST_TO_JUDGE_A_RATER) & (counts["nunique"] == 1)])
        contrary = _contrary(rated[~rated["rater"].isin(constant)])
        for fault, names in (("constant", constant), ("contrary", contrary)):
            for name in names:
                raters[name][fault].append(dimension)
        is_reliable[rows] = ~rated["rater"].isin(constant + contrary)
    # A dimension that everyone marks high would otherwise pass for agreement on the clips.
    centred = given.assign(value=given["value"] - given.groupby("dimension")["value"].transform("mean"))
    for name in _random(centred[is_reliable]):
        raters[name]["random"] = True
        is_reliable &= (given["rater"] != name).to_numpy()
    # Where two raters oppose each other, neither is reliable, and each has only the other to be measured against.
    agreement = _agreement(centred, is_reliable).combine_first(_agreement(centred, np.ones(len(given), bool)))
    # On a clip or two, an honest newcomer can get -1.
    enough = agreement[agreement["shared"] >= FEWEST_TO_JUDGE_A_RATER]
    for name, correlation, shared in enough[["correlation", "shared"]].itertuples():
        raters[name] |= {"correlation": float(correlation), "interval": _interval(correlation, shared)}
    return raters, is_reliable


def _interval(correlation: float, count: float) -> list[float]:
    """Return a correlation's 95% interval, by Fisher's transformation."""
    ends = np.tanh(np.arctanh(np.clip(correlation, -0.99, 0.99)) + np.array([-1.96, 1.96]) / np.sqrt(count - 3))
    return [float(min(ends[0], correlation)), float(max(ends[1], correlation))]


def _contrary(rated: pd.DataFrame) -> list[str]:
    """Return the raters who run against the rest in one dimension. They are taken out one by one, the worst first."""

    def opposed(without: list[str]) -> list[str]:
        found = _agreement(rated, ~rated["rater"].isin(without).to_numpy()).drop(without, errors="ignore")
        is_opposed = (found["correlation"] < -WEAK) & (_errors_below(found, 0) > SURE)
        return list(found.index[is_opposed & (found["shared"] >= FEWEST_TO_JUDGE_A_RATER)])

    names: list[str] = []
    while worst := opposed(names)[:1]:
        names += worst
    # With no majority, nothing says which side has the scale the right way round.
    return names if 2 * len(names) < rated["rater"].nunique() else opposed([])


def _random(rated: pd.DataFrame) -> list[str]:
    """Return the raters who do not agree with the rest, while the rest surely agree better with each other."""
    first = _agreement(rated, np.ones(len(rated), bool))
    suspects = first.index[(first["correlation"] < WEAK) & (first["shared"] >= FEWEST_TO_JUDGE_A_RATER)]
    found = _agreement(rated, ~rated["rater"].isin(suspects).to_numpy())
    is_suspect = found.index.isin(suspects)
    usual = found["correlation"][~is_suspect].median()
    is_random = is_suspect & (found["correlation"] < WEAK) & (_errors_below(found, usual) > SURE)
    return list(found.index[is_random]) if usual > WEAK else []


def _agreement(rated: pd.DataFrame, counts: np.ndarray) -> pd.DataFrame:
    """Return each named rater's `correlation` with the mean of the others' ratings that count, the lowest first."""
    unit, value = rated["unit"].to_numpy(), rated["value"].to_numpy(float)
    others = np.bincount(unit, counts)[unit] - counts
    consensus = (np.bincount(unit, value * counts)[unit] - value * counts) / np.maximum(others, 1)
    pairs = pd.DataFrame({"ours": value, "theirs": consensus}, rated.index)[(others > 0) & (rated["rater"] != "")]
    rater = rated["rater"][pairs.index]
    pairs -= pairs.groupby(rater).transform("mean")
    sums = pairs.pow(2).assign(both=pairs["ours"] * pairs["theirs"], shared=1).groupby(rater).sum()
    sums = sums[(sums["ours"] > 1e-9) & (sums["theirs"] > 1e-9)]
    correlation = (sums["both"] / np.sqrt(sums["ours"] * sums["theirs"])).clip(-1, 1)
    return pd.DataFrame({"correlation": correlation, "shared": sums["shared"]}).sort_values("correlation")


def _errors_below(agreement: pd.DataFrame, level: float) -> pd.Series:
    """Return by how many standard errors each correlation lies below a level, by Fisher's transformation."""
    gap = np.arctanh(np.clip(level, -0.99, 0.99)) - np.arctanh(agreement["correlation"].clip(-0.99, 0.99))
    return gap * np.sqrt((agreement["shared"] - 3).clip(lower=0))
