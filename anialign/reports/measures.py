"""The tables of every measure, which the evaluation's page and the comparison's share."""

from collections.abc import Mapping
from typing import Any

from anialign.models.evaluation.metrics.catalogue import VBENCH, Measure
from anialign.reports.glossary import GROUPS, MEANINGS

NO_CAMERA = "No prompt names a camera move, so camera motion is left out of the I2V score and the total."


def measure_groups(evaluation: Mapping[str, Any], measures: Mapping[str, Measure]) -> dict[str, dict[str, Any]]:
    """Return each group of measures by its title, with a note on it and a row for each."""
    groups: dict[str, dict[str, Any]] = {}
    for name, found in evaluation["measures"].items():
        measure = measures[name]
        row = {
            "name": name,
            "title": measure.title,
            "meaning": MEANINGS.get(name, ""),
            "limit": None if measure.tolerance is None else -measure.tolerance,
            "gains": {variant: results["gains"].get(name) for variant, results in evaluation["variants"].items()},
            **found,
        }
        groups.setdefault(measure.group, {"note": GROUPS[measure.group], "rows": []})["rows"].append(row)
    if VBENCH in groups and "vbench_camera_motion" not in evaluation["measures"]:
        groups[VBENCH]["note"] += f" {NO_CAMERA}"
    return groups
