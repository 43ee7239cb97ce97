"""Find the header and the rows in a CSV file."""

import csv
import difflib
import io
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading import footers
from widthwise.tables.reading.cells import Cells, tidy, typed

MAX_MEGABYTES = 100
_ROWS_SEARCHED = 200
_ROWS_AT_ONCE = 512  # their cells stay in the processor's cache while they are joined into columns


@dataclass(frozen=True)
class Sheet:
    """A file's table as columns of text. One with a single column may have no `delimiter`."""

    name: str
    delimiter: str
    columns: list[Cells]
    remarks: list[str]

    def find(self, name: str) -> Cells | None:
        """The column of this name, in any letter case, and with or without its spaces."""
        (name,) = tidy([name])
        found = self._by_key.get(_key(name), [])
        found = [cells for cells in found if cells.name == name] or found
        if len(found) > 1:
            raise InvalidInput(f"{self.name} has {len(found)} columns named {name!r}: rename one.")
        return found[0] if found else None

    def require(self, name: str) -> Cells:
        """A column that must be there."""
        if (cells := self.find(name)) is None:
            raise _no_such_column(self.name, name, [cells.name for cells in self.columns])
        return cells

    @cached_property
    def _by_key(self) -> dict[str, list[Cells]]:
        columns = defaultdict(list)
        for cells in self.columns:
            columns[_key(cells.name)].append(cells)
        return columns


def read_sheet(
    path: Path, names: Collection[str], encoding: str = "utf-8", *, predicting: bool = False
) -> Sheet:
    """The table whose header holds `names`, or as many of them as any row does."""
    file, text = path.name, _read_text(path, encoding)
    csv.field_size_limit(MAX_MEGABYTES * 10**6)  # to the wrong delimiter, a wide row is one cell
    stream = io.StringIO(text, newline=None)
    # A header of one cell fits any delimiter. The comma comes last, to leave 2,5 in one piece.
    delimiters = "\t;," if "\t" in text else ";,"
    delimiter, header_line, header = _find_header(file, stream, delimiters, names)
    rows, lines, remarks = _body(file, stream, delimiter, header_line, header)
    header = list(tidy(header))
    for _ in range(min(len(rows), _ROWS_SEARCHED) if len(header) > 1 else 0):
        if not footers.is_note(rows, predicting=predicting):
            break
        remarks.append(f"Left out line {lines.pop()} of {file}, a note.")
        rows.pop()
    if not rows:
        raise InvalidInput(f"{file} has a header but no rows.")
    if _has_row_names(rows, len(header), delimiter, text):
        header.insert(0, "")
    for line, row in zip(lines, rows, strict=True):
        if len(row) > len(header) and any(tidy(row[len(header) :])):
            raise InvalidInput(
                f"{file}, line {line}, has {len(row)} cells but the header has {len(header)}: "
                f"quote any cell that holds a {delimiter!r}."
            )
    parts: list[list[str]] = [[] for _ in header]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = itertools.zip_longest(header, *rows[start : start + _ROWS_AT_ONCE], fillvalue="")
        for own, texts in zip(parts, block, strict=False):
            own.append("\n".join(tidy(texts[1:])))
    columns = [
        Cells(file, name or f"(column {number})", "\n".join(own), lines)
        for number, (name, own) in enumerate(zip(header, parts, strict=True), 1)
        if name or any(map(str.strip, own))
    ]
    if summaries := footers.summary_rows(columns, predicting=predicting):
        remarks += [f"Left out line {line} of {file}, a summary." for line in lines[-summaries:]]
        kept = [line < lines[-summaries] for line in lines]
        columns = [cells.take(kept) for cells in columns]
    elif footers.is_labelled(columns, len(lines) - 1):
        remarks.append(
            f"Kept line {lines[-1]} of {file}: its numbers do not sum up the others. If there are "
            "subtotals above it, they are kept too, so delete them all."
        )
    if len(header) == 1:  # then only a comma that nobody quoted says anything of the delimiter
        delimiter = ";" if "," in columns[0].plain and '"' not in text else ""
    return Sheet(file, delimiter, columns, remarks)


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


def _rows(text: io.StringIO, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first and last line, and its cells."""
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, reader.line_num, cells
        line = reader.line_num + 1


def _find_header(
    file: str, text: io.StringIO, delimiters: str, names: Collection[str]
) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the first row with most of `names`.

    A title that holds a name has fewer cells, and a data row has fewer words.
    """
    wanted, candidates = {_key(name) for name in tidy(list(names))}, []
    for delimiter in delimiters:
        for line, _, cells in itertools.islice(_rows(text, delimiter), _ROWS_SEARCHED):
            if keys := [_key(cell) for cell in tidy(cells) if cell]:
                matches = len(wanted.intersection(keys))
                words = matches and sum(key[0].isalpha() for key in keys)
                candidates.append(((matches, words, len(keys), -line), delimiter, cells))
    if not candidates:
        raise InvalidInput(f"{file} is empty.")
    (matches, *_, line), delimiter, header = max(candidates, key=lambda found: found[0])
    if not matches:
        early = sorted(candidates, key=lambda found: -found[0][-1])[:30]
        seen = [cell for *_, row in early for cell in tidy(row)]
        raise _no_such_column(file, next(iter(names)), seen)
    return delimiter, -line, header


def _body(
    file: str, text: io.StringIO, delimiter: str, header_line: int, header: list[str]
) -> tuple[list[tuple[str, ...]], list[int], list[str]]:
    """The rows under the header that hold anything, their lines, and remarks on the others."""
    rows, lines, skipped = [], [], []
    for line, last_line, cells in _rows(text, delimiter):
        if line < header_line:
            continue
        if last_line > line and any(
            "\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells
        ):
            raise InvalidInput(f"{file}, line {line}, opens a quote that swallows later rows.")
        # A lone "" is how pandas writes a missing value in a table of one column.
        if (any(map(str.strip, cells)) or len(cells) == len(header) == 1) and cells != header:
            rows.append(tuple(cells))  # the garbage collector soon stops visiting tuples of text
            lines.append(line)
        elif line > header_line and (cells or len(header) == 1):
            skipped.append(line)
    among = [line for line in skipped if lines and line < lines[-1]]
    listed = ", ".join(map(str, among[:5])) + ", ..." * (len(among) > 5)
    remark = f"Left out empty rows or repeated headers in {file}, at line {listed}."
    return rows, lines, [remark] if among else []


def _has_row_names(rows: Sequence[Sequence[str]], width: int, delimiter: str, text: str) -> bool:
    """Whether each row starts with a name that has no heading, as R writes them."""
    if any(len(row) != width + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    # An unquoted decimal comma in each row would look the same, so commas need more proof.
    counted = names == [str(number + 1) for number in range(len(rows))] and len(rows) >= 5
    proven = delimiter != "," or counted or f'"{names[0]}",' in text
    return proven and len(set(names)) == len(names)


def _key(name: str) -> str:
    return typed(name).casefold().replace("_", "").replace(" ", "") or name


def _no_such_column(file: str, name: str, cells: list[str]) -> InvalidInput:
    spellings = {_key(cell): cell for cell in cells}
    nearest = difflib.get_close_matches(_key(name), spellings, n=1)
    hint = f"; did you mean {spellings[nearest[0]]!r}?" if nearest else "."
    return InvalidInput(f"{file} has no column named {name!r}{hint}")
