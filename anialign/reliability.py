"""Krippendorff's alpha measures how far raters agree."""

import numpy as np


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
