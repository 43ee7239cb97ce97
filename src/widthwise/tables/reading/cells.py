"""One column of a file as text, and the spellings that mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

from widthwise.core.errors import InvalidInput

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\u2060\ufeff]")
_PRINTABLE_ASCII = bytes(range(32, 127))
# Full-width forms, typeset dashes and other scripts' digits. NFKC would also make 10² 102.
_TYPESET = {code + 0xFEE0: code for code in range(33, 127)} | str.maketrans(
    "\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{RIGHT SINGLE QUOTATION MARK}", "---'"
)
_TYPESET |= {
    code: ord("0") + int(chr(code)) for code in range(0x660, 0x1100) if chr(code).isdecimal()
}
_LONE_ZERO = re.compile(r"0(?<![\d.,]0)(?=[.,])")
_SHAPE = str.maketrans("0123456789\0", "99999999990")
_MARKER = re.compile(
    r"[\W_]*|n/?a|n\.a\.?|<na>|nan|nat|null|none|\\n|missing"
    r"|#(n/a|div/\d!|value!|num!|ref!|null!|name\?)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cells:
    """A column's cells, each with the line of the file on which its row starts.

    Attributes:
        text: One cell on each line. Numbers are read from it whole, and never cell by cell.
    """

    file: str
    name: str
    text: str
    lines: Sequence[int]

    @cached_property
    def texts(self) -> list[str]:
        return self.text.split("\n")

    def cell(self, row: int) -> str:
        """One of the last cells."""
        return self.text.rsplit("\n", len(self.lines) - row)[row - len(self.lines)]

    @cached_property
    def plain(self) -> str:
        """`text` in typewriter characters."""
        return _typewritten(self.text)

    @cached_property
    def shapes(self) -> str:
        """`plain` with 9 for every digit, except the 0 of 0.5.

        However long a column of numbers is, it has few shapes, and only those need parsing.
        """
        return _LONE_ZERO.sub("\0", self.plain).translate(_SHAPE)

    @cached_property
    def shape_counts(self) -> Counter[str]:
        return Counter(self.shapes.split("\n"))

    def take(self, kept: Sequence[bool]) -> Self:
        """The cells of the rows that are kept."""
        if all(kept):
            return self
        text, lines = "\n".join(compress(self.texts, kept)), list(compress(self.lines, kept))
        return replace(self, text=text, lines=lines)

    def without(self, markers: Collection[str]) -> Self:
        """The column with these markers emptied; -200 stands for -200,0 as well."""
        if not any(markers):
            return self
        marked = re.compile(f"\n(?:{'|'.join(map(_spellings, markers))})(?=\n)")
        return replace(self, text=marked.sub("\n", f"\n{self.text}\n")[1:-1])

    def error(self, row: int, problem: str) -> InvalidInput:
        """An error that names a cell."""
        return InvalidInput(
            f"{self.file}, line {self.lines[row]}, column {self.name!r} holds "
            f"{self.texts[row][:40]!r}, {problem}."
        )

    def misfit(self, row: int, expected: str) -> InvalidInput:
        """The error for a cell that does not fit its column's reading."""
        return self.error(
            row,
            f"but the column is read as {expected}: correct the cell, name it with --missing, or "
            "pass the column to --categorical or --ignore",
        )


def is_marker(cell: str) -> bool:
    """Whether the cell, among numbers or dates, stands for no value."""
    return bool(_MARKER.fullmatch(cell))


def tidy(cells: Sequence[str]) -> Sequence[str]:
    """The cells with plain, single spaces, and no characters that a terminal would act on."""
    text = "".join(cells)
    if text.encode().translate(None, _PRINTABLE_ASCII):
        cells = [
            _INVISIBLE.sub("", " ".join(unicodedata.normalize("NFC", cell).split()))
            for cell in cells
        ]
    elif " " not in text:
        return cells
    return [" ".join(cell.split()) for cell in cells]


def typed(text: str) -> str:
    """A name or level in typewriter characters, without a closing full stop."""
    return _typewritten(text).removesuffix(".") or text


def _typewritten(text: str) -> str:
    return text if text.isascii() else text.translate(_TYPESET)


def _spellings(marker: str) -> str:
    # Three decimals are left alone, since 1.000 may be a thousand.
    if number := re.fullmatch(r"(-?\d+)(?:[.,](\d\d?))?", marker):
        whole, fraction = number[1], (number[2] or "").rstrip("0")
        return f"{whole}[.,]{fraction}0?" if fraction else f"{whole}(?:[.,]00?)?"
    return f"(?i:{re.escape(marker)})" if len(marker) > 2 else re.escape(marker)
