"""Random tables, saved in random dialects, come back as their values or as a clear error."""

import csv
import io
import re
from collections import Counter
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from widthwise import InvalidInput
from widthwise.tables.reading.columns import Instructions
from widthwise.tables.reading.table import read_test_table, read_training_table

LEVELS = [("elm", "oak"), ("AA", "Aa", "aa"), ("+", "-"), ("AS", "EU", "NA"), ("a, b", 'c "d"; é')]
DECORATIONS = ["{}", "{}", "{}%", "{} kg", "{} €"]


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    dates: str
    grouping: str
    marker: str
    quoting: int
    newline: str
    preamble: str
    reverse: bool


DIALECTS = st.builds(
    Dialect,
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y"]),
    st.sampled_from(["", "", "other mark", "\N{NO-BREAK SPACE}", "'"]),
    st.sampled_from(["", "NA", "-", "***", "#N/A"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
    st.booleans(),
)
# A number's column has its size, its decimals and what stands around it.
NUMBERS = st.tuples(st.integers(0, 7), st.integers(0, 4), st.sampled_from(DECORATIONS))
KINDS = st.lists(
    NUMBERS | NUMBERS | st.just("date") | st.sampled_from(LEVELS), min_size=1, max_size=4
)


def draw_cell(kind, row, rng):
    """A function from a dialect to the cell's text, and the cell's values."""
    if kind in LEVELS:
        number = row % len(kind)
        return lambda dialect: kind[number], np.eye(len(kind))[number]
    if row > 2 and rng.random() < 0.15:
        return lambda dialect: dialect.marker, [np.nan]
    if kind == "date":
        days = 10_000 + 400 * row + int(rng.integers(400))
        return lambda dialect: (date(1970, 1, 1) + timedelta(days)).strftime(dialect.dates), [days]
    size, decimals, decoration = kind
    value = round(rng.choice([-1, 1, 1]) * (row + 1 + 10**size * rng.random()), decimals)

    def text(dialect):
        grouping = dialect.grouping.replace("other mark", ",.".strip(dialect.decimal))
        marks = {ord(","): grouping, ord("."): dialect.decimal}
        return decoration.format(f"{value:,.{decimals}f}".translate(marks))

    return text, [value / 100 if "%" in decoration else value]


def save(path, dialect, names, rows):
    writer = csv.writer(
        text := io.StringIO(),
        delimiter=dialect.delimiter,
        quoting=dialect.quoting,
        lineterminator=dialect.newline,
    )
    cells = [names, *([write(dialect) for write, _ in row] for row in rows)]
    writer.writerows(row[:: -1 if dialect.reverse else 1] for row in cells)
    path.write_bytes((dialect.preamble + text.getvalue()).encode())


def hides_its_mark(rows, dialect, expected):
    """Whether the decimal mark is unexpected, and only cells such as 1,250 have one."""
    cells = [write(dialect) for row in rows for write, _ in row]
    marked = [cell for cell in cells if re.search(r"\d[.,]\d", cell) and cell.count(".") != 2]
    doubtful = (re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}\D*", cell) for cell in marked)
    return dialect.decimal != expected and bool(marked) and all(doubtful)


def hides_its_order(kinds, rows, dialect, expected):
    """Whether day and month changed places, in a column that does not show it."""
    swapped = {dialect.dates[:5], expected[:5]} in ({"%d/%m", "%m/%d"}, {"%d.%m", "%m/%d"})
    columns = (column for kind, *column in zip(kinds, *rows, strict=False) if kind == "date")
    days = ([date(1970, 1, 1) + timedelta(d) for _, (d,) in c if d == d] for c in columns)
    return swapped and any(all(day.day <= 12 for day in column) for column in days)


def assert_values(table, names, rows):
    ends = np.cumsum([len(column.levels or "1") for column in table.schema.features])
    parts = np.split(table.x, ends[:-1], axis=1)
    found = {c.name: part for c, part in zip(table.schema.features, parts, strict=True)}
    for number, name in enumerate(names[:-1]):
        expected = np.array([row[number][1] for row in rows])
        if name in found:
            np.testing.assert_allclose(found[name], expected, rtol=1e-12)
        else:  # left out as constant in the training file
            assert np.nanmin(expected) == np.nanmax(expected) or len(rows) < 6
    np.testing.assert_allclose(table.y, [row[-1][1][0] for row in rows], rtol=1e-12)


def test_a_table_comes_back_as_its_values_or_as_a_clear_error(tmp_path):
    outcomes = Counter()

    @settings(max_examples=200)
    @given(
        KINDS, DIALECTS, st.none() | DIALECTS, st.integers(6, 12), st.integers(1, 5), st.integers(0)
    )
    def check(kinds, first, second, training_rows, test_rows, seed):
        rng, second = np.random.default_rng(seed), second or first
        names = [*(f"x{number}" for number in range(len(kinds))), "y"]
        training, testing = (
            [
                [
                    *(draw_cell(kind, row, rng) for kind in kinds),
                    draw_cell((3, seed % 4, "{}"), 0, rng),
                ]
                for row in range(rows)
            ]
            for rows in (training_rows, test_rows)
        )
        save(train := tmp_path / "train.csv", first, names, training)
        save(test := tmp_path / "test.csv", second, names, testing)
        # No reader can know of an exception that a file does not show.
        alike = first.delimiter == second.delimiter
        if (
            hides_its_mark(training, first, "," if first.delimiter == ";" else ".")
            or hides_its_mark(testing, second, first.decimal)
            or (alike and hides_its_order(kinds, testing, second, first.dates))
        ):
            outcomes["unknowable"] += 1
            return
        try:
            table = read_training_table(train, Instructions(["y"]))
            assert_values(table, names, training)
            assert_values(read_test_table(test, table.schema, Instructions(["y"])), names, testing)
            outcomes["values"] += 1
        except InvalidInput as error:
            assert re.search(r"line \d+, column '\w+' holds .*--\w+", str(error))
            outcomes["errors"] += 1

    check()
    assert outcomes["values"] > 0.8 * outcomes.total()
