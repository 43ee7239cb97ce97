"""Training and test tables as arrays, with a remark for everything left out or filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading.columns import MAX_LEVELS, Column, classify, levels_of
from widthwise.tables.reading.numbers import NumberReader, is_missing, numeric_unit
from widthwise.tables.reading.sheet import Sheet, key, read_sheet

_REASONS = {
    "empty": "it is empty",
    "constant": "it is constant",
    "identifier": "it looks like an identifier",
    "counter": "it counts the rows, like an identifier",
}


class Reading(NamedTuple):
    """The user's instructions for reading files."""

    targets: Sequence[str]
    ignore: Sequence[str] = ()
    classify: bool = False
    encoding: str = "utf-8"
    decimal: str | None = None


class Schema(NamedTuple):
    """What the training table's columns are. A target with levels makes it classification."""

    features: list[Column]
    targets: list[Column]
    identifiers: list[str]

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The target's levels, or None for regression."""
        return self.targets[0].levels


@dataclass(frozen=True)
class Table:
    """Rows as numbers, with NaN for what is missing.

    Attributes:
        y: (rows,) for one numeric target, (rows, targets) for several, or each row's label.
        known: Which rows have all their targets.
        lines: Each row's line in its file.
        identifiers: The text of the identifier columns, by name.
    """

    schema: Schema
    x: np.ndarray
    y: np.ndarray
    known: np.ndarray
    lines: np.ndarray
    identifiers: dict[str, np.ndarray]
    remarks: list[str]

    def take(self, rows: np.ndarray) -> Self:
        """The table of these rows alone."""
        arrays = {name: getattr(self, name)[rows] for name in ("x", "y", "known", "lines")}
        identifiers = {name: cells[rows] for name, cells in self.identifiers.items()}
        return replace(self, identifiers=identifiers, **arrays)


def read_training_table(path: Path, reading: Reading) -> Table:
    """Read a table and work out its schema. Rows without a target are left out."""
    sheet = read_sheet(path, reading.targets, reading.encoding)
    positions = list(dict.fromkeys(sheet.require(name) for name in reading.targets))
    excluded = {*positions, *(sheet.require(name) for name in reading.ignore)}
    sheet = _with_targets(sheet, positions)
    numbers = NumberReader(sheet, reading.decimal)
    targets = [_target(sheet, position, reading) for position in positions]
    others = [p for p in range(len(sheet.header)) if p not in excluded]
    columns = [classify(sheet, numbers, position) for position in others]
    if all(reason for _, reason in columns):  # then the rows' order is all there is to go by
        columns = [(column, None if why == "counter" else why) for column, why in columns]
    left_out = [(column.name, _REASONS[reason]) for column, reason in columns if reason]
    sheet.remarks.extend(f"Left out column {name!r}: {why}." for name, why in left_out)
    features = [column for column, reason in columns if not reason]
    if not features:
        raise InvalidInput(
            f"{sheet.name} has no column to predict from: "
            "the others are missing, constant or text with too many values."
        )
    identifiers = [column.name for column, why in columns if why in ("identifier", "counter")]
    return _encode(sheet, numbers, Schema(features, targets, identifiers))


def read_test_table(path: Path, schema: Schema, reading: Reading) -> Table:
    """Read the training table's columns by name. The targets may be absent; every row is kept."""
    sheet = read_sheet(path, [column.name for column in schema.features], reading.encoding)
    return _encode(sheet, NumberReader(sheet, reading.decimal), schema)


def table_of(x: np.ndarray, y: np.ndarray, target: str) -> Table:
    """The table of numbers that are already in memory."""
    schema = Schema([Column(str(n)) for n in range(x.shape[1])], [Column(target)], [])
    return Table(schema, x, y, np.full(len(x), True), np.arange(1, len(x) + 1), {}, [])


def hold_out(table: Table, seed: int) -> tuple[Table, Table]:
    """Four fifths of the rows to learn from, and a seeded fifth to test on, both in file order."""
    if (rows := len(table.x)) < 5:
        raise InvalidInput(f"{rows} rows are too few to hold out a fifth: give 5, or use --test.")
    order = np.random.default_rng(seed).permutation(rows)
    tested = round(rows / 5)
    return table.take(np.sort(order[tested:])), table.take(np.sort(order[:tested]))


def _with_targets(sheet: Sheet, positions: list[int]) -> Sheet:
    numeric = {p: numeric_unit(sheet.cells(p)) is not None for p in positions}
    kept = [
        number
        for number, row in enumerate(sheet.rows)
        if not any(is_missing(row[p], numeric=numeric[p]) for p in positions)
    ]
    if len(kept) < 2:
        raise InvalidInput(f"{sheet.name} needs at least two rows with a target.")
    if dropped := len(sheet.rows) - len(kept):
        sheet.remarks.append(f"Left out {_count(dropped, 'row')} without a target.")
    return replace(sheet, rows=[sheet.rows[n] for n in kept], lines=[sheet.lines[n] for n in kept])


def _target(sheet: Sheet, position: int, reading: Reading) -> Column:
    name = sheet.header[position]
    unit, levels = numeric_unit(sheet.cells(position)), levels_of(sheet.cells(position))
    # A few values such as 1a and 2a are classes; 1 kg and 2 kg would be more.
    if unit is not None and not reading.classify and (not unit or len(levels) > 5):
        return Column(name, unit=unit)
    if len(reading.targets) > 1:
        raise InvalidInput(f"Classes such as {name!r} must be the only target.")
    if len(levels) > MAX_LEVELS or len(levels) == len(sheet.rows) > 5:
        raise InvalidInput(
            f"The target {name!r} has {len(levels)} different values such as {levels[0][:40]!r}: "
            f"it must hold numbers, or at most {MAX_LEVELS} classes that recur."
        )
    return Column(name, levels)


def _encode(sheet: Sheet, numbers: NumberReader, schema: Schema) -> Table:
    parts = [column.encode(sheet, numbers) for column in schema.features]
    for column, part in zip(schema.features, parts, strict=True):
        if gaps := int(np.isnan(part[:, 0]).sum()):
            kind = "missing" if column.levels is None else "missing or unknown"
            sheet.remarks.append(
                f"Imputed {_count(gaps, f'{kind} value')} of {column.name!r} in {sheet.name} "
                "by the training average."
            )
    present = {name: sheet.position(name) for name in schema.identifiers}
    identifiers = {n: np.array(sheet.cells(p), object) for n, p in present.items() if p is not None}
    y, known = _targets(sheet, numbers, schema)
    lines = np.array(sheet.lines)
    return Table(schema, np.hstack(parts), y, known, lines, identifiers, sheet.remarks)


def _targets(sheet: Sheet, numbers: NumberReader, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The targets, and which rows have them all."""
    positions = [sheet.position(column.name) for column in schema.targets]
    if schema.classes is not None:
        cells = [""] * len(sheet.rows) if positions[0] is None else sheet.cells(positions[0])
        spellings = {key(level): level for level in schema.classes}
        labels = ["" if is_missing(cell) else spellings.get(key(cell), cell) for cell in cells]
        return np.array(labels, object), np.array(labels, object) != ""
    absent, columns = (
        np.full((len(sheet.rows), 1), np.nan),
        zip(schema.targets, positions, strict=True),
    )
    y = np.hstack([absent if p is None else c.encode(sheet, numbers) for c, p in columns])
    return y[:, 0] if len(positions) == 1 else y, np.isfinite(y.sum(axis=1))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
