"""Numbers as people write them: with either decimal mark, grouped digits, signs and symbols."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.sheet import Sheet

_MISSING = re.compile(r"|n/?a|n\.a\.|#n/a|<na>|nan|null|\\n|missing|[?.\N{EN DASH}\N{EM DASH}]|--?")
_WITH_UNIT = re.compile(r".*\d ?([^\W\d][^\d\s]{0,7}|°[CF]?)")
_PLAIN_MINUS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_SYMBOL = re.compile(r"^'|^=\"|\"$| ?[$€£¥₹] ?")
_GROUP_MARKS = re.compile("[ ,.'\N{RIGHT SINGLE QUOTATION MARK}]")


def _grammar(decimal: str, group: str) -> re.Pattern[str]:
    marks = f"[{group} '\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|[1-9]\d?(?:{marks}\d\d)+{marks}\d{{3}}"
    return re.compile(rf"([+-]?)(?=[{decimal}]?\d)({whole})(?:[{decimal}](\d*))?([eE][+-]?\d+)?")


_GRAMMARS = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}


def is_missing(cell: str, *, numeric: bool = False) -> bool:
    """Whether the cell stands for no value. "None" does so only among numbers."""
    word = cell.casefold()
    return bool(_MISSING.fullmatch(word)) or (numeric and word == "none")


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    text = _SYMBOL.sub("", unicodedata.normalize("NFKC", cell).translate(_PLAIN_MINUS))
    factor = 1.0
    if text.startswith("(") and text.endswith(")"):  # accountants' minus signs
        text, factor = text[1:-1], -1.0
    elif text.endswith("-"):
        text, factor = text[:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), factor * 100
    values = {}
    for mark, grammar in _GRAMMARS.items():
        if match := grammar.fullmatch(text):
            sign, whole, fraction, exponent = match.groups("")
            value = float(f"{sign}0{_GROUP_MARKS.sub('', whole)}.{fraction}{exponent}")
            if math.isfinite(value):
                values[mark] = value / factor
    return values


def numeric_unit(cells: list[str]) -> str | None:
    """If most values are numbers, the unit after them, such as "kg" or ""; otherwise None."""
    present = [cell for cell in cells if not is_missing(cell, numeric=True)]
    sample = present[:: len(present) // 1000 + 1]
    units = Counter(match[1] for match in map(_WITH_UNIT.fullmatch, sample) if match)
    for unit in "", *(unit for unit, _ in units.most_common(1)):
        if 2 * sum(bool(readings(_without(unit, cell))) for cell in sample) > len(sample):
            return unit
    return None


def _without(unit: str, cell: str) -> str:
    return cell.removesuffix(unit).rstrip() if unit and not is_missing(cell) else cell


class NumberReader:
    """Reads a sheet's columns. A cell such as 1,234 follows the cells that have one reading."""

    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._readings = functools.cache(readings)

    def read(self, position: int, unit: str = "") -> list[float]:
        """A column's values, with NaN for the missing ones."""
        cells = [_without(unit, cell) for cell in self._sheet.cells(position)]
        mark, values = None, []
        for row, cell in enumerate(cells):
            options = set(self._readings(cell).values())
            if len(options) > 1:
                mark = mark or self._decimal_mark(cells, row, position)
                values.append(self._readings(cell)[mark])
            elif options or is_missing(cell, numeric=True):
                values.append(options.pop() if options else math.nan)
            else:
                raise InvalidInput(
                    f"{self._sheet.place(row, position)}, which is not a finite number: "
                    "correct it, or empty the cell."
                )
        return values

    def _decimal_mark(self, cells: list[str], row: int, position: int) -> str:
        """The mark for an ambiguous cell: the column's, else the file's, else the delimiter's."""
        if self._decimal:
            return self._decimal
        sheet = self._sheet
        marks = self._marks_in(cells) or self._marks_in(set().union(*sheet.rows))
        if not marks and sheet.delimiter == ",":
            marks = {"point"}
        elif not marks:
            mark, character = ("comma", ",") if sheet.delimiter == ";" else ("point", ".")
            marks = {mark} if character in cells[row] else set()
        if len(marks) != 1:
            raise InvalidInput(
                f"{sheet.place(row, position)}, whose mark may be for decimals or for thousands: "
                "say which with --decimal point or --decimal comma."
            )
        return marks.pop()

    def _marks_in(self, cells: Iterable[str]) -> set[str]:
        return {mark for cell in cells if len(found := self._readings(cell)) == 1 for mark in found}
