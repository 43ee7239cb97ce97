"""Numbers as people write them: with either decimal mark, grouped digits, signs and symbols."""

import math
import re
from collections.abc import Iterable

from widthwise.cli.tables.sheet import Sheet
from widthwise.core.errors import InvalidInput

_MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "missing", "?", ".", "-", "--"]
    + ["\N{EN DASH}", "\N{EM DASH}"]
)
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
    return word in _MISSING or (numeric and word == "none")


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    text, factor = _SYMBOL.sub("", cell.translate(_PLAIN_MINUS)), 1.0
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


def is_numeric(cells: list[str]) -> bool:
    """Whether most values are numbers, judged on about a thousand of them."""
    present = [cell for cell in cells if not is_missing(cell, numeric=True)]
    sample = present[:: len(present) // 1000 + 1]
    return 2 * sum(bool(readings(cell)) for cell in sample) > len(sample)


class NumberReader:
    """Reads a sheet's columns. A cell such as 1,234 follows the cells that have one reading."""

    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._readings = {cell: readings(cell) for cell in set().union(*sheet.rows)}

    def read(self, position: int) -> list[float]:
        """A column's values, with NaN for the missing ones."""
        cells, mark, values = self._sheet.cells(position), None, []
        for row, cell in enumerate(cells):
            options = set(self._readings[cell].values())
            if len(options) > 1:
                mark = mark or self._decimal_mark(row, position)
                values.append(self._readings[cell][mark])
            elif options or is_missing(cell, numeric=True):
                values.append(options.pop() if options else math.nan)
            else:
                raise InvalidInput(
                    f"{self._sheet.place(row, position)}, which is not a finite number: "
                    "correct it, or empty the cell."
                )
        return values

    def _decimal_mark(self, row: int, position: int) -> str:
        """The mark for an ambiguous cell: the column's, else the file's, else the delimiter's."""
        if self._decimal:
            return self._decimal
        sheet = self._sheet
        marks = self._marks_in(sheet.cells(position)) or self._marks_in(self._readings)
        if not marks and sheet.delimiter == ",":
            marks = {"point"}
        elif not marks:
            mark, character = ("comma", ",") if sheet.delimiter == ";" else ("point", ".")
            marks = {mark} if character in sheet.rows[row][position] else set()
        if len(marks) != 1:
            raise InvalidInput(
                f"{sheet.place(row, position)}, whose mark may be for decimals or for thousands: "
                "say which with --decimal point or --decimal comma."
            )
        return marks.pop()

    def _marks_in(self, cells: Iterable[str]) -> set[str]:
        return {mark for cell in cells if len(found := self._readings[cell]) == 1 for mark in found}
