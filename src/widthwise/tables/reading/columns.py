"""Decide what each training column is, and encode any sheet's columns accordingly."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widthwise.tables.reading.numbers import NumberReader, is_missing, numeric_unit
from widthwise.tables.reading.sheet import Sheet, key

MAX_LEVELS = 50
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|key)|row|no\.?|nr\.?|#|unnamed: \d+|\(column \d+\))"
    r"|.*[a-z]I[dD]"
)


class Column(NamedTuple):
    """A column by name: text with these `levels`, or else numbers that `unit` may follow."""

    name: str
    levels: tuple[str, ...] | None = None
    unit: str = ""

    def encode(self, sheet: Sheet, numbers: NumberReader) -> NDArray[np.float64]:
        """(rows, 1), or one indicator for each level; NaN for a missing or unknown value."""
        position = sheet.require(self.name)
        if self.levels is None:
            return np.array(numbers.read(position, self.unit))[:, None]
        known = {key(level): number for number, level in enumerate(self.levels)}
        rows = np.vstack([np.eye(len(known)), np.full(len(known), np.nan)])
        return rows[[known.get(key(cell), -1) for cell in sheet.cells(position)]]


def levels_of(cells: list[str]) -> tuple[str, ...]:
    """The distinct values in any letter case, sorted, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        if not is_missing(cell):
            spellings.setdefault(key(cell), cell)
    return tuple(spellings[level] for level in sorted(spellings))


def classify(sheet: Sheet, numbers: NumberReader, position: int) -> tuple[Column, str | None]:
    """The column, and any reason to leave it out: empty, constant, identifier or counter."""
    name, cells = sheet.header[position], sheet.cells(position)
    present = [cell for cell in cells if not is_missing(cell)]
    distinct = set(present)
    if not present:
        return Column(name), "empty"
    whole = not any("." in cell or "," in cell for cell in distinct)
    if _IDENTIFIER_NAME.fullmatch(name) and len(distinct) == len(present) and whole:
        return Column(name), "identifier"
    if (unit := numeric_unit(cells)) is None:
        column = Column(name, levels := levels_of(cells))
        few = len(levels) <= min(MAX_LEVELS, max(len(present) / 2, min(len(present) - 1, 3)))
        return column, "constant" if len(levels) == 1 else None if few else "identifier"
    column, values = Column(name, unit=unit), np.array(numbers.read(position, unit))
    if np.nanmin(values) == np.nanmax(values):
        return column, "constant"
    counts_rows = position == 0 and len(values) >= 10 and values[0] in (0, 1)
    return column, "counter" if counts_rows and (np.diff(values) == 1).all() else None
