"""Remarks on what in a table may spoil its predictions."""

import numpy as np

from widthwise.tables.reading.dates import Date, as_text
from widthwise.tables.reading.sentinels import are_codes
from widthwise.tables.reading.table import Table

_OUTLYING = 20  # times the span of the middle four fifths of a column


def about_inputs(training: Table, testing: Table) -> list[str]:
    """Stray values among the numeric features, and test rows that call for extrapolation."""
    remarks, start = [], 0
    for column in training.schema.features:
        if column.levels is None:
            seen, asked = training.x[:, start], testing.x[:, start]
            low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
            dated = isinstance(column.reading, Date)
            remarks += [] if dated else _outlier(column.name, seen, training.lines)
            remarks += [] if dated else about_codes(column.name, seen, asked, testing.lines)
            if (far := np.abs(asked - (low + high) / 2) > 1.5 * (high - low)).any():
                value, first, last = map(
                    as_text if dated else "{:g}".format, (asked[far][0], low, high)
                )
                remarks.append(
                    f"Line {testing.lines[far][0]} of the test rows has {column.name!r} = {value}, "
                    f"far outside the training range of {first} to {last}: "
                    "its error bar may be too narrow."
                )
        start += len(column.levels or "1")
    return remarks


def about_targets(training: Table, noises: np.ndarray) -> list[str]:
    """Numeric targets that have a stray value, look like classes, or show no signal."""
    remarks, columns = [], training.y.reshape(len(training.y), -1).T
    for column, values, noise in zip(training.schema.targets, columns, noises.flat, strict=True):
        remarks += _outlier(column.name, values, training.lines)
        if len(np.unique(values)) == 2 < len(values):
            remarks.append(f"{column.name!r} has only two values: --classify gives probabilities.")
        if noise > 0.9 * values.var() > 0:
            remarks.append(f"Found little or no signal: {column.name!r} is taken as mostly noise.")
    return remarks


def about_codes(name: str, seen: np.ndarray, asked: np.ndarray, lines: np.ndarray) -> list[str]:
    """A test row with a value such as -999, which the training rows do not come near."""
    coded = np.flatnonzero(are_codes(asked, np.fmin.reduce(seen), np.fmax.reduce(seen)))
    return [
        f"Line {lines[row]} of the test rows has {name!r} = {asked[row]:g}: if that stands for no "
        f"value, pass --missing {asked[row]:g}."
        for row in coded[:1]
    ]


def about_coverage(coverage: np.ndarray, rows: int) -> list[str]:
    """Intervals that miss more often than chance explains."""
    if np.min(coverage) >= min(0.95 - 4 * np.sqrt(0.95 * 0.05 / rows), 0.9):
        return []
    return ["The 95% intervals miss too often here: this network and noise do not suit the data."]


def _outlier(name: str, values: np.ndarray, lines: np.ndarray) -> list[str]:
    values, lines = values[~np.isnan(values)], lines[~np.isnan(values)]
    if len(values) < 10:
        return []
    low, middle, high = np.percentile(values, [10, 50, 90])
    worst = np.argmax(np.abs(values - middle))
    if high == low or abs(values[worst] - middle) <= _OUTLYING * (high - low):
        return []
    return [
        f"Line {lines[worst]} has {name!r} = {values[worst]:g}, far from the rest: is it right?"
    ]
