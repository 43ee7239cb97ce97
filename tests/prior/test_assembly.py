"""Kernels of many rows, put together from blocks. One small network serves, to compile once."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import widthwise as ww
from tests.prior.whole_covariance import plain_kernels
from widthwise.layers import Attention, Conv, Dense, GlobalAvgPool, LayerNorm
from widthwise.prior import assembly
from widthwise.prior.kernels import kernel_diagonals


def network(channels=None, **numbers):
    return ww.Network(Conv(channels, **numbers), "relu", GlobalAvgPool(), Dense(), output_scale=2)


NET, X = network(), np.random.default_rng(0).standard_normal((110, 7, 1))
X[100] = X[3]
X[60], X[61, :4] = 0, 0  # the network has no biases
X[62, 2:] = X[4, :-2]


def test_blocks_make_the_whole_kernel_of_equal_blank_and_shifted_rows():
    whole, some = ww.kernels(NET, X), [109, 3, 60]
    np.testing.assert_allclose(whole, plain_kernels(NET, X), rtol=1e-12)
    for kernel, diagonal in zip(whole, kernel_diagonals(NET, X), strict=True):
        assert np.array_equal(kernel, kernel.T) and np.array_equal(np.diag(kernel), diagonal)
        assert kernel[3, 100] == diagonal[3] and not kernel[60].any()
    np.testing.assert_allclose(ww.kernels(NET, X, X[some]).ntk, whole.ntk[:, some], rtol=1e-14)
    np.testing.assert_allclose(ww.kernels(NET, X[some], X).ntk, whole.ntk[some], rtol=1e-14)


@pytest.mark.parametrize("x2", [None, X[:50]], ids=["symmetric", "across"])
@pytest.mark.parametrize(("limit", "value"), [("KEPT_FLOATS", 2000), ("_TASK_ENTRIES", 1)])
def test_how_the_work_is_split_changes_no_number(monkeypatch, x2, limit, value):
    expected = ww.kernels(NET, X, x2)
    monkeypatch.setattr(assembly, limit, value)
    assert np.array_equal(ww.kernels(NET, X, x2), expected)


class Shipping(ThreadPoolExecutor):
    """Sends each task through pickle, as a cluster does."""

    sizes = ()

    def submit(self, task):
        sent = pickle.dumps(task)
        self.sizes += (len(sent),)
        return super().submit(pickle.loads(sent))


@pytest.mark.parametrize(("net", "shape"), [(NET, (7, 1)), (ww.MLP(2, None, "relu"), (7,))])
def test_an_executor_gets_few_rows_at_a_time_and_gives_the_same_numbers(monkeypatch, net, shape):
    monkeypatch.setattr(assembly, "_MOST_TASK_BLOCKS", 1)
    monkeypatch.setattr("widthwise.core.executors.on_callers_device", lambda function: function)
    x = np.random.default_rng(1).standard_normal((1400, *shape))
    with Shipping(2) as executor:
        found = ww.kernels(net, x, executor=executor)
    assert np.array_equal(found, ww.kernels(net, x))
    assert max(executor.sizes) < 0.6 * x.nbytes


def test_new_widths_variances_and_row_counts_compile_nothing(caplog):
    ww.kernels(NET, X[:2])
    with jax.log_compiles():
        ww.kernels(network(64, weight_variance=1, bias_variance=0.3), X)
    assert "Compiling" not in caplog.text


def test_a_row_that_overflows_is_named_with_its_layer():
    x = X.copy()
    x[70] *= 1e200
    with pytest.raises(ww.OutOfRange, match=r"Row 70 of x2 overflows on its way into layers\[1\]"):
        ww.kernels(NET, X, x)


def test_images_too_large_for_memory_are_refused_at_once():
    net = ww.Network(Dense(), LayerNorm(), Attention(), GlobalAvgPool(), Dense())
    with pytest.raises(ww.OutOfRange, match=r"at most [\d,]+ positions fit"):
        ww.kernels(net, np.zeros((1, 1000, 1000, 1)))
