"""Tell the notes and totals under a table from its last rows."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.cells import Cells, is_marker, tidy
from widthwise.tables.reading.numbers import Number, as_number, form_of

_SUM = re.compile(r"(grand |sub)?(totals?|sum)\b.{0,20}", re.IGNORECASE)
_MEAN = re.compile(r"(average|avg\.?|mean):?", re.IGNORECASE)
_NOTE = re.compile(r"```|[#*©]+ .*|(sources?|notes?|(generated|exported)[\w ]*):.*", re.IGNORECASE)
# With fewer rows above it, a row without a label is too likely to be their sum by chance.
_FEWEST_SUMMED = 5
_MOST_SUMMARIES = 3


def is_note(rows: Sequence[Sequence[str]], *, predicting: bool) -> bool:
    """Whether the last row is prose. One that is to be predicted gets the benefit of any doubt."""
    first, *rest = tidy(rows[-1])
    if any(rest) or is_marker(first.replace("`", "x")) or form_of(first):
        return False
    above = tidy([row[0] for row in rows[:-1]])
    if first in above:
        return False
    among_numbers = all(re.match(r"[\W\d]|$", cell) or is_marker(cell) for cell in above)
    words = len(re.findall(r"[^\W\d]{2,}", first))
    beyond_doubt = (among_numbers and any(above)) or (not rest and words > 3)
    return bool(_NOTE.fullmatch(first)) or (words > 1 and (beyond_doubt or not predicting))


def is_labelled(columns: Sequence[Cells], row: int) -> bool:
    """Whether the row says "Total" or "Average", as no row above it does."""
    return _says(_SUM, columns, row) or _says(_MEAN, columns, row)


def summary_rows(columns: Sequence[Cells], *, predicting: bool) -> int:
    """How many last rows are totals or averages, as their numbers bear out."""
    rows = len(columns[0].lines)
    start = rows
    while start > max(rows - _MOST_SUMMARIES, 2) and is_labelled(columns, start - 1):
        start -= 1
    for first in range(start, rows):
        if all(_summarises(columns, row, first, predicting) for row in range(first, rows)):
            return rows - first
    # Without a label that we know, every number must be a sum, and one far too large for a row.
    large = False
    for cells in columns if rows > _FEWEST_SUMMED else ():
        if finding := _examine(cells, rows - 1, rows - 1):
            if not finding.is_sum:
                return 0
            large |= finding.is_large
    return int(large)


class _Finding(NamedTuple):
    is_sum: bool
    is_mean: bool
    is_large: bool


def _says(label: re.Pattern[str], columns: Sequence[Cells], row: int) -> bool:
    return any(label.fullmatch(c.cell(row)) and c.texts.index(c.cell(row)) == row for c in columns)


def _summarises(columns: Sequence[Cells], row: int, above: int, predicting: bool) -> bool:
    found = [f for c in columns if (f := _examine(c, row, above))]
    if _says(_SUM, columns, row) and any(finding.is_sum for finding in found):
        return True
    # Among a few test rows, one that is rated "Average" may well be their mean.
    enough = not predicting or above >= _FEWEST_SUMMED
    return enough and 2 * sum(finding.is_mean for finding in found) > len(found)


def _examine(cells: Cells, row: int, above: int) -> _Finding | None:
    """What a number is to the first rows, up to its rounding; None if they cannot tell."""
    if not form_of(cells.cell(row)):
        return None
    column = replace(cells, text="\n".join(cells.texts[:above]))
    cell = replace(cells, text=cells.texts[row])
    reading, own = as_number(column), as_number(cell)
    if not (reading and own) or set(column.texts) == set(cell.texts):
        return None
    findings = [_Finding(False, False, False)]
    for mark in [reading.decimal] if reading.decimal else ["point", "comma"]:
        with contextlib.suppress(InvalidInput):
            values = Number(mark, reading.unit).read(column)
            values, (claim,) = values[~np.isnan(values)], Number(mark, own.unit).read(cell)
            fraction = re.search(r"\.(\d+)" if mark == "point" else r",(\d+)", cell.plain)
            step = 10.0 ** -len(fraction[1] if fraction else "") / (100 if own.unit == "%" else 1)
            # The rows may have been rounded after they were summed.
            slack = min(step * (len(values) ** 0.5 if fraction else 0.5), 0.01 * abs(claim))
            is_sum = math.isclose(values.sum(), claim, abs_tol=slack)
            is_mean = math.isclose(values.mean(), claim, abs_tol=0.51 * step)
            findings.append(_Finding(is_sum, is_mean, abs(claim) > 2 * np.abs(values).max()))
    return max(findings)
