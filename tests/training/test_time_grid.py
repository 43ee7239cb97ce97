import numpy as np
import pytest

from widthwise.core.repeats import merge_repeats
from widthwise.training.flow.time_grid import time_grid
from widthwise.training.frozen import Modes


@pytest.mark.parametrize("time", [0.1, 100.0, np.inf])
def test_the_grid_is_real_and_has_the_order_of_radau(time):
    kernel = np.diag([1e-3, 0.1, 10.0])
    grid = time_grid(Modes(merge_repeats(np.eye(3), np.ones((3, 1))), kernel, kernel), np.r_[time])
    assert all(part.dtype == np.float64 for part in grid)
    nodes = grid.integrate.sum(axis=1) - 1
    powers = np.arange(2 * len(nodes) - 1)
    integrals = grid.integrate[-1] @ nodes[:, None] ** powers
    np.testing.assert_allclose(integrals, (1 + (-1) ** powers) / (powers + 1), atol=1e-12)
