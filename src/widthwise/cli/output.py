"""Results go to standard output, remarks to standard error; files appear whole or not at all."""

import csv
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from widthwise.core.errors import InvalidInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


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
    for position, name in enumerate(header):
        textual = all(isinstance(row[position], str) for row in rows)
        table.add_column(Text(name), justify="left" if textual else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_cell(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def format_cell(cell: Any) -> str:
    """Four digits of a float, or all before the point; nothing for None."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e4 <= abs(cell) < 1e12 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


def check_destinations(
    *, table: Path | None = None, picture: Path | None = None, inputs: Iterable[Path | None] = ()
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    if picture and picture.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InvalidInput(f"Cannot write {picture}: a picture ends in .png, .svg or .pdf.")
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, (table, picture)):
        with _scratch_beside(path):
            if path.resolve() in taken:
                raise InvalidInput(f"Cannot write {path}: this command also reads or writes it.")
            if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
                raise InvalidInput(f"Cannot write {path}: it is not a writable file.")
        taken.append(path.resolve())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table in which no text can act as a spreadsheet formula."""
    with _replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in (header, *rows))
    remark(f"Wrote {path}.")


def write_picture(path: Path, figure: "Figure") -> None:
    """Save a figure in the format of the path's suffix."""
    with _replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
    remark(f"Saved a picture to {path}.")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    with _scratch_beside(path) as scratch:
        yield scratch
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path.resolve())


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """A temporary name on the same file system, from which a rename is atomic."""
    try:
        with tempfile.TemporaryDirectory(prefix=".widthwise-", dir=path.resolve().parent) as folder:
            yield Path(folder, path.name)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from error
