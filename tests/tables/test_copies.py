import numpy as np
import pytest

from widthwise.tables.fitting.copies import informative_rows, observation_numbers, observe
from widthwise.tables.holding_out import hold_out
from widthwise.tables.reading.table import table_of


@pytest.mark.parametrize(("features", "times"), [(1, 2), (1, 4), (3, 2), (3, 10)])
def test_copies_count_once_and_are_held_out_together(features, times):
    rows = np.tile(np.random.default_rng(0).normal(size=(30, features + 1)), (times, 1))
    x, y = rows[:, 1:], rows[:, 0]
    seen = observe(x, y)
    assert seen.weights.tolist() == seen.counts.tolist() == [1] * 30
    assert informative_rows(x, y).tolist() == list(range(30))
    training, testing = hold_out(table_of(x, y, "y"), 0)
    assert len(testing.y) == 6 * times and not set(training.y) & set(testing.y)


@pytest.mark.parametrize("decimals", [2, 3, 6])
def test_rounded_copies_are_copies(decimals):
    rows = np.random.default_rng(0).normal(size=(100, 4))
    rows[::7, 1] = np.nan
    both = np.vstack([rows, rows.round(decimals)])
    assert observe(both[:, 1:], both[:, 0]).weights.tolist() == [1] * 100


def test_rows_that_are_close_by_chance_stay_apart():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    assert len(observe(x[:, None], x + 0.3 * noise).x) >= 998


@pytest.mark.parametrize("levels", [2, 20])
def test_in_a_table_of_counts_every_row_is_an_observation(levels):
    y = np.arange(400.0) % levels
    x = np.eye(levels)[y.astype(int)]
    seen = observe(x, y)
    assert seen.weights.tolist() == seen.counts.tolist() == [400 / levels] * levels
    training, testing = hold_out(table_of(x, y, "y"), 0)
    assert len(testing.y) == 80 and len(set(training.y)) == levels


def test_a_common_row_counts_in_the_fit_but_does_not_set_the_noise():
    rows = np.vstack([np.zeros((200, 3)), np.random.default_rng(0).normal(size=(30, 3))])
    seen = observe(rows[:, 1:], rows[:, 0])
    assert (seen.weights.sum(), seen.counts.sum(), seen.replicates.sum()) == (230, 230, 31)


@pytest.mark.parametrize("rows", [12, 31, 40])
def test_distinct_rows_on_a_curve_stay_apart(rows):
    steps, t = np.arange(rows), np.random.default_rng(0).uniform(0, 3, rows)
    pairs = np.c_[np.cos(steps), steps % 2, np.cos(steps) ** 3 + steps % 2].round(6)
    for table in pairs, np.c_[t, t**2, np.sin(t), np.exp(t)], np.c_[t, t // 0.5]:
        assert len(observe(table[:, :-1], table[:, -1]).x) == rows
        both = np.vstack([table, table.round(4)])
        assert np.array_equal(*observation_numbers(both[:, :-1], both[:, -1]).reshape(2, -1))


@pytest.mark.parametrize(("features", "jitter"), [(1, 1e-4), (3, 1e-2)])
def test_copies_need_not_show_their_rounding(features, jitter):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, features + 1))
    both = np.vstack([rows, rows + jitter * rng.normal(size=rows.shape)])
    assert observe(both[:, 1:], both[:, 0]).weights.tolist() == [1] * 100
