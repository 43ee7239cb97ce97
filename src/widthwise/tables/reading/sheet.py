"""Find the header and the rows in a CSV file."""

import csv
import difflib
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from widthwise.core.errors import InvalidInput

MAX_MEGABYTES = 100
_DELIMITERS = ",;\t"
_ROWS_SEARCHED = 200
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u200b\u2060\ufeff]")
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.IGNORECASE)

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """A table of text. `lines` says where in the file each row starts."""

    name: str
    delimiter: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    remarks: list[str]

    def position(self, column: str) -> int | None:
        """Where the column of this name is, in any letter case."""
        exact = [i for i, name in enumerate(self.header) if name == tidy(column)]
        found = exact or [i for i, name in enumerate(self.header) if key(name) == key(column)]
        if len(found) > 1:
            raise InvalidInput(
                f"{self.name} has {len(found)} columns named {column!r}: rename one."
            )
        return found[0] if found else None

    def require(self, column: str) -> int:
        """The position of a column that must be there."""
        if (position := self.position(column)) is None:
            raise _no_such_column(self.name, column, self.header)
        return position

    def cells(self, position: int) -> list[str]:
        """One column, top to bottom."""
        return [row[position] for row in self.rows]

    def place(self, row: int, position: int) -> str:
        """A cell and its content, as a message names them."""
        column, cell = self.header[position], self.rows[row][position]
        return f"{self.name}, line {self.lines[row]}, column {column!r} holds {cell[:40]!r}"


def tidy(cell: str) -> str:
    """The cell with plain, single spaces, and no characters that a terminal would act on."""
    if not (cell.isascii() and cell.isprintable()):
        cell = _INVISIBLE.sub("", " ".join(unicodedata.normalize("NFC", cell).split()))
    return " ".join(cell.split())


def key(text: str) -> str:
    """What is equal for two spellings of one name or level."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().removesuffix(".")


def read_sheet(path: Path, names: Collection[str], encoding: str = "utf-8") -> Sheet:
    """The table whose header holds `names`, or as many of them as any row does."""
    text = _read_text(path, encoding)
    try:
        delimiter, header_line = _find_header(path.name, text, names)
        found = [row for row in _rows(text, delimiter) if row[0] >= header_line]
    except csv.Error as error:
        raise InvalidInput(
            f"{path.name} is not a CSV table, or a quote is left open: {error}."
        ) from error
    (_, raw_header), *body = found
    for line, cells in found:
        if any("\n" in cell and cell.count(delimiter) >= len(raw_header) - 1 for cell in cells):
            raise InvalidInput(f"{path.name}, line {line}, opens a quote that swallows later rows.")
    header, remarks = [tidy(cell) for cell in raw_header], []
    rows = [(line, [tidy(cell) for cell in cells]) for line, cells in body]
    rows = [(line, cells) for line, cells in rows if any(cells) and cells != header]
    while rows and _is_footer(rows[-1][1], len(header), [cells for _, cells in rows[:-1][:50]]):
        remarks.append(f"Left out line {rows.pop()[0]} of {path.name}, a footer.")
    if not rows:
        raise InvalidInput(f"{path.name} has a header but no rows.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InvalidInput(
                f"{path.name}, line {line}, has {_reach(cells)} cells but the header has "
                f"{len(header)}: quote any cell that holds a {delimiter!r}."
            )
        cells[:] = cells[: len(header)] + [""] * (len(header) - len(cells))
    header = [name or f"(column {number})" for number, name in enumerate(header, 1)]
    return Sheet(
        path.name, delimiter, header, [r for _, r in rows], [line for line, _ in rows], remarks
    )


def _read_text(path: Path, encoding: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MEGABYTES * 10**6 + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_MEGABYTES * 10**6:
        raise InvalidInput(f"{path.name} is larger than the limit of {MAX_MEGABYTES} MB.")
    try:
        text = content.decode(encoding)
        if text.count("\0", 0, 100) > 5:  # UTF-16 and binary files can pass for UTF-8
            raise UnicodeError
    except LookupError as error:
        raise InvalidInput(f"Unknown encoding {encoding!r}; try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InvalidInput(
            f"{path.name} is not {encoding} text: save it as CSV in UTF-8, or name its encoding "
            "with --encoding (often cp1252 or utf-16)."
        ) from error
    return text.removeprefix("\ufeff")


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _find_header(file: str, text: str, names: Collection[str]) -> tuple[str, int]:
    """The delimiter and line of the first row with most of `names`; a title is a shorter row."""
    wanted = {key(name) for name in names}
    candidates = [
        (len(wanted.intersection(map(key, cells))), _reach(cells), -line, delimiter, cells)
        for delimiter in _DELIMITERS
        for line, cells in itertools.islice(_rows(text, delimiter), _ROWS_SEARCHED)
    ]
    if not candidates:
        raise InvalidInput(f"{file} is empty.")
    matches, _, line, delimiter, _ = max(candidates, key=lambda candidate: candidate[:3])
    if not matches:
        early = sorted(candidates, key=lambda candidate: -candidate[2])[:30]
        cells = [tidy(cell) for *_, row in early for cell in row]
        raise _no_such_column(file, next(iter(names)), cells)
    return delimiter, -line


def _reach(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _is_footer(cells: list[str], columns: int, earlier: list[list[str]]) -> bool:
    """Whether a last row is a spreadsheet's totals or a line of prose."""
    if any(row[0] == cells[0] for row in earlier):
        return False
    prose = columns > 1 and _reach(cells) == 1 and not re.fullmatch(r"[\w.,+-]+", cells[0])
    return prose or bool(_SUMMARY.fullmatch(cells[0]))


def _no_such_column(file: str, name: str, cells: list[str]) -> InvalidInput:
    spellings = {key(cell): cell for cell in cells}
    nearest = difflib.get_close_matches(key(name), spellings, n=1)
    hint = f"; did you mean {spellings[nearest[0]]!r}?" if nearest else "."
    return InvalidInput(f"{file} has no column named {name!r}{hint}")
