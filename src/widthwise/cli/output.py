"""Results go to standard output, remarks to standard error; files appear whole or not at all."""

import csv
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from widthwise.core.errors import InvalidInput
from widthwise.core.files import replace_file, scratch_beside

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_NARROWEST_TEXT = 20
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+([.,][0-9]*)*|[.,][0-9]+)([eE][+-]?[0-9]+)?%?")


def remark(*sentences: str) -> None:
    """Tell the user something that is not a result."""
    for sentence in sentences:
        print(sentence, file=sys.stderr)


def print_json(record: dict[str, Any]) -> None:
    """Print one object; arrays become lists."""
    print(json.dumps(record, default=lambda array: array.tolist(), allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns, with numbers to four digits and text exactly as it is."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    narrowest = 0
    for position, name in enumerate(header):
        textual = all(isinstance(row[position], str) for row in rows)
        justify: Any = "left" if textual else "right"
        table.add_column(Text(name), justify=justify, overflow="fold", no_wrap=not textual)
        widest = max([len(name), *(len(format_cell(row[position])) for row in rows)])
        narrowest += 3 + (min(widest, _NARROWEST_TEXT) if textual else widest)
    for row in rows:
        table.add_row(*(Text(format_cell(cell)) for cell in row))
    # Long lines read better than numbers that are folded or cut.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    Console(width=max(width, narrowest)).print(table)


def format_cell(cell: Any) -> str:
    """Four digits of a float, or all before the point; nothing for None."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e4 <= abs(cell) < 1e12 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


def check_destinations(
    *,
    table: Path | None = None,
    picture: Path | None = None,
    model: Path | None = None,
    inputs: Sequence[Path | None] = (),
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    if picture and picture.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InvalidInput(f"Cannot write {picture}: a picture ends in .png, .svg or .pdf.")
    if table and table.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InvalidInput(f"Cannot write {table}: the table is written as CSV, so name it .csv.")
    paths = list(filter(None, (table, picture, model)))
    # None need exist yet, and some file systems ignore case.
    spellings = [str(path.resolve()).casefold() for path in paths]
    for path, spelling in zip(paths, spellings, strict=True):
        if spellings.count(spelling) > 1 or any(_is_same(path, each) for each in inputs if each):
            raise InvalidInput(f"Cannot write {path}: this command also reads or writes it.")
        if path is table and is_standard_output(path):
            continue
        # Replacing the file behind an open descriptor would lose what was written to it.
        held_open = _is_same(path, 1) or _is_same(path, 2) or path.parent.resolve().name == "fd"
        if os.path.exists(path) and (
            held_open or not path.is_file() or not os.access(path, os.W_OK)
        ):
            raise InvalidInput(f"Cannot write {path}: it is not a writable file of its own.")
        with scratch_beside(path):
            pass


def is_standard_output(path: Path | None) -> bool:
    """Whether the path, such as /dev/stdout, leads to where standard output goes."""
    return path is not None and _is_same(path, 1)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table in which no text can act as a spreadsheet formula."""
    csv.writer(text := io.StringIO()).writerows(map(_inert, row) for row in (header, *rows))
    if is_standard_output(path):
        sys.stdout.buffer.write(text.getvalue().encode())
    else:
        replace_file(path, text.getvalue().encode())
        remark(f"Wrote {path}.")


def write_picture(path: Path, figure: "Figure") -> None:
    """Save a figure in the format of the path's suffix."""
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=130)
    replace_file(path, picture.getvalue())
    remark(f"Saved a picture to {path}.")


def _inert(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if formula and not _SIGNED_NUMBER.fullmatch(cell) else cell


def _is_same(path: Path, other: Path | int) -> bool:
    """Whether two paths, or a path and a descriptor, lead to one file, by whatever spelling."""
    try:
        return os.path.samestat(path.stat(), os.stat(other))
    except OSError:
        return False
