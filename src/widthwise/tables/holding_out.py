"""Split a table into rows to learn from and rows to test on."""

import numpy as np

from widthwise.core.errors import InvalidInput
from widthwise.tables.fitting.copies import observation_numbers
from widthwise.tables.reading.table import Table


def hold_out(table: Table, seed: int) -> tuple[Table, Table]:
    """Four fifths of the rows, and a seeded fifth, both in file order. Copies stay together."""
    if (rows := len(table.x)) < 5:
        raise InvalidInput(f"{rows} rows are too few to hold out a fifth: give 5, or use --test.")
    y = table.y if table.schema.classes is None else np.unique(table.y, return_inverse=True)[1]
    groups = observation_numbers(table.x, y.astype(float))
    if groups.max() < 4:  # so few kinds of row are all that there is to predict
        groups = np.arange(rows)
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    tested = np.isin(groups, order[: round(len(order) / 5)])
    return table.take(np.flatnonzero(~tested)), table.take(np.flatnonzero(tested))
