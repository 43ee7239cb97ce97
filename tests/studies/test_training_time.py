import numpy as np

import widthwise as ww
from widthwise.studies import choose_time

NET = ww.MLP(2, activation="erf", bias_variance=0.1)


def noisy_table(rows, noise):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    return x, np.sin(x[:, 0]) + noise * random.normal(size=rows)


def test_held_out_predictions_are_those_of_training_without_the_row():
    x, y = noisy_table(9, 0.3)
    x[[4, 7]], x[8] = x[0], x[1]
    choice = choose_time(NET, x, y, folds=6)
    for row in range(9):
        others = (x != x[row]).any(axis=1)
        fit = ww.trained(NET, x[others], y[others], algorithm=ww.GradientFlow(choice.time))
        np.testing.assert_allclose(choice.held_out[row], fit.predict(x[[row]]).mean[0], atol=1e-9)
    np.testing.assert_allclose(choice.squared_error, [np.mean((choice.held_out - y) ** 2)])


def test_noisier_targets_stop_earlier_and_beat_training_to_the_end():
    quiet, loud = (choose_time(NET, *noisy_table(120, noise)) for noise in (0.03, 0.5))
    assert loud.time < quiet.time / 5
    converged = choose_time(NET, *noisy_table(120, 0.5), time=np.inf)
    assert loud.squared_error < 0.35 < converged.squared_error


def test_a_single_distinct_row_has_nothing_to_learn_from():
    choice = choose_time(NET, [[1.0], [1.0]], [[1.0, 2.0], [3.0, 2.0]])
    np.testing.assert_allclose(choice.squared_error, [5.0, 4.0])
    assert choice.time > 0
