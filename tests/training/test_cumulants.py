import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from validation.end_of_training import SKEWED, cumulants
from validation.plain import discrepancy
from widthwise.training.cumulants import MAX_ROWS

NET, X, Y, X_TEST = (SKEWED[name] for name in ("net", "x", "y", "x_test"))


def test_both_cumulants_are_those_of_real_networks(seed):
    net = NET.replace(width=(64, 96))
    theory = ww.trained_cumulants(**SKEWED | {"net": net}, seed=seed)
    for name, batches in cumulants(net, 1200, seed).items():
        off, error = discrepancy(batches, getattr(theory, name))
        assert off < 4 * error + 0.07 < 0.6  # the next order is about 5 / width


def test_a_linear_network_has_the_kurtosis_of_its_readouts_length(seed):
    """Across the training row the weights never move, so f has the variance |readout|^2 / n."""
    net = ww.MLP(1, 100, "linear")
    found = ww.trained_cumulants(net, [[2**0.5, 0]], [3.0], [[0, 2**0.5]], seed=seed)
    assert found.fourth == pytest.approx(3 * 2 / 100, rel=1e-2)
    assert abs(found.third) < 5 * found.third_se + 1e-12 < 1e-3


def test_outputs_and_rows_stand_alone_and_training_rows_do_not_scatter():
    rows = np.vstack([X, np.random.default_rng(0).standard_normal((15, 3)), X_TEST])
    twice = ww.trained_cumulants(NET, np.vstack([X, X]), np.c_[Y, -2 * Y][[0, 1, 0, 1]], rows)
    alone = ww.trained_cumulants(NET, X, Y, X_TEST[-1:])
    assert twice.third.shape == twice.fourth_se.shape == (19, 2) and alone.third.shape == (1,)
    assert_allclose(twice.third[-1], [1, -2] * alone.third, rtol=1e-6)
    assert_allclose(twice.fourth[-1], [1, 1] * alone.fourth, rtol=1e-6)
    assert_allclose([twice.third[:2], twice.fourth[:2]], 0, atol=1e-7)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"net": NET.replace(activation="relu")}, "corner"),
        ({"algorithm": ww.GradientFlow(0.1)}, "end of training"),
        ({"x": np.vander(np.linspace(0, 1, MAX_ROWS + 1), 3), "y": np.ones(17)}, "at most 16"),
    ],
)
def test_what_has_no_formula_is_refused(change, cause):
    with pytest.raises(ww.OutOfRange, match=cause):
        ww.trained_cumulants(**SKEWED | change)
