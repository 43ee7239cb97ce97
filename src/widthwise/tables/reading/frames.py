"""Data frames and arrays. Their text is read as a file's is, and their numbers stay as they are."""

import numbers
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.cells import Cells, tidy
from widthwise.tables.reading.columns import Column, Conventions, Instructions, read_as_feature
from widthwise.tables.reading.levels import MAX_LEVELS, as_category
from widthwise.tables.reading.numbers import Number
from widthwise.tables.reading.table import as_feature, imputed

_CONVENTIONS = Conventions(Instructions(()), ",", ())


def decide_columns(frame: Any, names: Sequence[str]) -> tuple[tuple[Column, ...], list[str]]:
    """The readings of the columns that can serve as features, and remarks on what is left out."""
    features, remarks = [], list[str]()
    for number, name in enumerate(names):
        values = _column(frame, number)
        if (numeric := _numbers(values)) is not None:
            features.append(Column(name, Number()))
            remarks += imputed(features[-1], Cells("X", name, "", ()), numeric)
            continue
        cells = _cells(name, values)
        with _worded_for_frames():
            if str(values.dtype).lower() in ("category", "categorical", "bool", "boolean"):
                usual = dict(Counter(filter(None, cells.texts)).most_common(MAX_LEVELS))
                kept = cells.take([text in usual for text in cells.texts])
                reading: Any = as_category(kept, verbatim=True)
            else:
                reading = read_as_feature(cells, _CONVENTIONS, categorical=False)
            if feature := as_feature(cells, reading, remarks, missing=("",)):
                features.append(feature[0])
                remarks += imputed(feature[0], cells, feature[1])
    if not features:
        raise InvalidInput("X has no column to predict from: each is constant, or an identifier.")
    return tuple(features), [re.sub(r": --missing .*", ".", remark) for remark in remarks]


def read_frame(frame: Any, names: Sequence[str], features: Sequence[Column]) -> np.ndarray:
    """The inputs, with NaN for gaps, of a frame whose columns have these `names`."""
    positions, parts = {name: number for number, name in enumerate(names)}, []
    for column in features:
        values, reading = _column(frame, positions[column.name]), column.reading
        numeric = _numbers(values) if isinstance(reading, Number) else None
        if numeric is None or any(column.missing) or reading.unit == "%":  # type: ignore[union-attr]
            cells = _cells(column.name, values).without(column.missing)
            if numeric is not None and isinstance(reading, Number):
                reading = replace(reading, decimal="point")
            with _worded_for_frames():
                numeric = _CONVENTIONS.carry_over(reading, cells, ",").read(cells)
        if np.isinf(numeric).any():
            raise InvalidInput(f"X holds infinity in column {column.name!r}: use NaN for a gap.")
        parts.append(numeric)
    return np.column_stack(parts)


def _column(frame: Any, number: int) -> Any:
    return frame.iloc[:, number] if hasattr(frame, "iloc") else frame[:, number]


def _gaps(values: Any) -> np.ndarray:
    if hasattr(values, "isna"):
        return np.asarray(values.isna())
    return np.array([str(value) in ("nan", "NaT", "<NA>") or value is None for value in values])


def _numbers(values: Any) -> np.ndarray | None:
    """The values, if the column's type or else each cell is a real number."""
    kind = getattr(values.dtype, "kind", "O")
    if kind == "c":
        raise InvalidInput("Complex data not supported: X must hold real numbers.")
    if kind == "m":
        return np.asarray(values) / np.timedelta64(1, "D")
    if kind in "iuf" and isinstance(values.dtype, np.dtype):
        return np.asarray(values, np.float64)
    if kind not in "iufO" or str(values.dtype) == "category":
        return None
    cells = np.where(_gaps(values), np.nan, np.asarray(values, object))
    real = all(isinstance(cell, numbers.Real) and not isinstance(cell, bool) for cell in cells)
    return cells.astype(np.float64) if real else None


def _cells(name: str, values: Any) -> Cells:
    texts = ["" if gap else str(value) for value, gap in zip(values, _gaps(values), strict=True)]
    return Cells("X", name, "\n".join(tidy(texts)), range(len(texts)))


@contextmanager
def _worded_for_frames() -> Iterator[None]:
    """A frame has rows for lines, and types in place of the command's options."""
    try:
        yield
    except InvalidInput as error:
        advice = ": correct the cell, or give the column a numeric, datetime or category type."
        message = re.sub(r": [^:]*--[a-z][^:]*$", advice, str(error))
        raise InvalidInput(message.replace("X, line", "X, row", 1)) from None
