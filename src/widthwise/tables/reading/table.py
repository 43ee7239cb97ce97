"""Training and test tables as arrays, with a remark for everything left out or filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.reading import columns, levels
from widthwise.tables.reading.cells import Cells, tidy
from widthwise.tables.reading.columns import Column, Conventions, Instructions, Reading, Schema
from widthwise.tables.reading.dates import Date, as_text
from widthwise.tables.reading.levels import Category
from widthwise.tables.reading.numbers import Number
from widthwise.tables.reading.sentinels import check_for_codes
from widthwise.tables.reading.sheet import Sheet, read_sheet


@dataclass(frozen=True)
class Table:
    """Rows as numbers, with NaN for what is missing.

    Attributes:
        y: (rows,) for one numeric target, (rows, targets) for several, or each row's label.
        lines: Each row's line in its file.
        identifiers: The text of the identifier columns, by name.
    """

    schema: Schema
    x: np.ndarray
    y: np.ndarray
    lines: np.ndarray
    identifiers: dict[str, np.ndarray]
    remarks: list[str]

    @property
    def known(self) -> np.ndarray:
        """Which rows have all their targets."""
        return _known(self.y)

    def take(self, rows: np.ndarray) -> Self:
        """The table of these rows alone."""
        arrays = {name: getattr(self, name)[rows] for name in ("x", "y", "lines")}
        identifiers = {name: cells[rows] for name, cells in self.identifiers.items()}
        return replace(self, identifiers=identifiers, **arrays)


def read_training_table(path: Path, given: Instructions) -> Table:
    """Read a table and decide its schema. Rows without a target are left out."""
    sheet = read_sheet(path, given.targets, given.encoding)
    target_names, ignored, categorical = (
        dict.fromkeys(sheet.require(name).name for name in names)
        for names in (given.targets, given.ignore, given.categorical)
    )
    others = [c.name for c in sheet.columns if c.name not in target_names and c.name not in ignored]
    markers = _markers(sheet, given.missing)
    texts = {name: sheet.require(name).without(markers[name]) for name in (*target_names, *others)}
    conventions = Conventions(given, sheet.delimiter, list(texts.values()))

    targets, answers = [], []
    for name in target_names:
        reading = columns.read_as_target(texts[name], conventions, categorical=name in categorical)
        targets.append(Column(name, reading, markers[name]))
        answers.append(_target_values(targets[-1], texts[name]))
        _review(targets[-1], texts[name], answers[-1], sheet.remarks)
    known = _known(y := _joined(answers))
    if known.sum() < 2:
        raise InvalidInput(f"{sheet.name} needs at least two rows with a target.")
    if not known.all():
        gaps = _gaps(sheet.require(targets[0].name), ~known, "row", ~_known(answers[0]))
        sheet.remarks.append(f"Left out {gaps} without a target.")

    kept, features, parts, identifiers = known.tolist(), [], [], []
    for name in others:
        cells = texts[name].take(kept)
        found = columns.read_as_feature(cells, conventions, categorical=name in categorical)
        if feature := as_feature(cells, found, sheet.remarks, markers[name]):
            features.append(feature[0])
            parts.append(feature[1])
        elif found is None:
            identifiers.append(name)
    if not features:
        raise InvalidInput(
            f"{sheet.name} has no column to predict from: "
            "the others are empty, constant or text with too many values."
        )
    # A counter is kept when the rows' order is all there is to go by.
    first = sheet.columns[0].take(kept)
    if len(parts) > 1 and features[0].name == first.name and columns.counts_rows(first, parts[0]):
        sheet.remarks.append(
            f"Left out column {first.name!r}: it counts the rows, like an identifier."
        )
        identifiers.insert(0, first.name)
        del features[0], parts[0]
    schema = Schema(tuple(features), tuple(targets), tuple(identifiers), sheet.delimiter)
    sheet = replace(sheet, columns=[cells.take(kept) for cells in sheet.columns])
    return _table(sheet, schema, parts, y[known])


def read_test_table(path: Path, schema: Schema, given: Instructions) -> Table:
    """Read the training table's columns by name. The targets may be absent; every row is kept."""
    names = [column.name for column in schema.features]
    sheet = read_sheet(path, names, given.encoding, predicting=True)
    conventions = Conventions(given, sheet.delimiter or schema.delimiter, sheet.columns)
    blank = replace(sheet.columns[0], text="\n" * (len(sheet.columns[0].lines) - 1))
    owners = {column.name for column in (*schema.features, *schema.targets)}
    # The schema has the markers that came with the training file, but none given to a saved model.
    markers = _markers(sheet, () if given.targets else given.missing)

    def find(column: Column, *, required: bool) -> tuple[Column, Cells]:
        cells = sheet.require(column.name) if required else sheet.find(column.name)
        if cells and cells.name != column.name and cells.name in owners:  # x is not X here
            if required:
                raise InvalidInput(f"{sheet.name} has no column named {column.name!r}.")
            cells = None
        cells = cells.without(column.missing + markers[cells.name]) if cells else blank
        reading = conventions.carry_over(column.reading, cells, schema.delimiter)
        return replace(column, reading=reading), cells

    features = [find(column, required=True) for column in schema.features]
    y = _joined([_target_values(*find(column, required=False)) for column in schema.targets])
    if schema.classes and (unseen := ~np.isin(y, ["", *schema.classes])).any():
        rows = _gaps(sheet.require(schema.targets[0].name), unseen, "row", unseen)
        sheet.remarks.append(f"{sheet.name} has {rows} of a class that training did not see.")
    return _table(sheet, schema, [column.reading.read(cells) for column, cells in features], y)


def as_feature(
    cells: Cells, reading: Reading | None, remarks: list[str], missing: tuple[str, ...] = ()
) -> tuple[Column, np.ndarray] | None:
    """A column so read and its values, unless it is of no use. Either may add to the `remarks`."""
    if reading is None or reading == Category(()):
        why = "it is empty" if reading else "it looks like an identifier"
    elif np.any(np.fmin.reduce(values := reading.read(cells)) < np.fmax.reduce(values)):
        _review(column := Column(cells.name, reading, missing), cells, values, remarks)
        return column, values
    else:
        why = "it is constant"
    remarks.append(f"Left out column {cells.name!r}: {why}.")
    return None


def imputed(column: Column, cells: Cells, values: np.ndarray) -> list[str]:
    """A remark on the column's gaps, if it has any."""
    if (known := _known(values)).all():
        return []
    kind = "missing value" if column.levels is None else "missing or unknown value"
    gaps = _gaps(cells, ~known, kind, ~known)
    return [f"Imputed {gaps} of {column.name!r} in {cells.file} from the other columns."]


def table_of(x: np.ndarray, y: np.ndarray, target: str) -> Table:
    """The table of numbers that are already in memory."""
    features = tuple(Column(str(number), Number()) for number in range(x.shape[1]))
    return Table(Schema(features, (Column(target, Number()),)), x, y, np.arange(len(x)) + 1, {}, [])


def _markers(sheet: Sheet, missing: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The user's markers, for each column."""
    markers: dict[str, tuple[str, ...]] = {cells.name: () for cells in sheet.columns}
    for marker in tidy(missing):
        name, equals, own = marker.partition("=")
        if equals and (sheet.find(name) or any(map(str.isalnum, name))):  # unlike <=0
            markers[sheet.require(name).name] += (own,)
        else:
            markers = {name: (*known, marker) for name, known in markers.items()}
    return markers


def _review(column: Column, cells: Cells, values: np.ndarray, remarks: list[str]) -> None:
    """Say where a column might have been read otherwise, or stop at a likely misreading."""
    if isinstance(column.reading, Category):
        remarks.extend(levels.doubts(column.reading, cells))
    elif isinstance(column.reading, Date):
        first, last = as_text(np.nanmin(values)), as_text(np.nanmax(values))
        remarks.append(f"Read {column.name!r} as dates, from {first} to {last}.")
    elif "" not in column.missing:
        remarks += check_for_codes(cells, values)


def _target_values(column: Column, cells: Cells) -> np.ndarray:
    if isinstance(column.reading, Category):
        spellings = column.reading.spellings(cells)
        return np.array([spellings[text] for text in cells.texts], object)
    return column.reading.read(cells)


def _joined(targets: list[np.ndarray]) -> np.ndarray:
    return targets[0] if len(targets) == 1 else np.column_stack(targets)


def _known(y: np.ndarray) -> np.ndarray:
    return y != "" if y.dtype == object else ~np.isnan(y.reshape(len(y), -1)).any(axis=1)


def _table(sheet: Sheet, schema: Schema, parts: list[np.ndarray], y: np.ndarray) -> Table:
    for column, part in zip(schema.features, parts, strict=True):
        sheet.remarks.extend(imputed(column, sheet.require(column.name), part))
    present = {name: sheet.find(name) for name in schema.identifiers}
    identifiers = {name: np.array(cells.texts, object) for name, cells in present.items() if cells}
    lines = np.array(sheet.columns[0].lines)
    return Table(schema, np.column_stack(parts), y, lines, identifiers, sheet.remarks)


def _gaps(cells: Cells, rows: np.ndarray, noun: str, shown: np.ndarray) -> str:
    """A count of rows, with the first few things that the `shown` cells held."""
    texts = dict.fromkeys(
        text[:20] for text in dict.fromkeys(compress(cells.texts, shown.tolist()))
    )
    examples = ", ".join([repr(text) for text in texts if text][:3])
    return f"{rows.sum():,} {noun}{'s' * int(rows.sum() != 1)}{examples and f' ({examples})'}"
