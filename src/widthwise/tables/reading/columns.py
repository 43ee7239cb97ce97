"""Decide one reading for each column of the training file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.cells import Cells, is_marker
from widthwise.tables.reading.dates import Date, as_date
from widthwise.tables.reading.levels import MAX_LEVELS, Category, as_category
from widthwise.tables.reading.numbers import Number, as_number, doubtful_marks, form_of

Reading = Number | Date | Category

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|key)|row|no\.?|nr\.?|#|unnamed: \d+|\(column \d+\))"
    r"|.*[a-z]I[dD]"
)
_CODE = re.compile(r"[A-Z][A-Za-z\d/. -]*999")  # the shape of XQ 465192
_SPELLINGS = 20  # of each level, at the very most
_SHARE_OF_CODES = 0.05  # fewer may be slips in a column of numbers


class Instructions(NamedTuple):
    """What the user says about the files. A marker in `missing` may be written COLUMN=MARKER."""

    targets: Sequence[str]
    ignore: Sequence[str] = ()
    classify: bool = False
    encoding: str = "utf-8"
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()


@dataclass(frozen=True)
class Column:
    """A column's name and reading, and the user's own markers for its missing values."""

    name: str
    reading: Reading
    missing: tuple[str, ...] = ()

    @property
    def levels(self) -> tuple[str, ...] | None:
        """A category's levels, each of which has an indicator."""
        return self.reading.levels if isinstance(self.reading, Category) else None


@dataclass(frozen=True)
class Schema:
    """All that is needed to read a test file as the training file was read: plain data."""

    features: tuple[Column, ...]
    targets: tuple[Column, ...]
    identifiers: tuple[str, ...] = ()
    delimiter: str = ","

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The target's levels, or None for regression."""
        return self.targets[0].levels

    @property
    def columns(self) -> np.ndarray:
        """For each input, the number of its feature: a category has an input for each level."""
        sizes = [len(column.levels) if column.levels else 1 for column in self.features]
        return np.repeat(np.arange(len(sizes)), sizes)


@dataclass(frozen=True)
class Conventions:
    """What settles 1.234 and 01/02/2024 in one file, where their own column does not."""

    given: Instructions
    delimiter: str
    columns: Sequence[Cells]

    def number(self, cells: Cells, expected: str | None = None) -> Number | None:
        """The decimal mark is the column's, or else the user's, the file's or the delimiter's.

        The delimiter is too weak a sign to overrule a mark that is `expected`.
        """
        if (number := as_number(cells)) is None or number.decimal:
            return number
        marks = {self.given.decimal} if self.given.decimal else self._marks
        if not marks and (doubtful := doubtful_marks(cells)):
            usual = "comma" if self.delimiter == ";" else "point"
            if (self.delimiter == "," or doubtful == {usual}) and expected in (None, usual):
                marks = {usual}
        return replace(number, decimal=min(marks)) if len(marks) == 1 else number

    def date(self, cells: Cells) -> Date | None:
        """The order of day and month is the column's, or else the user's."""
        return as_date(cells, self.given.dates)

    def carry_over(self, reading: Reading, cells: Cells, delimiter: str) -> Reading:
        """A reading from the training file, which had this `delimiter`, as it applies to this one.

        Only a decimal mark or an order of dates is ever settled anew: one that was left open, or
        one that another delimiter or the user puts in doubt. A cell such as 1.234 follows the
        training file, and is refused where its own file speaks against that.
        """
        moved = delimiter != self.delimiter
        if isinstance(reading, Date) and (moved or self.given.dates or not reading.order):
            return self.date(cells) or reading
        if not (isinstance(reading, Number) and (own := self.number(cells, reading.decimal))):
            return reading
        if moved or self.given.decimal or not reading.decimal or not doubtful_marks(cells):
            return replace(reading, decimal=own.decimal)
        agreed = own.decimal == reading.decimal or self._marks <= {reading.decimal}
        return reading if agreed else replace(reading, decimal=None)

    @cached_property
    def _marks(self) -> set[str]:
        return {n.decimal for n in map(as_number, self.columns) if n and n.decimal}


def read_as_feature(cells: Cells, conventions: Conventions, *, categorical: bool) -> Reading | None:
    """The column's reading, or None for text that tells rows apart, such as names or codes."""
    if categorical:
        category = as_category(cells, verbatim=True)
        if len(category.levels) > MAX_LEVELS:
            raise InvalidInput(
                f"{cells.name!r} has {len(category.levels):,} different values, but a categorical "
                f"column may have {MAX_LEVELS}."
            )
        return category
    if _is_named_identifier(cells):
        return None
    if reading := _quantity(cells, conventions) or conventions.date(cells):
        return reading
    if len(set(cells.texts)) > _SPELLINGS * MAX_LEVELS:
        return None
    category, present = as_category(cells), sum(map(bool, cells.texts))
    recur = len(category.levels) <= min(MAX_LEVELS, max(present / 2, min(present - 1, 3), 1))
    return category if recur else None


def read_as_target(cells: Cells, conventions: Conventions, *, categorical: bool) -> Reading:
    """Numbers for regression, or else classes."""
    number = None if categorical or conventions.given.classify else conventions.number(cells)
    # A few values such as 1a and 2a are classes; 1 kg and 2 kg would be more.
    if number and (number.unit in ("", "%") or len(set(cells.texts)) > 5) and not _is_sign(cells):
        return number
    if len(conventions.given.targets) > 1:
        raise InvalidInput(f"Classes such as {cells.name!r} must be the only target.")
    levels = (category := as_category(cells, verbatim=categorical)).levels
    if len(levels) > MAX_LEVELS or len(levels) == sum(map(bool, cells.texts)) > 5:
        raise InvalidInput(
            f"The target {cells.name!r} has {len(levels):,} different values such as "
            f"{levels[0][:40]!r}: it must hold numbers, or at most {MAX_LEVELS} classes that recur."
        )
    return category


def _is_named_identifier(cells: Cells) -> bool:
    """Whether the column has distinct values, none a fraction, under a name such as id."""
    if not _IDENTIFIER_NAME.fullmatch(cells.name):
        return False
    present = [text for text in cells.texts if not is_marker(text)]
    fractions = re.search(r"(?m)^[+-]?\d*[.,]\d*[1-9]\d*$", cells.plain)
    return len(set(present)) == len(present) > 0 and not fractions


def counts_rows(cells: Cells, values: np.ndarray) -> bool:
    """Whether the values go 1, 2, 3, but for the rows that were left out."""
    if values.ndim > 1 or len(values) < 10:
        return False
    steps = np.diff(values)
    in_step = (steps >= 1) & (steps <= np.diff(cells.lines)) & (steps % 1 == 0)
    return values[0] in range(cells.lines[0]) and bool(in_step.all())


def _quantity(cells: Cells, conventions: Conventions) -> Number | None:
    """The reading of a column of numbers, unless they are codes or signs among others."""
    if (number := conventions.number(cells)) is None or _is_sign(cells):
        return None
    misfits = {
        shape: count
        for shape, count in cells.shape_counts.items()
        if not (form.unit == number.unit if (form := form_of(shape)) else is_marker(shape))
    }
    codes = sum(count for shape, count in misfits.items() if _CODE.match(shape))
    if codes >= max(3, _SHARE_OF_CODES * len(cells.lines)):
        return None
    lettered = misfits and number.unit[:1].isalpha()  # as in 2WD, 4WD and FWD
    return None if lettered and len(set(cells.texts)) <= min(10, len(cells.texts) / 2) else number


def _is_sign(cells: Cells) -> bool:
    """Whether the column's only number stands among symbols, as in 0, + and ++."""
    symbols = {shape for shape in cells.shape_counts if shape and not any(map(str.isalnum, shape))}
    return bool(symbols) and sum(not is_marker(text) for text in set(cells.texts)) == 1
