import numpy as np
import pytest
from numpy.testing import assert_allclose

import widthwise as ww
from widthwise.studies import graph_process, prior_moment, self_loop_statistics

X = np.array([[0.6, 0.5, -0.3], [0.5, 0.1, -0.6], [0.3, 0.6, -0.4]])


def test_a_linear_network_has_the_moments_of_a_product_of_chi_squares():
    widths = [5, 9, 3]
    net = ww.ShapedMLP(3, widths, eta=0.3, output_scale=2.0)
    graphs = graph_process(net, X, [(1, 1)] * 2, samples=10)
    expected = ww.kernels(net, X).nngp[1, 1] ** 2 * np.prod([1 + 2 / n for n in widths])
    assert_allclose(graphs.values, expected)


def test_signed_graphs_meet_first_order(seed):
    net, pairs = ww.ShapedMLP(400, 16_000, psi=-0.5, eta=-0.2), [(0, 1), (2, 0), (1, 2)]
    graphs = graph_process(net, X, pairs, seed=seed)
    first, limit = (prior_moment(n, X, pairs) for n in (net, net.replace(width=None)))
    assert abs(graphs.moment - first) < 4 * graphs.moment_se < abs(first - limit) / 2


def test_what_first_order_leaves_out_is_of_second_order(seed):
    def gap(width):
        net, pairs = ww.ShapedMLP(400, width, psi=0.5, eta=-0.2), [(0, 1), (2, 0), (1, 2)]
        return graph_process(net, X, pairs, seed=seed).moment - prior_moment(net, X, pairs)

    from_depth = gap(None)
    assert abs(np.log2((gap(12_000) - from_depth) / (gap(24_000) - from_depth)) - 2) < 0.4


def test_shuffles_keep_degrees_and_loops_raise_them_by_two(seed):
    graphs = graph_process(
        ww.ShapedMLP(30, 200, psi=0.4), X, [(0, 2), (2, 2)], samples=2000, seed=seed
    )
    degrees = np.stack([(graphs.edges == row).sum(axis=(1, 2)) for row in range(3)], axis=1)
    assert graphs.loops.max() > 2 and graphs.shuffles.max() > 1
    assert (degrees % 2 == [1, 0, 1]).all()
    assert (degrees.sum(axis=1) == 4 + 2 * graphs.loops).all()


def test_a_zero_row_gives_zero():
    assert graph_process(ww.ShapedMLP(8, 50, 0.3), [[0.0], [0.5]], [(0, 1)], samples=99).moment == 0


def test_estimates_that_cannot_be_trusted_are_refused(seed):
    with pytest.raises(ww.OutOfRange, match="infinite variance"):
        graph_process(ww.ShapedMLP(32, 320, psi=-2.0), X, [(0, 1)])
    with pytest.raises(ww.OutOfRange, match="A few graphs"):
        graph_process(ww.ShapedMLP(32, 20, psi=-0.6), X, [(0, 1)] * 3, samples=20_000, seed=seed)
    with pytest.raises(ww.OutOfRange, match="diverges for row 0"):
        self_loop_statistics(ww.ShapedMLP(32, psi=-3.0), X)
