import numpy as np
import pytest

from widthwise.tables.fitting.copies import counted_rows, informative_rows
from widthwise.tables.holding_out import hold_out
from widthwise.tables.reading.table import table_of


@pytest.mark.parametrize(("features", "times"), [(1, 2), (1, 4), (3, 2), (3, 10)])
def test_copies_count_once_and_are_held_out_together(features, times):
    rows = np.tile(np.random.default_rng(0).normal(size=(50, features + 1)), (times, 1))
    x, y = rows[:, 1:], rows[:, 0]
    assert counted_rows(x, y).tolist() == informative_rows(x, y).tolist() == list(range(50))
    training, testing = hold_out(table_of(x, y, "y"), 0)
    assert len(testing.y) == 10 * times and not set(training.y) & set(testing.y)


@pytest.mark.parametrize("levels", [2, 20])
def test_in_a_table_of_counts_every_row_is_an_observation(levels):
    y = np.arange(400.0) % levels
    x = np.eye(levels)[y.astype(int)]
    assert len(counted_rows(x, y)) == len(informative_rows(x, y)) == 400
    training, testing = hold_out(table_of(x, y, "y"), 0)
    assert len(testing.y) == 80 and len(set(training.y)) == levels


def test_a_common_row_counts_in_the_fit_but_does_not_set_the_noise():
    rows = np.vstack([np.zeros((200, 3)), np.random.default_rng(0).normal(size=(30, 3))])
    x, y = rows[:, 1:], rows[:, 0]
    assert (len(counted_rows(x, y)), len(informative_rows(x, y))) == (230, 31)
