"""Numbers as people write them: with either decimal mark, grouped digits, signs and units."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.cells import Cells, is_marker

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF"
_UNIT = r'[%‰]|(?:°|[^\W\d_²³¹⁰-₉¼-¾⅐-⅞])[^\d\s()"$€£¥₹-]{0,7}'  # the ² of 10² is none
_FORM = re.compile(
    rf"""(?:'|=")?                                      # a spreadsheet's "keep this as text"
    (?P<bracket>\()?(?P<sign>[+-])?                     # brackets are accountants' minus signs
    (?:(?P<before>{_CURRENCY})\ ?(?(sign)|(?P<late_sign>[+-])?))?
    (?P<digits>[.,]?\d(?:[\d.,]|[ '](?=\d))*(?:[eE][+-]?\d+)?)
    (?:\ ?(?:(?P<after>{_CURRENCY})|(?P<unit>{_UNIT})))?
    (?(bracket)\)|(?P<last_sign>-)?)"?""",
    re.VERBOSE,
)
_GRAMMARS = {
    mark: re.compile(
        rf"(?:\d*|(?!0)\d{{1,3}}([{group} '])(?:(?:\d{{3}}\1)*|(?:\d\d\1)+)\d{{3}})"  # or Indian
        rf"(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, decimal, group in (("point", ".", ","), ("comma", ",", "."))
}
_BARE = {
    "point": str.maketrans("(", "-", ",)='\" "),
    "comma": str.maketrans("(,", "-.", ".)='\" "),
}


class Form(NamedTuple):
    """What stands around a shape's digits, and the decimal marks that fit them."""

    unit: str
    currency: str
    marks: tuple[str, ...]
    doubtful: str  # the mark in 1.234 or 1,234
    minus_last: bool


@functools.lru_cache(maxsize=4096)
def form_of(shape: str) -> Form | None:
    """None unless the cell, or its shape, is a number."""
    if not (found := _FORM.fullmatch(shape)):
        return None
    digits, parts = found["digits"], found.groupdict("")
    marks = tuple(mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(digits))
    signs = "".join(parts[name] for name in ("bracket", "sign", "late_sign", "last_sign"))
    if not marks or len(signs) > 1:
        return None
    doubtful = "" if len(marks) == 1 else "point" * ("." in digits) + "comma" * ("," in digits)
    currency = parts["before"] or parts["after"]
    return Form(parts["unit"], currency, marks, doubtful, bool(parts["last_sign"]))


@dataclass(frozen=True)
class Number:
    """Numbers that all bear one `unit`, where "%" makes them hundredths.

    A `decimal` of None means that no cell settled it. The `currency` may be left off a cell.
    """

    decimal: str | None = None
    unit: str = ""
    currency: str = ""
    kind: Literal["number"] = "number"

    def read(self, cells: Cells) -> np.ndarray:
        """The values, with NaN for markers."""
        forms = {shape: form_of(shape) for shape in cells.shape_counts}
        # A doubtful cell comes first: it is why the others have no mark to go by.
        for shape, form in sorted(
            forms.items(), key=lambda item: not (item[1] and item[1].doubtful)
        ):
            if not (self._fits(form) if form else is_marker(shape)):
                raise self._refusal(cells, cells.shapes.split("\n").index(shape), form)
        values = np.fromstring(self._bare(cells.plain, forms), sep="\n")
        if np.isinf(values).any():
            raise cells.error(int(np.isinf(values).argmax()), "which is not a finite number")
        return values / 100 if self.unit == "%" else values

    def _fits(self, form: Form) -> bool:
        settled = (
            self.decimal in form.marks if self.decimal else form.marks[1:] and not form.doubtful
        )
        return bool(
            settled
            and form.unit == self.unit
            and (not self.currency or form.currency in ("", self.currency))
        )

    def _bare(self, column: str, forms: dict[str, Form | None]) -> str:
        """The cells as bare numbers. The whole column is edited at once, for speed."""
        text, numbers = f"\n{column}\n", [form for form in forms.values() if form]
        if markers := [re.escape(s).replace("9", "0") for s, form in forms.items() if not form]:
            text = re.sub(f"\n(?:{'|'.join(markers)})(?=\n)", "\n\0", text)
        for currency in sorted({form.currency for form in numbers} - {""}, key=len, reverse=True):
            text = text.replace(currency, "")
        if self.unit:
            text = re.sub(f'{re.escape(self.unit)}(?=[-)"]*\n)', "", text)
        text = text.translate(_BARE[self.decimal or "point"])
        if any(form.minus_last for form in numbers):
            text = re.sub("\n(.+)-(?=\n)", "\n-\\1", text)
        return text.replace("\0", "nan").strip()

    def _refusal(self, cells: Cells, row: int, form: Form | None) -> InvalidInput:
        if form and form.doubtful and not self.decimal:
            return cells.error(
                row,
                "whose mark may be for decimals or for thousands: say which with "
                "--decimal point or --decimal comma",
            )
        if form and self.decimal and self.decimal not in form.marks:
            return cells.error(row, f"but the others have a decimal {self.decimal}: correct it")
        unit = self.unit or self.currency
        return cells.misfit(row, f"numbers in {unit}" if unit else "plain numbers")


def as_number(cells: Cells) -> Number | None:
    """If most of the column's values are numbers, their reading as far as the column shows it."""
    units, currencies, marks = Counter[str](), Counter[str](), Counter[str]()
    present = 0
    for shape, count in cells.shape_counts.items():
        if form := form_of(shape):
            units[form.unit] += count
            currencies[form.currency] += count * bool(form.currency)
            marks[form.marks[0]] += count * (len(form.marks) == 1)
        present += count * bool(form or not is_marker(shape))
    unit = _commonest(units)
    # Percentages among plain numbers are an error to name, and do not make the column text.
    if 2 * sum(units[name] for name in {"", "%", unit}) <= present:
        return None
    return Number(_commonest(marks) or None, unit, _commonest(currencies))


def doubtful_marks(cells: Cells) -> set[str]:
    """The marks in those cells that, like 1.234, have two readings."""
    return {form.doubtful for form in map(form_of, cells.shape_counts) if form} - {""}


def _commonest(counts: Counter[str]) -> str:
    return max(+counts, key=counts.__getitem__, default="")
