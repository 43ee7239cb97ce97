"""Remarks on what in a table may spoil its predictions."""

from collections.abc import Iterator

import numpy as np

from widthwise.tables.fitting.model import Model
from widthwise.tables.reading.columns import Column, Schema
from widthwise.tables.reading.dates import Date, as_text
from widthwise.tables.reading.sentinels import are_codes
from widthwise.tables.reading.table import Table

_OUTLYING = 20  # times the span of the middle four fifths of a column
_FEWEST_ROWS = 10  # below which the noise is large for want of rows, whatever the signal


def about_training(training: Table, model: Model) -> list[str]:
    """Stray values and copies, and numeric targets that look like classes or show no signal."""
    remarks = []
    for column, number in _numeric_features(training.schema):
        if not isinstance(column.reading, Date):
            remarks += _outlier(column.name, training.x[:, number], training.lines)
    if copies := len(training.x) - model.observations:
        remarks.append(f"Copies among the training rows: {copies:,}. They add only weight.")
    if model.classes is not None:
        return remarks
    columns = training.y.reshape(len(training.y), -1).T
    for column, values, noise in zip(
        training.schema.targets, columns, model.noise.flat, strict=True
    ):
        remarks += _outlier(column.name, values, training.lines)
        if len(np.unique(values)) == 2 < len(values):
            remarks.append(f"{column.name!r} has only two values: --classify gives probabilities.")
        with np.errstate(over="ignore"):
            if len(values) >= _FEWEST_ROWS and noise > 0.9 * values.var() > 0:
                remarks.append(f"Found little or no signal: {column.name!r} is mostly noise.")
    return remarks


def about_test_rows(testing: Table, model: Model) -> list[str]:
    """Blank rows, and values that call for extrapolation or may be codes such as -999."""
    remarks, seen = [], model.inputs.scaler.undo(model.inputs.rows)
    if (blank := np.isnan(testing.x).all(axis=1)).any():  # such as a row of units
        remarks.append(f"Line {testing.lines[blank][0]} of the test rows has no feature's value.")
    for column, number in _numeric_features(testing.schema):
        asked, dated = testing.x[:, number], isinstance(column.reading, Date)
        low, high = np.fmin.reduce(seen[:, number]), np.fmax.reduce(seen[:, number])
        remarks += [] if dated else _code(column.name, seen[:, number], asked, testing.lines)
        if (far := np.abs(asked - (low + high) / 2) > 1.5 * (high - low)).any():
            value, first, last = map(
                as_text if dated else "{:g}".format, (asked[far][0], low, high)
            )
            remarks.append(
                f"Line {testing.lines[far][0]} of the test rows has {column.name!r} = {value}, "
                f"far outside the training range of {first} to {last}: "
                "its error bar may be too narrow."
            )
    if model.classes is None:
        columns = testing.y.reshape(len(testing.y), -1).T
        for column, each, asked in zip(
            testing.schema.targets, model.predictors, columns, strict=True
        ):
            seen = each.plan.warp.undo(each.plan.targets)[:, 0]
            remarks += _code(column.name, seen, asked, testing.lines)
    return remarks


def about_coverage(coverage: np.ndarray, rows: int) -> list[str]:
    """Intervals that miss more often than chance explains."""
    if np.min(coverage) >= min(0.95 - 4 * np.sqrt(0.95 * 0.05 / rows), 0.9):
        return []
    return ["The 95% intervals miss too often here: this network and noise do not suit the data."]


def _numeric_features(schema: Schema) -> Iterator[tuple[Column, int]]:
    """Each with the number of its input."""
    pairs = zip(schema.features, np.unique(schema.columns, return_index=True)[1], strict=True)
    return ((column, number) for column, number in pairs if column.levels is None)


def _code(name: str, seen: np.ndarray, asked: np.ndarray, lines: np.ndarray) -> list[str]:
    coded = np.flatnonzero(are_codes(asked, np.fmin.reduce(seen), np.fmax.reduce(seen)))
    return [
        f"Line {lines[row]} of the test rows has {name!r} = {asked[row]:g}: if that stands for no "
        f"value, pass --missing {asked[row]:g}."
        for row in coded[:1]
    ]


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
